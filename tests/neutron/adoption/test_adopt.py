"""The real agent on a real switch, before Neutron has answered and after an adoption."""

import asyncio
import sys
from pathlib import Path

import pytest

from lab.processes import write_ini
from portwright.agent.config import Config
from portwright.features.qos.neutron import QosAdapter
from portwright.features.taas.neutron import TaasAdapter
from portwright.neutron.adoption.adopt import check_host, mark_adoption, retire_stock
from portwright.neutron.adoption.host import survey
from portwright.neutron.config.stock import Settings
from portwright.testing import frames, wait_until
from tests.support.states import A, B

AGENT = Path(sys.executable).with_name("portwright-neutron-agent")
NO_CAPABILITIES = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")


def files(box, **ovs):
    """The broker is at a port of the sandbox's own loopback, where nothing listens."""
    sections = {
        "DEFAULT": {"transport_url": "rabbit://lab:lab@127.0.0.1:5672/"},
        "ovs": {"datapath_type": box.datapath, **ovs},
        "securitygroup": {"firewall_driver": "openvswitch"},
    }
    return "--config-file", write_ini(box.directory / "agent.ini", sections)


def patch(box, *ends):
    for (bridge, name), (_, peer) in (ends, ends[::-1]):
        settings = ("set", "Interface", name, "type=patch", f"options:peer={peer}")
        box.vsctl("add-port", bridge, name, "--", *settings)


def test_a_mapped_bridge_carries_the_hosts_traffic_before_any_call_to_neutron(sandbox):
    for bridge in ("br-int", "br-ex"):
        sandbox.add_bridge(bridge)
    patch(sandbox, ("br-int", "int-br-ex"), ("br-ex", "phy-br-ex"))
    sandbox.ofctl("add-flow", "br-int", "actions=normal")
    own, nic = sandbox.add_wires([None, None], bridge="br-ex")
    guest, frame = sandbox.add_wire("guest"), frames.udp(A, B, 53)
    assert sandbox.delivered(own, frame, [nic]) == set()

    sandbox.spawn(AGENT, *files(sandbox, bridge_mappings="wire:br-ex"))
    for _ in range(2):
        wait_until(lambda: sandbox.flows("br-ex"), "the mapped bridge's flows")
        sandbox.settle()
        assert sandbox.delivered(own, frame, [nic]) == {nic}
        assert sandbox.delivered(guest, frame, [nic]) == set()
        sandbox.ofctl("del-flows", "br-ex")
    assert sandbox.flows() == ["actions=NORMAL"]


@pytest.mark.parametrize("socket", ["db.sock", "br-int.mgmt"])
def test_a_forbidden_socket_is_not_blamed_on_a_stopped_switch(sandbox, socket):
    sandbox.add_bridge()
    (sandbox.rundir / socket).chmod(0)
    refused = sandbox.run(*NO_CAPABILITIES, AGENT, *files(sandbox), check=False)
    assert refused.returncode == 1
    assert f"no permission to use {sandbox.rundir / socket}" in refused.stderr
    assert "Start it" not in refused.stderr


async def start(config, *, has_state, finish=True):
    settings = Settings(
        extension_bridges=tuple(TaasAdapter.stock_bridges.items()),
        reset_on_adoption=tuple(QosAdapter.reset_on_adoption.items()),
    )
    found = await survey(config)
    owner = await check_host(config, settings, found)
    await mark_adoption(config, settings, found, owner, has_state=has_state)
    if finish:
        await retire_stock(config, settings)


def add_queue(sandbox, wire, qos_id, queue_id):
    sandbox.vsctl(
        *("set", "Port", wire.name, "qos=@qos", "--", "--id=@qos", "create", "QoS"),
        *("type=linux-htb", "queues:1=@queue", f"external_ids:{qos_id}"),
        *("--", "--id=@queue", "create", "Queue", f"external_ids:{queue_id}"),
    )


def has_queues(sandbox):
    return bool(sandbox.vsctl("list", "QoS", "--", "list", "Queue").strip())


