# Each target first installs what it lacks, and says so. See docs/testing.md.

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-full test-guest-kernel lint bench picture tools venv

demo: tools venv
	@$(BIN)/portwright demo $(ARGS)

test: tools lint
	@scripts/system-packages test
	$(PYTEST) -m "not slow" $(ARGS)

test-full: tools lint
	@scripts/system-packages test guests
	@scripts/unpack kernel ovs-dpdk
	@PYTHON="$(PYTHON)" scripts/nova-venv
	$(PYTEST) $(ARGS)

test-guest-kernel: tools venv
	@scripts/system-packages guests
	@scripts/unpack kernel qemu-igb
	$(BIN)/python tests/plug/guest_kernel $(ARGS)

lint: venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: tools venv
	@scripts/system-packages bench
	@$(BIN)/python -m bench $(ARGS)

picture: venv
	@scripts/system-packages picture
	$(BIN)/portwright pipeline --dot --config docs/pipeline.toml >docs/pipeline.dot
	dot -Tsvg -o docs/pipeline.svg docs/pipeline.dot

tools:
	@scripts/system-packages sandbox

venv:
	@PYTHON="$(PYTHON)" scripts/venv
