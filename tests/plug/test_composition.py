"""Choosing and fitting parts, and what hypervisors are told. Nothing here touches a device."""

import ast
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from portwright import plug
from portwright.binding import BadBinding
from portwright.plug import Misfit, compose

from .ports import MAC, MACVTAP, SOCKET, TAP, VF, on_vf, vif

VHOST_USER = {"vhostuser_socket": SOCKET, "vhostuser_ovs_plug": True}
GUARDED = {"security_groups": ("web",)}


@pytest.mark.parametrize(
    ("vif_type", "details", "port", "parts"),
    [
        ("ovs", {}, {}, ("ovs-port", "tap")),
        ("ovs", {"ovs_hybrid_plug": True}, {}, ("ovs-hybrid", "tap")),
        ("ovs", {"transport": "vhost-net"}, {}, ("ovs-port", "vhost-net")),
        ("ovs", {}, on_vf(), ("ovs-representor", "vfio")),
        ("ovs", {}, on_vf("vdpa"), ("ovs-representor", "vdpa")),
        ("vhostuser", VHOST_USER, {}, ("ovs-port", "vhost-user")),
        ("vhostuser", {"vhostuser_socket": SOCKET}, {}, ("unattached", "vhost-user")),
        ("tap", {}, {}, ("unattached", "tap")),
        ("tap", {"vif_edge": "ovs-port"}, {}, ("ovs-port", "tap")),
        ("hw_veb", {"vlan": 0}, on_vf(), ("nic-veb", "vfio")),
        ("hw_veb", {"vlan": 0}, on_vf("macvtap"), ("nic-veb", "vhost-net")),
        ("macvtap", MACVTAP, {}, ("macvtap", "tap")),
        ("bridge", {}, {}, ("linux-bridge", "tap")),
    ],
)
def test_the_binding_chooses_the_edge_and_the_transport(nic, vif_type, details, port, parts):
    composed = compose(vif(vif_type, details, port=port, sysfs=nic))
    assert (composed.vif_edge, composed.transport) == parts


def test_every_combination_that_is_said_to_fit_composes(nic):
    details = MACVTAP | VHOST_USER | {"vlan": 5}
    fitting = plug.combinations(plug.Machine("/nonexistent", nic))
    assert len(fitting) == 40
    for each in fitting:
        options = {"transport": each.transport, "vnic_edge": each.vnic_edge, "namespace": "/ns"}
        way = vif("tap", details | {"vif_edge": each.vif_edge}, port=on_vf(), sysfs=nic, **options)
        assert compose(way).config.text


@pytest.mark.parametrize(
    ("way", "message"),
    [
        (vif("vhostuser", VHOST_USER, model="e1000"), "model e1000 .* transport vhost-user"),
        (vif(transport="vhost-net", model="e1000"), "model e1000 .* transport vhost-net"),
        (vif(port=on_vf(), model="virtio"), "model virtio .* transport vfio"),
        (vif(port=on_vf(), queues=2), "2 queues .* transport vfio"),
        (vif(model="e1000", queues=2), "2 queues do not fit model e1000"),
        (vif(queues=0), "queues must be between 1 and 256"),
        (vif(model="e100"), "unknown model 'e100'"),
        (vif(transport="vfio"), "VIF edge ovs-port does not fit transport vfio"),
        (vif(transport="veth"), "VNIC edge libvirt does not fit transport veth"),
        (vif("macvtap", MACVTAP, vnic_edge="netns", namespace="/ns"), "macvtap .* transport veth"),
        (vif(vnic_edge="netns", transport="veth"), "needs a namespace"),
        (vif(vnic_edge="netns", namespace="/ns", interface="a b"), "not a legal device name"),
        (vif(transport="vhost-usr"), "did you mean 'vhost-user'"),
        (vif("tap", {"vif_edge": "nobody"}), "unknown VIF edge 'nobody'"),
        (
            vif("hw_veb", {"vlan": 1}, port=on_vf(slot=None)),
            "binding:profile.pci_slot: is required",
        ),
        (vif(port={"vnic_type": "baremetal"}), "binding:vnic_type: .* not baremetal"),
        (vif("bridge", {"port_filter": True}, port=GUARDED), "linux-bridge cannot filter"),
        (vif("ovs", {"vif_edge": "linux-bridge"}, port=GUARDED), "linux-bridge cannot filter"),
        (vif("tap", port=GUARDED), "port_filter is false"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_by_name(way, message):
    with pytest.raises((Misfit, BadBinding), match=message):
        compose(way)


def qemu(*arguments, **keywords):
    config = compose(vif(*arguments, vnic_edge="qemu", **keywords)).config
    id_ = "net-" + config.text.partition("net-")[2][:8]
    return config.text.replace(id_, "N")


def test_qemu_is_told_the_tap_the_model_and_the_queues():
    tap = f"-netdev tap,id=N,ifname={TAP},script=no,downscript=no"
    assert qemu(model="e1000") == f"{tap} -device e1000,netdev=N,mac={MAC}"
    assert qemu(queues=4) == (
        f"{tap},queues=4,vhost=on "
        f"-device virtio-net-pci,netdev=N,mac={MAC},mq=on,vectors=10,host_mtu=1450"
    )
    assert qemu("ovs", {"datapath_type": "netdev"}).endswith(",csum=off")


def test_qemu_is_told_the_hardware(nic):
    assert compose(vif(port=on_vf(), vnic_edge="qemu")).config.text == f"-device vfio-pci,host={VF}"
    assert "vhost-vdpa,id=N,vhostdev=/dev/vhost-vdpa-3 " in qemu(port=on_vf("vdpa"), sysfs=nic)


def test_qemu_inherits_a_macvtap_once_for_each_queue():
    config = compose(vif("macvtap", MACVTAP, vnic_edge="qemu", queues=2)).config
    first, second = config.files
    assert f",fds={first}:{second}," in config.text
    assert config.text.endswith(f" {first}<>{config.files[first]} {second}<>{config.files[first]}")


def test_a_path_stays_text():
    path = "/run/a b/\"'<x>&$(id),server=off"
    details = {"vhostuser_socket": path}
    xml = compose(vif("vhostuser", details)).config.text
    assert ElementTree.fromstring(xml).find("source").get("path") == path
    config = compose(vif("vhostuser", details, vnic_edge="qemu")).config
    assert tuple(shlex.split(config.text)) == config.arguments
    assert f",path={path.replace(',', ',,')},server=on," in config.arguments[1]


def test_no_part_imports_a_part_of_another_kind():
    kinds = {"edges", "transports", "vnics"}
    modules = [p for p in Path(plug.__file__).parent.glob("*/*.py") if p.parent.name in kinds]
    assert len(modules) > 16
    for path in modules:
        nodes = ast.walk(ast.parse(path.read_text()))
        imported = (node.module or "" for node in nodes if isinstance(node, ast.ImportFrom))
        assert not kinds & {word for name in imported for word in name.split(".")}, path


def test_the_example_vendors_edge_is_under_sixty_lines():
    example = Path(__file__).parents[2] / "examples/vendor-edge/acme_edge.py"
    assert len(example.read_text().splitlines()) < 60
