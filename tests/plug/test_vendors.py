"""Third parties' drivers and parts: the example, and ones that are faulty or gone."""

import json
import shutil
import sys

import pytest

from tests.support.packages import install, install_example

from .ports import links, snapshot

FAULTY = """
from portwright.binding import Driver
from portwright.plug import TapDevice, Transport, VifEdge

class Crashing(Driver):
    def bind(self, port, network):
        raise KeyError("lane")

class Edge(VifEdge):
    takes = (TapDevice,)

    def lacks(self, machine):
        raise KeyError("nic")

    def attach(self, vif, end):
        raise KeyError("lane")

class Undeclared(VifEdge):
    pass

class Abstract(Transport):
    host_end = guest_end = TapDevice
"""
ACME = '[binding]\ndrivers = ["acme", "ovs"]\n[binding.options.acme]\nnet = 3'


def state(**fields):
    port = {"id": "a", "network_id": "net", "mac_address": "fa:16:3e:00:00:01"}
    return {"networks": [{"id": "net"}], "security_groups": [{"id": "g"}], "ports": [port | fields]}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site"


@pytest.fixture
def faulty(site):
    edges = {"crashing": "Edge", "undeclared": "Undeclared"}
    drivers, transports = {"crashing": "Crashing"}, {"abstract": "Abstract"}
    install(site, FAULTY, drivers=drivers, vif_edges=edges, transports=transports)
    return site


def test_faulty_parts_are_listed_with_their_faults_beside_the_others(sandbox, faulty):
    answer = json.loads(sandbox.run(sys.executable, "-m", "portwright", "parts", "--json").stdout)
    lacks = {part["name"]: part["lacks"] for part in answer["parts"]}
    assert "KeyError('nic')" in lacks["crashing"]
    assert "`takes`" in lacks["undeclared"]
    assert "offer_host" in lacks["abstract"]
    running = {each["vif_edge"] for each in answer["combinations"] if each["runs"]}
    assert "ovs-port" in running
    assert "crashing" not in running


def test_a_part_that_raises_is_named_and_nothing_is_touched(sandbox, faulty):
    agent = sandbox.start_agent()
    agent.apply(state(**{"binding:vif_details": {"vif_edge": "crashing"}}))
    before = snapshot(sandbox)
    result = agent.cli("plug", "a")
    assert result.returncode == 1
    assert "port 'a': VIF edge crashing failed: KeyError('lane')" in result.stderr
    assert snapshot(sandbox) == before


def test_drivers_that_were_passed_over_are_remembered(sandbox, faulty):
    install_example(faulty, "vendor-edge")
    drivers = '["acmee", "crashing", "sriov", "acme", "ovs"]'
    agent = sandbox.start_agent(config=ACME.replace('["acme", "ovs"]', drivers))
    agent.apply(state(security_groups=["g"]))
    doctor = agent.cli("doctor", "--config", sandbox.directory / "agent.toml")
    assert doctor.returncode == 1
    assert "settings: unknown driver 'acmee'" in doctor.stdout
    agent.stop()
    agent = sandbox.start_agent(config="")
    shown = agent.cli("binding", "a")
    assert shown.returncode == 0
    for words in (
        "driver: ovs",
        "unknown driver 'acmee'; did you mean 'acme'?",
        "failed: KeyError('lane')",
        "binds vnic_type direct or macvtap",
        "vif_type tap cannot filter",
    ):
        assert words in shown.stdout
    passed_over = [text.split("not by ")[1].split(":")[0] for text in agent.port("a")["warnings"]]
    assert passed_over == ["acmee", "crashing", "acme"]


@pytest.mark.parametrize("edge", ["acme", "ovs-port"])
def test_the_example_plugs_and_is_unplugged_after_its_package_is_gone(sandbox, site, edge):
    install_example(site, "vendor-edge")
    agent = sandbox.start_agent(config=ACME if edge == "acme" else "")
    agent.apply(state(**{"binding:vif_details": {"transport": "acme", "acme_queue": 5000}}))
    guest = sandbox.add_guest(None, "fa:16:3e:00:00:99", plug=False)
    sandbox.run("ip", "link", "add", "acme3", "up", "type", "bridge")
    before = set(links(sandbox)), snapshot(sandbox)[1]

    plugged = agent.cli("plug", "a", "--netns", guest.namespace, "--interface", "eth1", "--json")
    assert json.loads(plugged.stdout)["vif_edge"] == edge, plugged.stderr
    assert links(sandbox)["acma"]["txqlen"] == 5000
    agent.wait_for("a", "external" if edge == "acme" else "complete")
    assert links(guest)["eth1"]["address"] == "fa:16:3e:00:00:01"

    shutil.rmtree(site)
    unplugged = agent.cli("unplug", "a")
    assert unplugged.returncode == 0, unplugged.stderr
    assert "remove veth acma" in unplugged.stdout
    assert "'acme'" in unplugged.stdout
    assert (set(links(sandbox)), snapshot(sandbox)[1]) == before
    assert "is not plugged" in agent.cli("unplug", "a").stdout
