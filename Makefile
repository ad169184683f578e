# Each target installs what it needs into .venv. The linters of the extension need Node 20.19 or newer.
PYTHON ?= python3
VENV ?= .venv
# One more than two cores can keep busy, since many tests wait for a kernel or a timeout.
JOBS ?= 3
# A file's tests share a kernel. In their own order, the browser starts once and the short files come last.
PYTEST = pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo quick test test-slow snapshots lint lint-python lint-extension matrix benchmark docs

demo: $(VENV)/.demo
	jupyter lab notebooks/01-tour.ipynb $(JUPYTER_FLAGS)

quick: $(VENV)/.test
	$(PYTEST) tests/trial tests/rules tests/render tests/repair/test_snapshots.py

test: $(VENV)/.test
	$(PYTEST)

test-slow: $(VENV)/.slow
	$(PYTEST) -m slow

snapshots: $(VENV)/.test
	pytest tests/repair/test_snapshots.py --renew-snapshots

lint: lint-python lint-extension

lint-python: $(VENV)/.test
	ruff check .
	ruff format --check .
	mypy
	lint-imports

lint-extension: $(VENV)/.test labextension/node_modules/.package-lock.json
	cd labextension && npm run check && npm run check-built

matrix: $(VENV)/.test
	nox

benchmark: $(VENV)/.benchmark
	python -m benchmarks

docs: $(VENV)/.test
	python -m docs.make_rules

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.test $(VENV)/.slow $(VENV)/.benchmark: $(VENV)/.%: $(wildcard requirements/*.txt) pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet -r requirements/$*.txt --editable .
	touch $@

labextension/node_modules/.package-lock.json: labextension/package-lock.json
	cd labextension && npm ci --ignore-scripts --no-audit --no-fund