def run_start(rundir, datapath, has_state, finish):
    config = Config(ovs_rundir=Path(rundir), datapath=datapath)
    asyncio.run(start(config, has_state=has_state, finish=finish))


@pytest.mark.parametrize(
    ("flow", "cut_short", "patched", "adopted"),
    [
        ("cookie=0x1", False, True, True),
        ("cookie=0x1", True, True, True),
        (None, False, True, True),
        ("cookie=0x5057000000000000", False, True, False),
        (None, False, False, False),
    ],
    ids=["stock flows", "cut short", "stock host rebooted", "our restart", "our reboot"],
)
def test_only_an_adoption_lifts_limits_and_deletes_the_stock_agents_bridges(
    sandbox, flow, cut_short, patched, adopted
):
    def started(finish=True):
        arguments = (str(sandbox.rundir), sandbox.datapath, True, finish)
        code = f"from tests.neutron.adoption.test_adopt import *; run_start{arguments}"
        sandbox.run(sys.executable, "-c", code)

    def limited():
        return sandbox.vsctl("get", "Interface", wire.name, "ingress_policing_burst").strip() == "9"

    for bridge in ("br-int", "br-tun", "br-tap"):
        sandbox.add_bridge(bridge)
    patch(sandbox, ("br-int", "patch-int-tap"), ("br-tap", "patch-tap-int"))
    if patched:
        patch(sandbox, ("br-int", "patch-tun"), ("br-tun", "patch-int"))
    wire = sandbox.add_wire("guest")
    sandbox.vsctl("set", "Interface", wire.name, "ingress_policing_burst=9")
    add_queue(sandbox, wire, "_type=minimum_bandwidth", "type=minimum_bandwidth")
    if flow:
        sandbox.ofctl("add-flow", "br-int", f"{flow},actions=drop")
    if cut_short:
        started(finish=False)
        sandbox.ofctl("add-flow", "br-int", "cookie=0x5057000000000000,actions=drop")
    started()
    assert ("br-tun" in sandbox.vsctl("list-br"), limited()) == (not adopted, not adopted)
    assert has_queues(sandbox) is not adopted
    assert ("-tap" in sandbox.vsctl("show")) is not adopted
    assert "portwright" not in sandbox.vsctl("get", "Bridge", "br-int", "external_ids")


@pytest.mark.parametrize("mark", ["portwright-queues-of=br-int", "operator=true"])
def test_a_release_deletes_our_queues_and_no_others(sandbox, mark):
    sandbox.start_agent().stop()
    add_queue(sandbox, sandbox.add_wire(None), mark, mark)
    sandbox.run(sys.executable, "-m", "portwright", "release", *files(sandbox))
    assert has_queues(sandbox) is mark.startswith("operator")


def test_a_release_deletes_a_tap_mirrors_tunnel(sandbox):
    """The stock agent would flood every network's broadcasts into it."""
    agent = sandbox.start_agent()
    mirror = {"remote_ip": "192.0.2.9", "mirror_type": "gre", "directions": {"IN": 1}}
    agent.apply(
        {
            "networks": [{"id": "net"}],
            "ports": [{"id": "a", "network_id": "net", "mac_address": A.mac}],
            "tap_mirrors": [{"id": "span", "port_id": "a", **mirror}],
        }
    )
    wait_until(lambda: "tm-" in sandbox.vsctl("list-ports", "br-int"), "the tunnel")
    agent.stop()
    sandbox.run(sys.executable, "-m", "portwright", "release", *files(sandbox))
    assert "tm-" not in sandbox.vsctl("list-ports", "br-int")


def test_a_released_bridge_stays_closed_when_the_stock_agent_names_its_controller(sandbox):
    sandbox.start_agent().stop()
    sandbox.run(sys.executable, "-m", "portwright", "release", *files(sandbox))
    (closed,) = sandbox.flows()
    assert closed.endswith("priority=65535 actions=drop")
    sandbox.vsctl("set-controller", "br-int", "tcp:127.0.0.1:6633")
    assert sandbox.flows() == [closed]
