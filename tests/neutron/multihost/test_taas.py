"""The real tap-as-a-service plugin, with a stock host at either end of a tap."""

import json
import socket
import struct
import time
from contextlib import suppress

import pytest

from lab import PORTWRIGHT, STOCK, TAAS, Cloud, udp
from portwright.testing import wait_until

PATIENCE = 60
IPV4 = b"\x08\x00"
SERVICES, FLOWS = "taas/tap_services", "taas/tap_flows"


@pytest.fixture(scope="module")
def cloud():
    with Cloud(plugins=[TAAS]) as cloud:
        yield cloud


@pytest.fixture(scope="module")
def hosts(cloud):
    theirs, mine = cloud.add_host("stock-tap"), cloud.add_host("our-tap")
    for host in (theirs, mine):
        host.settings["agent"]["extensions"] = "qos,taas"
    theirs.start(STOCK)
    mine.start_portwright()
    cloud.wait_for_agents(theirs)
    yield theirs, mine
    print(mine.agent.log[-8000:])
    assert "Traceback" not in mine.agent.log


@pytest.fixture(scope="module")
def vms(cloud, hosts):
    """Each host has a sender and a collector with port security. All may receive UDP 5000."""
    network, group = cloud.network(), cloud.group(udp(5000))
    booted = {
        f"{whose} {job}": cloud.boot(host, cloud.port(network, host, [group]))
        for whose, host in zip(("stock", "our"), hosts, strict=True)
        for job in ("sender", "collector")
    }
    cloud.api.wait_for_status(vm.id for vm in booted.values())
    for vm in booted.values():
        introduce(vm, [other for other in booted.values() if other is not vm])
    return booted


def introduce(vm, others):
    """Spares the guest ARP, so that each datagram leaves at once."""
    for other in others:
        mac = other.port["mac_address"]
        [route] = json.loads(vm.guest.run("ip", "-json", "route", "get", other.ip).stdout)
        vm.guest.run("ip", "neighbour", "replace", other.ip, "lladdr", mac, "dev", route["dev"])


def neighbour(cloud, host, of):
    """A new guest with another's network and group."""
    network, groups = {"id": of.port["network_id"]}, [{"id": of.port["security_groups"][0]}]
    vm = cloud.boot(host, cloud.port(network, host, groups))
    cloud.api.wait_for_status([vm.id])
    introduce(vm, [of])
    return vm


def create(cloud, command):
    return json.loads(cloud.openstack("tap", *command.split(), "--format", "json"))["id"]


def statuses(cloud, collection):
    return {each["id"]: each["status"] for each in cloud.api.find(collection)}


def wait_for(cloud, collection, id_, status):
    def reached():
        time.sleep(0.3)  # Asking without a pause would starve the server.
        return statuses(cloud, collection).get(id_) == status

    wait_until(reached, f"{collection} {id_} to be {status}", PATIENCE)


def make(cloud, collection, port, **fields):
    """The server loses about half of a stock agent's reports, so those are written in SQL."""
    id_ = cloud.api.create(collection, fields)["id"]
    if port.port["binding:host_id"].startswith("stock"):
        table = collection.removeprefix("taas/")
        cloud.controller.sql(f"update {table} set status = 'ACTIVE' where id = '{id_}'")
    wait_for(cloud, collection, id_, "ACTIVE")
    return id_


def tap(cloud, source, collector):
    service = make(cloud, SERVICES, collector, port_id=collector.id)
    fields = {"tap_service_id": service, "source_port": source.id, "direction": "OUT"}
    return service, make(cloud, FLOWS, source, **fields)


def sniffer(place):
    raw = place.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    raw.settimeout(0.5)
    return raw


def sniffed(raw, sender, target, mark):
    """Sends one datagram, and returns the frames with it that the sniffer has seen so far."""
    with sender.guest.socket(socket.AF_INET, socket.SOCK_DGRAM) as out:
        out.sendto(mark, (target.ip, 5000))
    found = []
    with suppress(TimeoutError):
        for _ in range(1000):
            # An ICMP error that quotes the datagram has no ethertype before it.
            if (frame := raw.recv(2000)).endswith(mark) and frame[-len(mark) - 30 :][:2] == IPV4:
                found.append(frame)
    return found


