PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lab lint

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

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@
