PYTHON ?= python3
BIN := .venv/bin
PEERS ?= .venv-bench

.PHONY: demo test lab lint bench bench-wide bench-docs

demo: .venv/installed
	$(BIN)/diel demo

test: .venv/installed
	$(BIN)/python -m pytest

lab: .venv/installed
	$(BIN)/diel lab notebooks

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ROW="tuples chain" chooses rows, and OPTIONS=--help lists them.
bench: .venv/installed $(PEERS)/installed
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(OPTIONS) $(ROW)

bench-wide: .venv/installed
	$(BIN)/python -m benchmarks.wide $(OPTIONS) $(ROW)

bench-docs: .venv/installed
	$(BIN)/python -m benchmarks.report $(OPTIONS)

$(PEERS)/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@
