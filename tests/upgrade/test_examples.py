"""The first release's two examples work unchanged with today's Portwright."""

import sys

import pytest

from portwright.testing import Sandbox
from tests.support import released
from tests.support.states import port, state
from tests.test_install import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def installed_example(name, folder):
    example = released.unpack(folder / "tree") / "examples" / name
    return example, str(released.install(folder / "site", example))


def test_the_service_chain_passes_its_own_checks(tmp_path):
    example, site = installed_example("service-chain", tmp_path)
    # Otherwise pytest would find the release's settings, and put its tree on the path.
    example = example.rename(tmp_path / "example")

    def python(*arguments):
        return run(sys.executable, "-m", *arguments, cwd=example, PYTHONPATH=site)

    check = ("pipeline", "--check", "--config", "agent.toml", "state.yaml")
    assert "no contention" in python("portwright", *check)
    assert "1 passed" in python("pytest", "test_service_chain.py")


def test_the_vendors_edge_binds_and_plugs_a_port(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", installed_example("vendor-edge", tmp_path)[1])
    config = '[binding]\ndrivers = ["acme", "ovs"]\n[binding.options.acme]\nnet = 3'
    with Sandbox() as box:
        box.run("ip", "link", "add", "acme3", "up", "type", "bridge")
        agent = box.start_agent(config=config)
        # The lane is a Linux bridge, which does not filter.
        agent.apply(state(port("a", port_security_enabled=False)))
        assert "acme" in agent.cli("parts").stdout
        plugged = agent.cli("plug", "a", "--format", "qemu")
        assert plugged.returncode == 0, plugged.stderr
        assert "tapa" in box.run("ip", "link", "show", "master", "acme3").stdout
        assert agent.cli("unplug", "a").returncode == 0
        assert box.run("ip", "link", "show", "master", "acme3").stdout == ""
