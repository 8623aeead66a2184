"""`render` against Nova's own LibvirtGenericVIFDriver."""

import json
import subprocess
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from portwright import plug
from portwright.binding import Binder, BindingSettings, Host
from portwright.model import Network, Port

from .ports import ID, MAC, MACVTAP, SOCKET, on_vf, vif

pytestmark = pytest.mark.slow

NOVA = Path(__file__).parents[2] / ".venv-nova/bin/python"
VIRTIO = [("virtio", 1), ("virtio", 4)]
ANY_MODEL = [*VIRTIO, ("e1000", 1), ("rtl8139", 1)]
PASSED_THROUGH = [(None, 1)]
FLAGS = [None, False, True]


def given(**keys):
    return {key: value for key, value in keys.items() if value is not None}


def bindings():
    """(vif_type, vif_details, the port's other fields, the NICs that both can give it)"""
    for hybrid, create, datapath in product(FLAGS, FLAGS, (None, "system", "netdev")):
        details = given(ovs_hybrid_plug=hybrid, ovs_create_tap=create, datapath_type=datapath)
        yield "ovs", details, {}, ANY_MODEL
    yield "ovs", {"bridge_name": "br-x", "port_filter": True, "theirs": [1]}, {}, ANY_MODEL
    yield "ovs", {}, {"id": "web-1"}, ANY_MODEL
    yield "ovs", {}, {"id": '"<a>&,'}, ANY_MODEL
    yield "ovs", {}, on_vf(capabilities=["switchdev"]), PASSED_THROUGH
    yield "ovs", {}, on_vf("vdpa"), [("virtio", 1)]
    for mode, ovs in product((None, "server", "client"), FLAGS):
        details = given(vhostuser_socket=SOCKET, vhostuser_mode=mode, vhostuser_ovs_plug=ovs)
        yield "vhostuser", details, {}, VIRTIO
    yield "tap", {}, {}, ANY_MODEL
    for vlan in (0, 100, "0", "100"):
        yield "hw_veb", {"vlan": vlan}, on_vf(trusted="true"), PASSED_THROUGH
        yield "hw_veb", {"vlan": vlan}, on_vf("macvtap"), VIRTIO
    for mode, vlan in product(("bridge", "vepa", "private", "passthrough"), (None, 7)):
        details = MACVTAP | given(macvtap_mode=mode, vlan=vlan)
        yield "macvtap", details, {"vnic_type": "macvtap"}, VIRTIO
    yield from our_drivers_bindings()


def our_drivers_bindings():
    network = Network("net", network_type="vlan", physical_network="p", segmentation_id=7)
    settings = BindingSettings(
        vhostuser_dir="/run/vhost", sriov_networks=("p",), macvtap_interfaces={"p": "eth1"}
    )
    for datapath, fields, nics in (
        ("system", {}, ANY_MODEL),
        ("netdev", {}, VIRTIO),
        ("system", on_vf(), PASSED_THROUGH),
        ("system", on_vf(capabilities=["switchdev"]), PASSED_THROUGH),
        ("system", {"vnic_type": "macvtap"}, VIRTIO),
    ):
        binder = Binder(Host(settings, datapath=datapath))
        binding = binder.bind(Port(ID, "net", MAC, **fields), network)
        yield binding.vif_type, binding.vif_details, fields, nics


def for_nova(way):
    binding = {
        "binding:vif_type": way.binding.vif_type,
        "binding:vif_details": way.binding.vif_details,
    }
    return {
        "port": msgspec.to_builtins(way.port) | binding,
        "network": msgspec.to_builtins(way.network),
        "model": way.model,
        "queues": way.options.queues,
        "vf_device": "vf0_1",
        "vdpa_node": "/dev/vhost-vdpa-3",
    }


def canonical(xml):
    """libvirt does not mind the order of attributes or of elements."""

    def as_tuple(element):
        return element.tag, sorted(element.attrib.items()), sorted(map(as_tuple, element))

    return as_tuple(ElementTree.fromstring(xml))


def test_the_xml_is_novas_for_every_binding_that_both_support(nic):
    ways = [
        vif(vif_type, details, port=port, mtu=mtu, sysfs=nic, model=model, queues=queues)
        for vif_type, details, port, nics in bindings()
        for (model, queues), mtu in product(nics, (None, 1450))
    ]
    assert NOVA.exists(), "Nova is not installed: run `make test-full`"
    oracle = subprocess.run(
        [NOVA, "-I", Path(__file__).with_name("nova_oracle.py")],
        input=json.dumps([for_nova(way) for way in ways]),
        capture_output=True,
        text=True,
    )
    assert oracle.returncode == 0, oracle.stderr
    differences = [
        f"{for_nova(way)}\n{ours}\n{theirs}"
        for way, theirs in zip(ways, json.loads(oracle.stdout), strict=True)
        if canonical(ours := plug.compose(way).config.text) != canonical(theirs)
    ]
    assert not differences, f"{len(differences)} of {len(ways)}:\n" + "\n".join(differences[:4])
