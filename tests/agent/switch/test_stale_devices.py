"""A port's device is deleted and made again under the same name, as at a guest's reboot."""

import socket

import pytest

from portwright.agent.switch.stale_devices import REOPENING
from portwright.testing import frames, wait_until
from tests.support.faults import frozen
from tests.support.states import A, B, open_group, port, state


@pytest.fixture
def receiver(sandbox, agent):
    """The wire of port `b`. Port `a` has the device `tap-a`."""
    agent.apply(state(open_group(), port("a", "open"), port("b", "open")))
    wire = sandbox.add_wire("b")
    make_device(sandbox)
    ids = ("set", "Interface", "tap-a", "external_ids:iface-id=a")
    sandbox.vsctl("add-port", sandbox.bridge, "tap-a", "--", *ids)
    wait_for_traffic(sandbox, agent, wire, b"first")
    return wire


def make_device(box):
    box.namespace.ip(["link add tap-a up type veth peer name guest-a", "link set guest-a up"])


def wait_for_traffic(box, agent, receiver, payload):
    frame = frames.udp(A, B, 7, payload=payload)
    with box.socket(socket.AF_PACKET, socket.SOCK_RAW) as guest:
        guest.bind(("guest-a", 0))

        def arrives():
            guest.send(frame)
            return any(payload in each for each in receiver.drain())

        wait_until(arrives, "a frame from the device")
    assert agent.wait_for("a", "complete")["up"]


def test_a_deleted_device_leaves_its_port_down_until_it_is_made_again(sandbox, agent, receiver):
    sandbox.run("ip", "link", "delete", "tap-a")
    assert not agent.wait_for("a", "waiting")["up"]
    wait_until(lambda: "No such device" in str(agent.port("a")["warnings"]), "the cause")
    make_device(sandbox)
    wait_for_traffic(sandbox, agent, receiver, b"again")


def test_a_device_that_is_replaced_before_the_switch_looks_is_opened(sandbox, agent, receiver):
    with frozen(sandbox.switch_pid):
        sandbox.run("ip", "link", "delete", "tap-a")
        make_device(sandbox)
    wait_for_traffic(sandbox, agent, receiver, b"again")


def test_a_starting_agent_notices_a_deleted_device(sandbox, agent, receiver):
    agent.stop()
    sandbox.run("ip", "link", "delete", "tap-a")
    wait_until(lambda: sandbox.vsctl("get", "Interface", "tap-a", "ifindex") in ("0", "[]"), "it")
    agent.start()
    assert not agent.wait_for("a", "waiting")["up"]


def test_an_agent_that_was_killed_halfway_finishes_the_reopening(sandbox, agent, receiver):
    agent.kill()
    sandbox.vsctl("set", "Interface", "tap-a", f"type={REOPENING}")
    agent.start()
    wait_for_traffic(sandbox, agent, receiver, b"again")
