PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench soak docs

demo: .venv/installed
	$(BIN)/bus demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks $(ROWS)

soak: .venv/installed-dev
	$(BIN)/python -m tests.soak $(MESSAGES)
	$(BIN)/python -m tests.soak_faults

docs: .venv/installed-dev
	$(BIN)/python -m tests.docs.reference > docs/commands.md

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
