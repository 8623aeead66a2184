"""What the steps make, and what they refuse to touch."""

import asyncio
import shutil
import socket

import pytest

from portwright import plug

from .ports import ID, MAC, MACVTAP, TAP, links, on_vf, plug_in, snapshot, unplug, vif


@pytest.fixture(autouse=True)
def bridge(sandbox):
    sandbox.add_bridge()


def column(sandbox, name, which):
    return sandbox.vsctl("get", "Interface", name, which).strip('"')


def test_a_tap_is_up_owned_and_on_the_switch(sandbox, inside):
    inside(plug_in, vif(vnic_edge="qemu", queues=4))
    link = links(sandbox)[TAP]
    assert (link["mtu"], link["ifalias"], "UP" in link["flags"]) == (1450, f"portwright:{ID}", True)
    assert link["linkinfo"]["info_data"]["multi_queue"]
    assert link["linkinfo"]["info_data"]["user"] == "root"
    assert column(sandbox, TAP, "external_ids:iface-id") == ID
    assert column(sandbox, TAP, "external_ids:attached-mac") == MAC


def test_the_hosts_own_stack_does_not_hear_a_guest(sandbox, inside):
    sandbox.run("ip", "address", "add", "192.0.2.1/32", "dev", "lo")
    sandbox.run(
        "sh", "-c", "cd /proc/sys/net/ipv4/conf; echo 0 | tee all/rp_filter default/rp_filter"
    )
    guest = sandbox.add_guest(None, MAC, plug=False)
    guest.run("ip", "link", "delete", "eth0")
    inside(plug_in, vif(vnic_edge="netns", namespace=guest.namespace))
    guest.add_addresses(["192.0.2.11/24"])
    host_mac = links(sandbox)[TAP]["address"]
    guest.run("ip", "neighbour", "add", "192.0.2.1", "lladdr", host_mac, "dev", "eth0")
    with (
        sandbox.socket(socket.AF_INET, socket.SOCK_DGRAM) as host,
        guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        host.bind(("192.0.2.1", 9))
        host.settimeout(30)
        sender.sendto(b"as plugged", ("192.0.2.1", 9))
        sandbox.run("sh", "-c", f"echo 0 >/proc/sys/net/ipv4/conf/{TAP}/rp_filter")
        sender.sendto(b"without the check", ("192.0.2.1", 9))
        assert host.recv(100) == b"without the check"


def test_ofports_are_high_and_not_reused_even_after_a_restart(sandbox, inside):
    way, seen = vif(vnic_edge="qemu"), []
    for _ in range(2):
        inside(plug_in, way)
        seen.append(int(column(sandbox, TAP, "ofport")))
        inside(unplug, way)
        sandbox.restart_vswitchd()
    assert seen == [32768, 32769]


def test_the_rotation_wraps_and_skips_numbers_in_use(sandbox, inside):
    inside(plug_in, vif(port={"id": "a"}, vnic_edge="qemu"))
    sandbox.vsctl("set", "Bridge", "br-int", "external_ids:portwright-last-ofport=65279")
    inside(plug_in, vif(port={"id": "b"}, vnic_edge="qemu"))
    assert [column(sandbox, name, "ofport") for name in ("tapa", "tapb")] == ["32768", "32769"]


def plug_at_once(ways):
    async def everyone():
        await asyncio.gather(*(plug.plug(plug.compose(w).steps, plug.Machine()) for w in ways))

    asyncio.run(everyone())


def test_ports_that_are_plugged_at_once_get_numbers_of_their_own(sandbox, inside):
    inside(plug_at_once, [vif(port={"id": str(n)}, vnic_edge="qemu") for n in range(8)])
    requests = {column(sandbox, f"tap{n}", "ofport_request") for n in range(8)}
    assert requests == {str(32768 + n) for n in range(8)}


def test_a_new_mtu_is_set_on_the_same_device(sandbox, inside):
    inside(plug_in, vif(vnic_edge="qemu"))
    index = links(sandbox)[TAP]["ifindex"]
    assert inside(plug_in, vif(vnic_edge="qemu", mtu=1400)) == [f"set the MTU of {TAP} to 1400"]
    assert (links(sandbox)[TAP]["ifindex"], links(sandbox)[TAP]["mtu"]) == (index, 1400)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("ip", "tuntap", "add", "mode", "tap", "name", TAP), "was not made for this port"),
        (("ovs-vsctl", "add-port", "br-int", TAP), "belongs to no port"),
        (
            f"ovs-vsctl add-port br-int {TAP} -- set Int {TAP} external_ids:iface-id=b".split(),
            "belongs to port 'b'",
        ),
        (
            f"ovs-vsctl add-port br-int v -- set Interface v external_ids:iface-id={ID}".split(),
            "already on the switch, as v",
        ),
    ],
)
def test_what_is_somebody_elses_is_neither_taken_nor_removed(sandbox, inside, command, cause):
    sandbox.run(*command)
    before = snapshot(sandbox)
    with pytest.raises(plug.PlugError, match=cause):
        inside(plug_in, vif(vnic_edge="qemu"))
    assert inside(unplug, vif(vnic_edge="qemu")) == []
    assert snapshot(sandbox) == before


