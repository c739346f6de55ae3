site_name: Probation
site_description: A strict backtester, and a verifier that a strategy must pass before it trades
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk
exclude_docs: /hooks/
not_in_nav: /repository/
hooks: [docs/hooks/links.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing is fetched from the network
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]
extra:
  generator: false

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks/docstrings.py]
            docstring_section_style: list
            # `**options` are listed by name, and types come from the annotations.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
              returns_named_value: false
              returns_multiple_items: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - I have a script: tutorials/script.md
      - I have a trading agent: tutorials/trading-agent.md
      - My coding agent writes strategies: tutorials/coding-agent.md
  - Guides:
      - Backtesting:
          - Data: guides/data.md
          - The engine: guides/engine.md
          - Risk limits: guides/risk.md
          - Calendars: guides/calendars.md
          - Corporate actions: guides/actions.md
          - Published tables: guides/tables.md
          - Margin and futures: guides/instruments.md
      - Verifying:
          - Scripts and notebooks: guides/scripts.md
          - Other engines: guides/engines.md
          - Reading a report: guides/reports.md
          - Fixing a leak: guides/fixes.md
          - Searches and selection: guides/selection.md
          - The trial journal: guides/journal.md
          - Many cores: guides/scale.md
          - Untrusted code: guides/isolation.md
          - Coding agents: guides/coding-agents.md
          - CI and pre-commit: guides/ci.md
      - Going live:
          - The gate: guides/gate.md
          - The probation period: guides/probation.md
          - Live trading: guides/live.md
          - Monitoring: guides/monitor.md
      - Trading agents:
          - Agents in Python: guides/agents.md
          - Agents over MCP: guides/mcp.md
          - The agent sandbox: guides/sandbox.md
          - Agent safety: guides/agent-safety.md
          - Masks: guides/masks.md
      - Checking research code:
          - Feature functions: guides/features.md
          - backtesting.py indicators: guides/backtesting-py.md
          - Leaks between tables: guides/sources.md
          - Bias fingerprints: guides/fingerprints.md
  - Reference:
      - Glossary: reference/glossary.md
      - Command line: reference/cli.md
      - Server flags: reference/server-flags.md
      - Python API:
          - Data: reference/api/data.md
          - Backtesting: reference/api/backtesting.md
          - Costs, limits and markets: reference/api/account.md
          - Verifying: reference/api/verifying.md
          - Going live: reference/api/live.md
          - Trading agents: reference/api/agents.md
          - Research code: reference/api/research.md
          - Errors: reference/api/errors.md
      - Backtesting:
          - Price files: reference/files.md
          - Other table files: reference/table-files.md
          - Bar times: reference/bar-times.md
          - Orders: reference/orders.md
          - Market rules: reference/market-rules.md
          - Metrics: reference/metrics.md
      - Checks:
          - Verdicts: reference/verdicts.md
          - Assumptions: reference/assumptions.md
          - Data quality: reference/data-quality.md
          - Economics and claims: reference/economics.md
          - Statistics: reference/statistics.md
          - Lint: reference/lint.md
      - Live trading and agents:
          - The live guard: reference/live-guard.md
          - Broker profiles: reference/broker-profiles.md
          - Masking rules: reference/masking.md
      - Stored files:
          - Certificates: reference/certificates.md
          - Cassettes: reference/cassettes.md
          - Guard state: reference/guard-state.md
          - Other formats: reference/formats.md
  - Design:
      - Look-ahead probes: design/lookahead.md
      - Event strategies: design/event-strategies.md
      - Calibration: design/calibration.md
      - The trap suite: design/traps.md
      - Mutation testing and fuzzing: design/hardening.md
      - Speed: design/speed.md
      - Architecture: design/architecture.md
