"""Every way of plugging that runs without special hardware, on real devices and a real switch."""

import asyncio
import os
import signal
from dataclasses import replace

import pytest

from portwright import plug
from portwright.testing import SandboxError

from .ports import MACVTAP, links, on_vf, plug_in, plug_until_fault, snapshot, unplug, vif

HYBRID = {"ovs_hybrid_plug": True}
BRIDGE = {"bridge_name": "lan"}
WAYS = {
    "ovs-tap": lambda **_: vif(vnic_edge="qemu"),
    "ovs-multiqueue": lambda **_: vif(vnic_edge="qemu", queues=2),
    "ovs-tap-by-libvirt": lambda **_: vif(),
    "ovs-veth": lambda namespace, **_: vif(vnic_edge="netns", namespace=namespace),
    "hybrid-tap": lambda **_: vif("ovs", HYBRID, vnic_edge="qemu"),
    "bridge-tap": lambda **_: vif("bridge", BRIDGE, vnic_edge="qemu"),
    "bridge-veth": lambda namespace, **_: vif(
        "bridge", BRIDGE, vnic_edge="netns", namespace=namespace
    ),
    "macvtap": lambda **_: vif("macvtap", MACVTAP, vnic_edge="qemu"),
    "representor-vdpa": lambda nic, **_: vif(port=on_vf("vdpa"), sysfs=nic, vnic_edge="qemu"),
    "representor-vfio": lambda nic, **_: vif(port=on_vf(), sysfs=nic),
}


@pytest.fixture
def guest(sandbox):
    """A namespace to plug into, on a host that has what the operator provides."""
    sandbox.add_bridge()
    commands = (
        "link add name lan mtu 1450 up type bridge",
        "link set lan mtu 1400",  # from now on it does not follow its ports'
        "link add name uplink up type veth peer name rep0_1",
    )
    sandbox.run("ip", "-batch", "-", input="\n".join([*commands, ""]))
    guest = sandbox.add_guest(None, "fa:16:3e:00:00:99", plug=False)
    guest.run("ip", "link", "delete", "eth0")
    return guest


@pytest.fixture(params=WAYS)
def way(request, guest, nic):
    return WAYS[request.param](namespace=guest.namespace, nic=nic)


def but_for_the_representor(state):
    """A representor is the NIC's own device, and keeps its MTU."""
    devices, rows = state
    if representor := devices[0].get("rep0_1"):
        devices[0]["rep0_1"] = representor[2:]
    return devices, rows


def test_plugging_twice_changes_nothing_and_unplugging_leaves_nothing(sandbox, guest, inside, way):
    before = snapshot(sandbox, guest)
    assert inside(plug_in, way)
    plugged = snapshot(sandbox, guest)
    assert plugged != before
    assert inside(plug_in, way) == []
    assert snapshot(sandbox, guest) == plugged
    assert inside(unplug, way)
    assert but_for_the_representor(snapshot(sandbox, guest)) == but_for_the_representor(before)
    assert inside(unplug, way) == []


def test_a_fault_after_any_step_leaves_nothing(sandbox, guest, inside, way):
    before = snapshot(sandbox, guest)
    for position in range(1, len(plug.compose(way).steps) + 1):
        with pytest.raises(plug.PlugError, match="injected") as caught:
            inside(plug_until_fault, way, position)
        assert caught.value.undone
        assert snapshot(sandbox, guest) == before, position


def test_a_fault_in_plugging_again_leaves_the_running_guest_alone(sandbox, guest, inside, way):
    inside(plug_in, way)
    plugged = snapshot(sandbox, guest)
    with pytest.raises(plug.PlugError, match="injected"):
        inside(plug_until_fault, way, len(plug.compose(way).steps))
    assert snapshot(sandbox, guest) == plugged


class Crash(plug.Step):
    async def apply(self, machine, changes):
        os.kill(os.getpid(), signal.SIGKILL)

    async def remove(self, machine):
        return False


def crash_at_each_step(way, directory):
    """Kills a plugging process after each step in turn, and unplugs by the port's id alone."""
    composed, journal = plug.compose(way), plug.Journal(directory)
    results = []
    for position in range(1, len(composed.steps) + 1):
        if (child := os.fork()) == 0:
            doomed = replace(composed, steps=(*composed.steps[:position], Crash()))
            try:
                asyncio.run(journal.plug(doomed, plug.Machine(sysfs=way.sysfs)))
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        results.append((status, asyncio.run(journal.unplug(way.port.id, plug.Machine()))))
    return results


def test_unplugging_clears_up_after_a_crash_at_any_step(sandbox, guest, inside, way, tmp_path):
    before = snapshot(sandbox, guest)
    results = inside(crash_at_each_step, way, tmp_path / "plugs")
    assert {status for status, _ in results} == {-signal.SIGKILL}
    assert results[-1][1]
    assert but_for_the_representor(snapshot(sandbox, guest)) == but_for_the_representor(before)
    assert not list((tmp_path / "plugs").glob("*.json"))


def test_a_device_that_a_crash_left_without_its_name_is_cleared_up(sandbox, guest, inside):
    way = vif(vnic_edge="qemu")
    draft = plug.compose(way).steps[0]._draft
    for clear_up in (plug_in, unplug):
        sandbox.run("ip", "tuntap", "add", "mode", "tap", "name", draft)
        assert inside(clear_up, way)
        assert draft not in links(sandbox)
        inside(unplug, way)


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        (vif("ovs", {"bridge_name": "br-none"}, vnic_edge="qemu"), "no bridge br-none"),
        (vif("ovs", HYBRID | {"bridge_name": "br-none"}), "no bridge br-none"),
        (vif("bridge", {"bridge_name": "none"}, vnic_edge="qemu"), "no device none"),
        (vif("bridge", {"bridge_name": "uplink"}), "it is a veth"),
        (vif(vnic_edge="netns", namespace="/nonexistent"), "cannot open the namespace"),
        (vif(vnic_edge="netns", namespace="/dev/null"), "cannot enter it"),
        (vif("macvtap", MACVTAP, vnic_edge="qemu", mtu=9000), "settings of tap"),
        (
            vif("vhostuser", {"vhostuser_socket": "/run/s", "vhostuser_ovs_plug": True}),
            "could not open network device",  # this switch has no DPDK
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_really_fails_says_why_and_leaves_nothing(sandbox, guest, inside, way, cause):
    before = snapshot(sandbox, guest)
    with pytest.raises(plug.PlugError, match=cause):
        inside(plug_in, way)
    assert snapshot(sandbox, guest) == before


def plug_impatiently(way):
    asyncio.run(plug.plug(plug.compose(way).steps, plug.Machine(patience=3)))


def test_a_switch_that_does_not_answer_is_given_up_on(sandbox, guest, inside):
    before = snapshot(sandbox, guest)
    os.kill(sandbox.switch_pid, signal.SIGSTOP)
    try:
        with pytest.raises(plug.PlugError, match="did not answer in 3 s"):
            inside(plug_impatiently, vif(vnic_edge="qemu"))
    finally:
        os.kill(sandbox.switch_pid, signal.SIGCONT)
    assert snapshot(sandbox, guest) == before


def test_a_resident_that_dies_says_so(inside):
    with pytest.raises(SandboxError, match="with 3"):
        inside(os._exit, 3)
