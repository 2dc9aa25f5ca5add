PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
TRACES ?= sample_traces/files/simulated-trigger-too-high.binpb.gz

.PHONY: report demo check test lint compiled

report: $(INSTALLED)
	$(BIN)/sawtooth report $(TRACES)

demo: $(INSTALLED)
	$(BIN)/sawtooth demo

check: compiled
	$(BIN)/pytest -n auto -m "not slow"

test: compiled
	$(BIN)/pytest -n auto

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests start many processes, which would each compile the source where PYTHONDONTWRITEBYTECODE is set.
compiled: $(INSTALLED)
	$(BIN)/python -m compileall -q sawtooth ingest analysis reports dashboard sample_traces

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
