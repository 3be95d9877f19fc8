PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint bench lock

demo: .venv/base
	$(BIN)/python examples/demo.py

test: .venv/dev lint
	pytest $(PYTEST_ARGS)

lint: .venv/dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-logo

bench: .venv/dev
	benchmarks/run $(BENCH_ARGS)

lock: $(BIN)/uv
	uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv

.venv/base: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode -p .venv -c requirements.lock -e .
	@touch $@

.venv/dev: pyproject.toml dropin/pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode -p .venv -r requirements.lock -e . -e dropin
	@touch $@
