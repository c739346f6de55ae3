PYTHON ?= python3
VENV ?= .venv
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(VENV)/$(SCRIPTS)
ALPACA := $(VENV)/alpaca-server
ENGINES := $(VENV)/engines
FRAMEWORK := $(VENV)/agent-framework
CLEAN := $(VENV)/clean-install

# The tests start many processes, each of which would otherwise compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-heavy test-manual

demo: $(VENV)/.installed
	$(BIN)/probation demo

# The manual, in build/site. A broken link or a page that is missing from mkdocs.yml fails it.
docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal -m "not heavy and not manual"

# Tests against heavy third-party packages, which `make test` leaves out.
test-heavy: $(VENV)/.installed-heavy $(ALPACA)/.installed $(FRAMEWORK)/.installed $(ENGINES)/.installed
	FRAMEWORK_PYTHON=$(abspath $(FRAMEWORK))/$(SCRIPTS)/python \
	ALPACA_SERVER_PYTHON=$(abspath $(ALPACA))/$(SCRIPTS)/python OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "heavy and not engines"
	NUMBA_DISABLE_JIT=1 OMP_NUM_THREADS=1 $(ENGINES)/$(SCRIPTS)/pytest -q tests/verify/subjects/engines

# The manual's code and the examples. The tutorials are followed in a new environment, which has
# only the wheel and what it asks for.
test-manual: $(VENV)/.installed-dev
	$(PYTHON) -m venv --clear --without-pip $(CLEAN)
	$(BIN)/uv build --quiet --wheel --out-dir $(CLEAN)
	$(BIN)/uv pip install --quiet --python $(CLEAN)/$(SCRIPTS)/python "$$(ls $(CLEAN)/*.whl)[mcp]"
	CLEAN_INSTALL=$(abspath $(CLEAN))/$(SCRIPTS) OMP_NUM_THREADS=1 \
	$(BIN)/pytest -q -n auto -m manual tests/test_docs.py tests/test_tutorials.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# uv installs these in seconds, where pip takes minutes.
$(VENV)/.installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@ $(VENV)/.installed

$(VENV)/.installed-docs: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[docs]"
	touch $@ $(VENV)/.installed

$(VENV)/.installed-heavy: $(VENV)/.installed-dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev,heavy]"
	# Without its dependencies, since bottleneck would change pandas' own arithmetic.
	$(BIN)/python -m pip install --quiet --no-compile --no-deps empyrical-reloaded==0.7.1
	touch $@

# It needs mcp 1.x, so it has an environment of its own. Before changing the version, read its
# source and tests/alpaca_server.py, which keeps it on the loopback mock.
$(ALPACA)/.installed: Makefile | $(VENV)/pyvenv.cfg
	$(PYTHON) -m venv $(ALPACA)
	$(ALPACA)/$(SCRIPTS)/python -m pip install --quiet --no-compile alpaca-mcp-server==2.4.0 fastmcp==3.4.7 alpaca-py==0.44.0
	touch $@

# A sandboxed agent's own environment. It is compiled now, since the sandbox cannot write to it.
$(FRAMEWORK)/.installed: Makefile | $(VENV)/pyvenv.cfg
	$(PYTHON) -m venv $(FRAMEWORK)
	$(FRAMEWORK)/$(SCRIPTS)/python -m pip install --quiet openai-agents==0.30.0 anthropic==2.25.0
	touch $@

# The other engines bring many packages and their own pins, which must not reach the other tests.
$(ENGINES)/.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(PYTHON) -m venv $(ENGINES)
	$(ENGINES)/$(SCRIPTS)/python -m pip install --quiet --no-compile pytest pytest-socket \
		backtesting==0.6.6 --editable ".[backtrader,freqtrade,vectorbt]"
	touch $@