def test_a_namespaces_own_interface_is_not_replaced(sandbox, inside):
    guest = sandbox.add_guest(None, "fa:16:3e:00:00:99", plug=False)
    before = snapshot(sandbox, guest)
    with pytest.raises(plug.PlugError, match="already has a device of that name"):
        inside(plug_in, vif(vnic_edge="netns", namespace=guest.namespace))
    assert snapshot(sandbox, guest) == before
    inside(plug_in, vif(vnic_edge="netns", namespace=guest.namespace, interface="eth1"))
    assert (links(guest)["eth1"]["address"], links(guest)["eth1"]["mtu"]) == (MAC, 1450)


@pytest.mark.parametrize("port_id", ["a/b c", "%d", "..", "é" * 200, '"<a>&,'])
def test_any_id_can_be_plugged(sandbox, inside, port_id):
    way, before = vif(port={"id": port_id}, vnic_edge="qemu"), snapshot(sandbox)
    inside(plug_in, way)
    assert way.device("tap") in links(sandbox)
    inside(unplug, way)
    assert snapshot(sandbox) == before


def test_a_macvtap_has_the_guests_address_and_the_node_that_qemu_is_told(sandbox, inside):
    sandbox.run("ip", "link", "add", "name", "uplink", "type", "veth")
    way = vif("macvtap", MACVTAP | {"macvtap_mode": "passthrough"}, vnic_edge="qemu")
    inside(plug_in, way)
    link = links(sandbox)[TAP]
    assert (link["link"], link["linkinfo"]["info_data"]["mode"]) == ("uplink", "passthru")
    assert link["address"] == MAC
    assert list(plug.compose(way).config.files.values()) == [f"/dev/tap{link['ifindex']}"]


def by_journal(directory, way=None, port_id=None):
    journal, machine = plug.Journal(directory), plug.Machine(sysfs=way and way.sysfs)
    if way is None:
        return asyncio.run(journal.unplug(port_id, machine))
    return asyncio.run(journal.plug(plug.compose(way), machine))


def test_a_port_is_not_plugged_in_two_ways(inside, tmp_path):
    inside(by_journal, tmp_path, vif(vnic_edge="qemu"))
    assert inside(by_journal, tmp_path, vif(vnic_edge="qemu", model="e1000")) == []
    for other in (vif(), vif(vnic_edge="qemu", queues=2), vif("tap", vnic_edge="qemu")):
        with pytest.raises(plug.PlugError, match="unplug it first"):
            inside(by_journal, tmp_path, other)
    assert inside(by_journal, tmp_path, port_id=ID)
    assert inside(by_journal, tmp_path, port_id=ID) is None
    assert inside(by_journal, tmp_path, vif())


def test_ids_that_start_alike_do_not_share_a_device(sandbox, inside, tmp_path):
    inside(by_journal, tmp_path, vif(port={"id": "frontend-web-1"}))
    second = {"port": {"id": "frontend-web-2"}}
    with pytest.raises(plug.PlugError, match=r"held by port 'frontend-web-1'.*device_suffix"):
        inside(by_journal, tmp_path, vif(**second))
    inside(by_journal, tmp_path, vif("ovs", {"device_suffix": "web-2"}, **second))
    assert sandbox.vsctl("list-ports", "br-int").split() == ["tapfrontend-we", "tapweb-2"]


def test_a_function_is_one_ports_and_is_unplugged_even_once_it_is_gone(
    sandbox, inside, nic, tmp_path
):
    sandbox.run("ip", "link", "add", "name", "rep0_1", "type", "veth")
    inside(by_journal, tmp_path, vif(port=on_vf("vdpa"), sysfs=nic))
    assert column(sandbox, "rep0_1", "external_ids:iface-id") == ID
    assert links(sandbox)["rep0_1"]["mtu"] == 1450
    with pytest.raises(plug.PlugError, match=f"is held by port '{ID}'"):
        inside(by_journal, tmp_path, vif(port=on_vf() | {"id": "b"}, sysfs=nic))
    shutil.rmtree(nic.root)
    sandbox.run("ip", "link", "delete", "rep0_1")
    assert inside(by_journal, tmp_path, port_id=ID)
    assert sandbox.vsctl("list-ports", "br-int") == ""
