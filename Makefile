# Needs Python 3.12 or later. Ray and `spaces` have no build for 3.15, so 3.14 is taken where there is one.
PYTHON ?= $(shell for p in python3.14 python3 python; do $$p -c '' 2>/dev/null && echo $$p && break; done)
BIN = .venv/bin
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
# The tests start their own PostgreSQL server from these binaries.
INSTALL_POSTGRES = $(if $(shell command -v brew),brew install postgresql@18 && brew link --force postgresql@18,\
	($(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends postgresql))
# The sandbox of `audit env`. Without it, the tests of isolation are skipped.
INSTALL_BUBBLEWRAP = $(if $(shell command -v apt-get),\
	($(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends bubblewrap),true)

.PHONY: demo test lint

demo: .venv/demo-installed
	$(BIN)/python app.py

test: .venv/test-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile -e ".[app,model]"
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile -e ".[app,audit-env,frameworks,mcp,model,openai,openenv,postgres,ray,sqlalchemy,trl,dev]"
	command -v initdb || ls /usr/lib/postgresql/*/bin/initdb || $(INSTALL_POSTGRES)
	command -v bwrap || $(INSTALL_BUBBLEWRAP)
	command -v chromium || $(BIN)/playwright install chromium
	touch $@
