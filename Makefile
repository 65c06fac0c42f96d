PYTHON ?= python3
BIN := .venv/bin
PEERS ?= .venv-bench

.PHONY: compiled demo test test-packaging lab lint docs recording notebooks binder-pins bench bench-wide bench-docs

demo: .venv/installed
	$(BIN)/diel demo

# Each engine would otherwise compile the package for itself, where Python may write no bytecode.
compiled: .venv/installed
	$(BIN)/python -m compileall -q diel_ipy

test: compiled
	$(BIN)/python -m pytest

# Installs the wheel, the source distribution, a git URL and binder/ into new environments.
test-packaging: .venv/installed
	$(BIN)/python -m pytest -m packaging tests/packaging

lab: .venv/installed
	$(BIN)/diel lab notebooks

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build

recording: .venv/installed
	PYTHONPATH=tests $(BIN)/python docs/tools/record.py

# Runs the course, and stores its outputs and pictures. ONLY="02 07" chooses notebooks.
notebooks: .venv/installed
	$(BIN)/python tests/course/refresh.py $(ONLY)

binder-pins: .venv/installed
	$(BIN)/python binder/pin.py

# ROW="tuples chain" chooses rows, and OPTIONS=--help lists them.
bench: compiled $(PEERS)/installed
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(OPTIONS) $(ROW)

bench-wide: compiled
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