def assert_copied(sender, target, collector, mark):
    with sniffer(collector.guest) as raw:
        wait_until(lambda: sniffed(raw, sender, target, mark), f"a copy of {mark}", PATIENCE)


def learned_hosts(host):
    rows = host.agent.request("GET", "/v1/flows?function=egress-tap")["flows"]
    return [row for row in rows if row["owner"] == "learned"]


def stored(host):
    rows = host.agent.request("GET", "/v1/flows?function=egress-tap")["flows"]
    return [row for row in rows if row["owner"] != "learned"]


def test_a_stock_host_collects_from_ours_also_after_a_restart(cloud, hosts, vms):
    _, mine = hosts
    ends = vms["our sender"], vms["stock sender"], vms["stock collector"]
    unused = len(stored(mine))
    _, flow = tap(cloud, ends[0], ends[2])
    assert_copied(*ends, b"to all peers")
    wait_until(lambda: learned_hosts(mine), "the stock host's answer", PATIENCE)
    mine.box.settle()
    assert_copied(*ends, b"to one peer")

    mine.restart_portwright()
    mine.wait_for_log("taps are in step", mine.agent.log.rindex("in step with Neutron"))
    assert_copied(*ends, b"after a restart")

    # A deletion that the agent has missed must not leave the tap running.
    mine.daemons.stop(PORTWRIGHT)
    cloud.controller.sql(f"delete from tap_flows where id = '{flow}'")
    mine.start_portwright()
    wait_until(lambda: len(stored(mine)) == unused, "the tap's flows to go", PATIENCE)


def test_our_host_collects_from_a_stock_one_and_from_itself(cloud, hosts, vms):
    theirs, mine = hosts
    collector = vms["our collector"]
    service, _ = tap(cloud, vms["stock sender"], collector)
    ends = vms["stock sender"], vms["our sender"], collector
    assert_copied(*ends, b"to all peers")
    dump = "ovs-ofctl", "dump-flows", "br-tun", "table=30"
    wait_until(lambda: "hard_timeout" in theirs.box.run(*dump).stdout, "our answer", PATIENCE)
    theirs.box.settle()
    assert_copied(*ends, b"to one peer")

    # LP 1814937: a tapped port can be deleted, and its tap flow goes with it.
    vm = neighbour(cloud, mine, vms["our sender"])
    flow = create(cloud, f"flow create --port {vm.id} --tap-service {service} --direction BOTH")
    wait_for(cloud, FLOWS, flow, "ACTIVE")
    assert_copied(vm, vms["our sender"], collector, b"on one host")
    cloud.api.delete("ports", vm.id)
    wait_for(cloud, FLOWS, flow, None)

    fields = {"tap_service_id": service, "source_port": collector.id, "direction": "IN"}
    wait_for(cloud, FLOWS, cloud.api.create(FLOWS, fields)["id"], "ERROR")
    cloud.api.delete(SERVICES, service)
    wait_for(cloud, SERVICES, service, None)


def test_a_tenants_vni_that_equals_a_taps_key_gets_no_copy(cloud, hosts, vms):
    _, mine = hosts
    collector, sender = vms["stock collector"], vms["our collector"]
    service = make(cloud, SERVICES, collector, port_id=collector.id)
    query = f"select taas_id from tap_id_associations where tap_service_id = '{service}'"
    [[key]] = cloud.controller.sql(query)
    provider = {"provider:network_type": "vxlan", "provider:segmentation_id": key}
    network = cloud.api.create("networks", provider)
    tenant = cloud.port(network, mine, [], port_security_enabled=False)
    mine.box.add_wire(tenant["id"])
    cloud.api.wait_for_status([tenant["id"]])

    fields = {"tap_service_id": service, "source_port": sender.id, "direction": "OUT"}
    flow = cloud.api.create(FLOWS, fields)["id"]
    wait_for(cloud, FLOWS, flow, "ERROR")
    assert f"key {key} is also that of network {network['id']}" in mine.agent.cli("status").stdout
    with sniffer(cloud.controller.namespace) as underlay, sniffer(vms["our sender"].guest) as raw:
        assert wait_until(lambda: sniffed(raw, sender, vms["our sender"], b"kept"), "the original")
        assert sniffed(underlay, sender, vms["our sender"], b"kept") == []
    cloud.api.delete("ports", tenant["id"])
    cloud.api.delete("networks", network["id"])


