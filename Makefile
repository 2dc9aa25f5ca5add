PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Some of each stage from a file to the report, as much as fits in a minute on two cores.
QUICK := tests/ingest/formats/test_formats*.py tests/ingest/dialects tests/ingest/store/test_store_formats.py \
	$(patsubst %,tests/analysis/derive/test_%.py,calls compactions cost doubts) \
	$(patsubst %,tests/analysis/advice/test_%.py,fixes runaways) \
	tests/reports/test_report_formats.py tests/test_docs.py

.PHONY: demo check test lint compiled

demo: $(INSTALLED)
	$(BIN)/sawtooth demo

check: compiled
	$(BIN)/pytest -n auto --dist loadgroup -m "not slow" $(QUICK)

test: compiled
	$(BIN)/pytest -n auto --dist loadgroup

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
