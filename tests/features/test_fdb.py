"""The MACs of local ports in a shared NIC's filter. A veth stands in for the NIC."""

import re

import pytest

from portwright.agent.errors import ConfigError
from portwright.testing import wait_until
from tests.support.states import A, B, C, network, port, state
from tests.support.stock_files import setup_of

SETTINGS = 'extensions = ["fdb"]\n[extension.fdb]\ndevices = {wire = ["nic", "absent"]}'
SLOW_IMPORT = """
import sys, time

def delay(event, arguments):
    if event == "import" and arguments[0] == "pyroute2.ndb":
        time.sleep(3)

sys.addaudithook(delay)
"""


def vlan(id_, tag):
    where = {"provider:physical_network": "wire", "provider:segmentation_id": tag}
    return network(id_, **{"provider:network_type": "vlan"}, **where)


def wait_for_macs(sandbox, *ends):
    def known():
        listing = sandbox.run("bridge", "fdb", "show", "dev", "nic").stdout
        return set(re.findall(r"fa:16\S+", listing))

    wait_until(lambda: known() == {end.mac for end in ends}, f"the NIC to know {ends}")


def test_a_nic_knows_the_ports_of_its_physical_network_while_they_are_here(sandbox):
    sandbox.run("ip", "link", "add", "nic", "type", "veth")
    agent = sandbox.start_agent(config=SETTINGS)
    ports = [
        port("a", network_id="one", device_owner="compute:nova"),
        port("twin", network_id="two", number=1),
        port("b", network_id="one"),
        port("c", network_id="one", device_owner="network:router_gateway"),
        port("d"),
    ]
    agent.apply(state(vlan("one", 1), vlan("two", 2), *ports))
    _, twin, b, _, _ = sandbox.add_wires(["a", "twin", "b", "c", "d"])
    for id_ in ("a", "twin", "b", "c", "d"):
        agent.wait_for(id_, "complete")
    wait_for_macs(sandbox, A, B)
    wait_until(lambda: "absent lacks 2 of its MACs" in agent.cli("status").stdout, "the warning")

    agent.delete("ports", "a")
    b.unplug()
    wait_for_macs(sandbox, A)
    agent.apply(state(vlan("one", 1), port("c", network_id="one")))
    twin.unplug()
    wait_for_macs(sandbox, C)


def test_a_slow_import_of_pyroute2_is_not_taken_for_a_hang(sandbox, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SLOW_IMPORT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sandbox.run("ip", "link", "add", "nic", "type", "veth")
    agent = sandbox.start_agent(config=SETTINGS)
    agent.apply(state(vlan("one", 1), port("a", network_id="one")))
    sandbox.add_wire("a")
    wait_for_macs(sandbox, A)
    assert "was interrupted" not in agent.log


def test_the_stock_extension_turns_it_on():
    setup = setup_of(extensions="fdb", shared_physical_device_mappings="wire:eth0, wire:eth1")
    assert (setup.unsupported, setup.stock.no_effect()) == ([], [])
    assert "fdb" in setup.config.extensions
    assert setup.config.extension["fdb"] == {"devices": {"wire": ["eth0", "eth1"]}}
    for wrong in ("", "eth0"):
        with pytest.raises(ConfigError, match="NETWORK:DEVICE"):
            setup_of(extensions="fdb", shared_physical_device_mappings=wrong)
