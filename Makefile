PYTHON ?= python3
STORE ?= sqlite
BIN := .venv/bin

.PHONY: demo test test-fast lint bench soak docs

demo: .venv/installed
	$(BIN)/bus demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

# The rules, on SQLite. It leaves out the store and the interfaces, whose tests stall and kill processes.
test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet tests/bus -k "not postgres" \
		--ignore tests/bus/store --ignore tests/bus/api --ignore tests/bus/compat \
		--ignore tests/bus/admin/test_restoring_workers.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ROWS)

soak: .venv/installed-dev
	$(BIN)/python -m soak.load $(STORE) $(MESSAGES)
	$(BIN)/python -m soak.faults $(STORE)

docs: .venv/installed-dev
	$(BIN)/python -m tools.reference

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