def test_taps_follow_their_ports_to_other_hosts(cloud, hosts, vms):
    _, mine = hosts
    other = cloud.add_host("other-tap")
    other.settings["agent"]["extensions"] = "qos,taas"
    other.start_portwright()
    target = vms["our sender"]
    source, collector = (neighbour(cloud, mine, target) for _ in range(2))
    tap(cloud, source, collector)
    assert_copied(source, target, collector, b"before")

    def moved(vm):
        vm = cloud.boot(other, cloud.api.update("ports", vm.id, {"binding:host_id": other.name}))
        introduce(vm, [target])
        return vm

    source = moved(source)
    assert_copied(source, target, collector, b"from the new host")
    assert_copied(source, target, moved(collector), b"to the new host")


def mirrored(cloud, sender, target):
    """The GRE packets with a datagram's copy: each one's protocol type, and all that follows."""
    with sniffer(cloud.controller.namespace) as raw:
        frames = sniffed(raw, sender, target, b"mirrored")
    return {(frame[36:38].hex(), frame[38:]) for frame in frames if frame[23] == socket.IPPROTO_GRE}


def test_tap_mirrors_send_gre_and_erspan_across_restarts_until_they_are_deleted(cloud, hosts, vms):
    theirs, mine = hosts
    tapped, peer = vms["our sender"], vms["our collector"]
    command = f"mirror create --port {tapped.id} --remote-ip {theirs.tunnel_ip} --mirror-type"
    gre = create(cloud, f"{command} gre --directions OUT=102")
    erspan = create(cloud, f"{command} erspanv1 --directions IN=103")

    def assert_mirrored():
        [(protocol, rest)] = wait_until(lambda: mirrored(cloud, tapped, peer), "GRE", PATIENCE)
        assert (protocol, int.from_bytes(rest[:4])) == ("6558", 102)
        [(protocol, rest)] = wait_until(lambda: mirrored(cloud, peer, tapped), "ERSPAN", PATIENCE)
        _, _, session, index = struct.unpack("!IHHI", rest[:12])
        assert (protocol, session & 0x3FF, index) == ("88be", 103, 0x103)

    assert_mirrored()
    mine.restart_portwright()
    mine.wait_for_log("taps are in step", mine.agent.log.rindex("in step with Neutron"))
    assert_mirrored()

    too_large = create(cloud, f"{command} erspanv1 --directions OUT=1024")
    wait_until(lambda: "is at most 1023" in mine.agent.cli("status").stdout, "a warning")
    assert_mirrored()
    for mirror in (gre, erspan, too_large):
        cloud.api.delete("taas/tap_mirrors", mirror)
    wait_until(lambda: "tm-" not in mine.box.vsctl("list-ports", "br-int"), "the tunnels to go")


def test_an_adoption_keeps_a_stock_hosts_collector(cloud, hosts, vms):
    theirs, _ = hosts
    collector = neighbour(cloud, theirs, vms["stock sender"])
    service, _ = tap(cloud, vms["our sender"], collector)
    fields = {"tap_service_id": service, "source_port": vms["stock sender"].id, "direction": "OUT"}
    make(cloud, FLOWS, vms["stock sender"], **fields)
    preflight = theirs.portwright("preflight")
    assert preflight.returncode == 0, preflight.stdout + preflight.stderr
    assert "patch-int-tap" not in preflight.stdout

    theirs.daemons.stop(STOCK)
    theirs.start_portwright()
    wait_until(lambda: "br-tap" not in theirs.box.vsctl("list-br"), "the stock bridge to go")
    assert_copied(vms["our sender"], vms["our collector"], collector, b"from another host")
    assert_copied(vms["stock sender"], vms["our collector"], collector, b"from its own")
