"""The parts that need a kernel of their own. They use its only namespace, so they run nowhere else.

See `__main__.py`.
"""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from portwright import plug
from portwright.testing import wait_until
from tests.plug.ports import MAC, TAP, links, on_vf, plug_in, plug_until_fault, unplug, vif


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True)


HERE = SimpleNamespace(run=run)


@pytest.fixture(scope="module", autouse=True)
def only_in_the_guest():
    if "lowerdir=/lower,upperdir=/upper/data" not in Path("/proc/mounts").read_text():
        pytest.exit("run these with `make test-guest-kernel`", 2)


@pytest.fixture(scope="module")
def card():
    """The emulated NIC, with one virtual function."""
    (physical,) = Path("/sys/bus/pci/drivers/igb").glob("0000:*")
    name = next(physical.glob("net/*")).name
    run("ip", "link", "set", name, "up")
    (physical / "sriov_numvfs").write_text("1")
    return SimpleNamespace(name=name, vf=(physical / "virtfn0").resolve())


def vf_state(card):
    (info,) = links(HERE)[card.name]["vfinfo_list"]
    vlan = info.get("vlan_list", [{}])[0].get("vlan", 0)
    return info["address"], vlan, info["trust"], (card.vf / "driver").resolve().name


@contextmanager
def paused_qemu(config):
    """A real QEMU that has opened the NIC, but does not start its CPU."""
    command = f"exec qemu-system-x86_64 -S -m 64 -nodefaults -display none -qmp stdio {config.text}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-c", command], **pipes) as qemu:
        try:
            print('{"execute": "qmp_capabilities"}', file=qemu.stdin, flush=True)
            assert "QMP" in json.loads(qemu.stdout.readline())
            assert json.loads(qemu.stdout.readline()) == {"return": {}}
            yield qemu
        finally:
            qemu.kill()


def vhost_workers(qemu):
    names = (path.read_text().strip() for path in Path("/proc").glob("[0-9]*/task/*/comm"))
    return sum(name == f"vhost-{qemu.pid}" for name in names)


def test_the_host_is_seen_to_run_these_parts(card):
    lacks = {part.name: part.lacks for part in plug.survey(plug.Machine())}
    assert [lacks[name] for name in ("vhost-net", "vfio", "nic-veb")] == [None] * 3


def test_the_kernel_serves_each_queue_of_a_vhost_net_tap():
    way = vif("tap", vnic_edge="qemu", transport="vhost-net", queues=2)
    plug_in(way)
    with paused_qemu(plug.compose(way).config) as qemu:
        assert vhost_workers(qemu) == 2
        assert "LOWER_UP" in links(HERE)[TAP]["flags"]
    unplug(way)
    assert TAP not in links(HERE)


def passed_through(card):
    port = on_vf(slot=card.vf.name, trusted=True)
    return vif("hw_veb", {"vlan": 100}, port=port, vnic_edge="qemu")


def test_a_fault_after_any_step_gives_the_function_back(card):
    before, way = vf_state(card), passed_through(card)
    for position in range(1, len(plug.compose(way).steps) + 1):
        with pytest.raises(plug.PlugError, match=r"injected$"):
            plug_until_fault(way, position)
        assert vf_state(card) == before, position


def test_a_function_gets_its_mac_and_vlan_and_goes_to_vfio_and_back(card):
    way = passed_through(card)
    plug_in(way)
    assert vf_state(card) == (MAC, 100, True, "vfio-pci")
    assert plug_in(way) == []
    with paused_qemu(plug.compose(way).config):
        with pytest.raises(plug.PlugError, match="a guest is still using it"):
            unplug(way)
        assert vf_state(card) == (MAC, 100, True, "vfio-pci")
    unplug(way)
    address, *rest = vf_state(card)
    assert address != MAC
    assert rest == [0, False, "igbvf"]


def test_a_physical_function_is_never_given_away(card):
    physical = (card.vf / "physfn").resolve()
    with pytest.raises(plug.PlugError, match="not a virtual function"):
        plug_in(vif("hw_veb", {"vlan": 0}, port=on_vf(slot=physical.name), vnic_edge="qemu"))
    assert (physical / "driver").resolve().name == "igb"


def test_a_macvtap_takes_over_a_functions_own_device(card):
    device = wait_until(lambda: next(card.vf.glob("net/*"), None), "the function's device").name
    way = vif("hw_veb", {"vlan": 7}, port=on_vf("macvtap", card.vf.name), vnic_edge="qemu")
    plug_in(way)
    link = links(HERE)[TAP]
    assert (link["link"], link["address"]) == (device, MAC)
    assert vf_state(card) == (MAC, 7, False, "igbvf")
    with paused_qemu(plug.compose(way).config) as qemu:
        assert vhost_workers(qemu) == 1
    unplug(way)
    assert TAP not in links(HERE)
    assert vf_state(card)[1] == 0


def test_a_macvtap_stands_on_a_vlan_that_outlives_it(card):
    details = {"macvtap_source": "lab.7", "macvtap_mode": "bridge", "vlan": 7}
    way = vif("macvtap", details | {"physical_interface": card.name}, vnic_edge="qemu")
    before = set(links(HERE))
    for position in range(1, len(plug.compose(way).steps) + 1):
        with pytest.raises(plug.PlugError, match=r"injected$"):
            plug_until_fault(way, position)
        assert set(links(HERE)) == before
    plug_in(way)
    assert plug_in(way) == []
    assert links(HERE)[TAP]["link"] == "lab.7"
    assert links(HERE)["lab.7"]["linkinfo"]["info_data"]["id"] == 7
    unplug(way)
    assert set(links(HERE)) == before | {"lab.7"}
