# Each target installs what it needs into .venv. PYTHON chooses the interpreter that makes it.
PYTHON ?= python3
VENV ?= .venv
BOARD ?= ulx3s-12f
BIN := $(VENV)/bin

.PHONY: demo test lint docs board signoff bench clean

demo: $(VENV)/.has-core
	$(BIN)/tpukit demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-test
	$(BIN)/python docs/tables.py
	$(BIN)/python -m docs.figures
	$(BIN)/mkdocs build

board: $(VENV)/.has-board
	$(BIN)/tpukit build --board $(BOARD) -o build/$(BOARD)

signoff: $(VENV)/.has-signoff
	$(BIN)/python -m pytest -m signoff -n auto --maxschedchunk 1 -rP --report=build/signoff

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(if $(MODELS),--models '$(MODELS)')

clean:
	rm -rf build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

EXTRAS_test := [test]
EXTRAS_lint := [test,lint]
EXTRAS_bench := [jax,text]
EXTRAS_board := [fpga]
EXTRAS_signoff := [test,fpga,formal,litex,fusesoc,torch,tensorflow]

# Two installs must not run in one environment at once.
.NOTPARALLEL:

$(VENV)/.has-%: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS_$*)'
	@touch $@

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null || { \
	    found=$$($(PYTHON) --version 2>&1) || found="not installed"; \
	    echo "tpukit needs Python 3.11 to 3.14, but $(PYTHON) is $$found." >&2; \
	    echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV) || { \
	    echo "Can't create $(VENV). On Debian or Ubuntu, install python3-venv." >&2; exit 1; }
	@touch $@
