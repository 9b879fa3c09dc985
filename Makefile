BIN := .venv/bin
READY := .venv/.ready
# The tests start gpunode hundreds of times, and compiling it is a third of each start.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --dist worksteal

.PHONY: setup demo bench test test-all test-kernel test-fast lint docs lock

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	sh scripts/setup.sh
	touch $@

demo: $(READY)
	$(BIN)/python -m lab.demo

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

test: $(READY)
	$(PYTEST) -n 5 --no-extended

test-all: $(READY)
	$(PYTEST) -n 5
	$(MAKE) test-kernel

# An emulated node needs a core to itself.
test-kernel: $(READY)
	$(PYTEST) -n 2 tests/kernel

test-fast: $(READY)
	$(BIN)/pytest tests/core

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src lab benchmarks
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python scripts/rule_reference.py
	$(BIN)/python -m gpunode.report.schema > docs/report.schema.json

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate \
		--extra dev --output-file requirements-dev.txt pyproject.toml
