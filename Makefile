# Each target first installs what it lacks, and says so. See docs/testing.md.

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-full test-properties test-guest-kernel test-kernel chaos fuzz lint bench picture tools venv
.PHONY: tempest test-multihost test-openstack test-neutron-releases demo-openstack bench-openstack openstack deb test-deb
.PHONY: test-kernel-openstack chaos-openstack drill test-debian-13 bench-debian-13

demo: tools venv
	@$(BIN)/portwright demo $(ARGS)

test: tools lint
	@scripts/system-packages test
	$(PYTEST) -m "not slow" $(ARGS)

test-full: tools lint
	@scripts/system-packages test bench guests browser
	@scripts/unpack kernel ovs-dpdk promtool
	@PYTHON="$(PYTHON)" scripts/nova-venv
	$(PYTEST) -m "not openstack" $(ARGS)
	$(if $(ARGS),,@$(MAKE) --no-print-directory test-openstack)

# These share one lab, so they run in one process.
test-openstack: openstack
	@scripts/system-packages guests
	@scripts/unpack kernel
	@PYTHON="$(PYTHON)" scripts/nova-venv
	$(BIN)/pytest -m openstack tests/neutron/in_lab tests/importing $(ARGS)

# Distributed routers, IPv6 tunnels, segments and Neutron's plugins. Each file starts a lab of its own.
test-multihost: openstack
	@scripts/system-packages routers
	@scripts/openstack-plugins
	$(BIN)/pytest tests/neutron/multihost $(ARGS)

# The lab's core tests under older servers and stock agents. Our agent runs from .venv as always.
RELEASES ?= 24 26
CORE_TESTS := $(addprefix tests/neutron/in_lab/test_,mixed_cloud.py policy.py reporting.py) \
    tests/neutron/in_lab/upgrade_of_the_server.py
test-neutron-releases: openstack
	@for release in $(RELEASES); do \
	    PYTHON="$(PYTHON)" scripts/openstack-venv $$release && \
	    OPENSTACK_VENV=$(CURDIR)/.venv-openstack-$$release \
	        $(BIN)/pytest -m openstack $(CORE_TESTS) $(ARGS) || exit 1; \
	done

drill: openstack
	@scripts/drill start

# OpenStack's own network scenarios, on a whole cloud. See docs/tempest.md.
tempest: openstack
	@scripts/system-packages guests routers tempest
	@scripts/unpack kernel netcat
	@PYTHON="$(PYTHON)" scripts/tempest-venv
	@$(BIN)/python -m lab.tempest $(ARGS)

demo-openstack: openstack
	@$(BIN)/python -m lab

bench-openstack: openstack
	@$(BIN)/python -m bench.openstack $(ARGS)

openstack: tools venv
	@scripts/system-packages openstack
	@PYTHON="$(PYTHON)" scripts/openstack-venv

test-properties: tools venv
	$(BIN)/pytest -m slow --capture=no tests/functions/test_against_evaluator.py tests/agent/dataplane/test_changes.py

test-guest-kernel: tools venv
	@scripts/system-packages guests
	@scripts/unpack kernel qemu-igb
	$(BIN)/python -m tests.plug.guest_kernel $(ARGS)

test-kernel: tools venv
	@scripts/system-packages test guests
	@scripts/unpack kernel
	$(BIN)/python -m tests.kernel $(ARGS)

# One host of the OpenStack lab is in an emulated guest, where everything takes longer.
test-kernel-openstack: openstack
	@scripts/system-packages guests
	@scripts/unpack kernel
	PORTWRIGHT_SANDBOX_PATIENCE=300 $(BIN)/pytest -m openstack tests/kernel/under_neutron.py $(ARGS)

deb:
	@scripts/build-deb

test-deb: deb openstack
	@scripts/system-packages deploy
	@scripts/debian-root
	$(BIN)/pytest tests/deploy/checks.py $(ARGS)

chaos: tools venv
	$(BIN)/python -m tests.agent.chaos $(ARGS)

chaos-openstack: openstack
	$(BIN)/python -m tests.neutron.chaos $(ARGS)

fuzz: venv
	@PIP_CONSTRAINT=constraints.txt $(BIN)/python -m pip install -q --disable-pip-version-check atheris
	$(BIN)/python -m fuzz $(ARGS)

lint: venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: tools venv
	@scripts/system-packages bench
	@$(BIN)/python -m bench $(ARGS)

# The same targets with Open vSwitch 3.5 and OVN 25.03. ARGS reach the inner make in MAKEFLAGS.
test-debian-13 bench-debian-13: %-debian-13:
	@scripts/debian-13 make --no-print-directory $*

picture: tools venv
	@scripts/system-packages picture
	$(BIN)/portwright pipeline --dot --config docs/pipeline.toml >docs/pipeline.dot
	dot -Tsvg -o docs/pipeline.svg docs/pipeline.dot
	$(BIN)/python scripts/demo-picture >docs/demo.svg

tools:
	@scripts/system-packages sandbox

# pip compiles what it installs, but not an editable install. Under PYTHONDONTWRITEBYTECODE, each of
# the tests' many agents and commands would then compile the source again.
venv:
	@PYTHON="$(PYTHON)" scripts/venv
	@$(BIN)/python -m compileall -q src packages
