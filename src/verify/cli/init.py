"""`probation init`."""

import json
import os
import shutil
import sysconfig
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

from rich.text import Text

from backtester import UsageError
from backtester.agents.mcp.server import require_sdk
from backtester.core.options import Option
from backtester.core.paths import to_path
from backtester.core.writing import write_atomically
from verify.certificates.signing import load_key
from verify.cli.console import show, working
from verify.cli.flags import Argument
from verify.cli.options import cost, keywords
from verify.cli.settings_file import NAME, default_journal, make_folder
from verify.report.terminal import text

PURPOSE = "Use when writing, fixing, tuning or judging a trading strategy or a backtest."
SERVER_FILES = (".mcp.json", ".cursor/mcp.json", ".codex/config.toml")
# Codex otherwise waits 10 seconds for a server to start, and 60 for a tool.
CODEX_TIMEOUTS = "startup_timeout_sec = 120\ntool_timeout_sec = 3600\n"


def init(
    folder: Annotated[Path, Argument(help="The project's folder; by default this one.")] = Path(),
    data: Annotated[Path | None, Option(help="The prices; by default prices.csv.")] = None,
    fee_bps: Annotated[str, Option(help="Commission, in basis points.", metavar="NUMBER")] = "1",
    slippage_bps: Annotated[str, Option(help="Slippage, in basis points.", metavar="NUMBER")] = "5",
    holdout: Annotated[
        str,
        Option(
            help="The last part of the data, to hide from the agent: 2y, 0.3 or its first date."
        ),
    ] = "0.3",
    sign: Annotated[Path | None, Option(help="Sign certificates with this private key.")] = None,
) -> None:
    """Set a project up for coding agents and CI. No file is overwritten."""
    with working():
        root = to_path(folder).resolve()
        prices = to_path(data).resolve() if data else root / "prices.csv"
        keywords({"holdout": holdout})  # which refuses an ambiguous one
        if key := sign and to_path(sign).resolve():
            load_key(key, "private")
        settings = Template(_template("settings.toml")).substitute(
            data=_path(prices, root),
            sign=f"sign = {_path(key, root)}" if key else '# sign = "~/.probation/desk.key"',
            fee_bps=f"{cost(fee_bps, '--fee-bps'):f}",
            slippage_bps=f"{cost(slippage_bps, '--slippage-bps'):f}",
            holdout=_toml(holdout),
            journal=_toml(journal := default_journal(root)),
        )
        make_folder(to_path(journal).parent)
        contents = {NAME: settings, **_agent_files(root / NAME)}
        contents[".github/workflows/probation.yml"] = _template("workflow.yml")
        lines = [line for name, content in contents.items() for line in _add(root, name, content)]
    lines.append(text(f"\nCheck the prices, costs and limits in {NAME}, then restart your agent."))
    if not prices.exists():
        lines.append(text(f"There is no {prices} yet, and the server cannot start without it."))
    elif root in prices.parents:
        lines.append(text("The agent can read prices in its own folder. Move them out of reach."))
    if key and root in key.parents:
        lines.append(text("The agent can sign with a key in its own folder. Move it out of reach."))
    if not shutil.which("bwrap"):
        lines.append(text("A holdout needs bubblewrap, or sandbox = false in the settings."))
    try:
        require_sdk()
    except UsageError as error:  # an editor shows little of why a server did not start
        lines.append(text(str(error)))
    show(*lines, wrap=False)


def _agent_files(settings: Path) -> dict[str, str]:
    # By its full path, since an editor does not start servers in your virtual environment.
    command = shutil.which("probation", path=sysconfig.get_path("scripts")) or "probation"
    arguments = ["mcp", "--settings", str(settings)]
    server = {"type": "stdio", "command": command, "args": arguments}
    servers = json.dumps({"mcpServers": {"probation": server}}, indent=2) + "\n"
    codex = f"[mcp_servers.probation]\ncommand = {_toml(command)}\nargs = {_toml(arguments)}\n"
    rules = _template("rules.md")
    skill = f"---\nname: probation\ndescription: {PURPOSE}\n---\n\n{rules}"
    rule = f"---\ndescription: {PURPOSE}\nalwaysApply: false\n---\n\n{rules}"
    return dict(zip(SERVER_FILES, [servers, servers, codex + CODEX_TIMEOUTS], strict=True)) | {
        ".claude/skills/probation/SKILL.md": skill,
        ".cursor/rules/probation.mdc": rule,
        ".agents/skills/probation/SKILL.md": skill,
    }


def _add(root: Path, name: str, content: str) -> Iterator[Text]:
    """Write the file unless its name is taken, and yield what to tell the user."""
    path = root / name
    if os.path.lexists(path):
        yield text(f"Kept   {name}", "yellow")
        if name == NAME:
            yield text("       Its terms stand, whatever flags you gave. Edit it to change them.")
        if name in SERVER_FILES and not (path.is_file() and b"probation" in path.read_bytes()):
            yield text(f"Add this server to it yourself:\n{content}")
        return
    make_folder(path.parent)
    write_atomically(path, content, overwrite=False)
    yield text(f"Wrote  {name}", "green")


def _template(name: str) -> str:
    return (files("verify.cli") / "templates" / name).read_text(encoding="utf-8")


def _path(path: Path, root: Path) -> str:
    return _toml((path.relative_to(root) if root in path.parents else path).as_posix())


def _toml(value: str | list[str]) -> str:
    """JSON's strings are TOML's too, as long as no character is written as a surrogate pair."""
    return json.dumps(value, ensure_ascii=False)
