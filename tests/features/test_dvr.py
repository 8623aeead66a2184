"""Distributed routers' frames on the wire. A wire stands for the router's namespace."""

import pytest

from portwright.testing import Endpoint, frames, wait_until
from tests.support.faults import verdict
from tests.support.underlay import add_physical

HERE, PEER = "fa:16:3f:00:00:01", "fa:16:3f:00:00:02"
ROUTER = Endpoint("fa:16:3e:00:00:01", "10.0.0.1")
SECOND = Endpoint("fa:16:3e:00:00:02", "10.0.0.2")
GUEST = Endpoint("fa:16:3e:00:00:0a", "10.0.0.10")
FAR = Endpoint("fa:16:3e:00:00:f0", "10.0.0.200")
ELSEWHERE = "10.9.0.9"
SNAT_OWNER = "network:router_centralized_snat"
CONFIG = 'host = "here"\nextensions = ["dvr"]\n[uplinks]\nbridge_mappings = {wire = "br-ex"}\n'
HOSTS = [{"id": "here", "mac_address": HERE}, {"id": "peer", "mac_address": PEER}]


def port(id_, endpoint, *more_ips, **fields):
    return {
        "id": id_,
        "network_id": "net",
        "mac_address": endpoint.mac,
        "fixed_ips": [{"ip_address": ip} for ip in (endpoint.ip, *more_ips)],
        "binding:host_id": "here",
    } | fields


def interface(id_, endpoint, *more_ips):
    return port(id_, endpoint, *more_ips, device_owner="network:router_interface_distributed")


class Host:
    """A guest that lets only TCP 22 in, and two routers, on a flat network."""

    def __init__(self, box, hosts=HOSTS):
        self.wire = add_physical(box)
        self.agent = box.start_agent(config=CONFIG)
        self.guest, self.router, self.second = box.add_wires(["guest", "router", "second"])
        ssh = {"direction": "ingress", "protocol": 6, "port_range_min": 22, "port_range_max": 22}
        flat = {"provider:network_type": "flat", "provider:physical_network": "wire"}
        subnet = {"network_id": "net", "cidr": "10.0.0.0/24", "gateway_ip": ROUTER.ip}
        state = {
            "networks": [{"id": "net", **flat}],
            "subnets": [{"id": "sub", "enable_dhcp": False, **subnet}],
            "security_groups": [{"id": "ssh", "security_group_rules": [ssh]}],
            "ports": [
                port("guest", GUEST, security_groups=["ssh"]),
                interface("router", ROUTER, "2001:db8::1"),
                interface("second", SECOND),
            ],
            "dvr_hosts": hosts,
        }
        self.agent.apply(state)
        for id_ in ("guest", "router", "second"):
            self.agent.wait_for(id_, "complete")
        wait_until(lambda: all(self.agent.status()["switch"]["physical"].values()), "br-ex")
        self.agent.wait()
        box.settle()


@pytest.fixture
def host(sandbox):
    return Host(sandbox)


def sent_by(mac, frame):
    return frame[:6] + bytes.fromhex(mac.replace(":", "")) + frame[12:]


def routed(mac, target, port=22):
    return frames.tcp(Endpoint(mac, ELSEWHERE), target, port)


def test_a_routers_frames_leave_with_the_hosts_mac_and_stay_with_its_own(sandbox, host):
    """LP 1876092."""
    question = frames.arp(ROUTER, FAR)

    assert sandbox.exchange(host.router, routed(ROUTER.mac, FAR))[host.wire] == [routed(HERE, FAR)]
    to_guest = routed(ROUTER.mac, GUEST)
    assert sandbox.exchange(host.router, to_guest) == {host.guest: [to_guest]}
    flooded = sandbox.exchange(host.router, question)
    assert (flooded[host.guest], flooded[host.wire]) == ([question], [sent_by(HERE, question)])
    assert verdict(host.agent)["verdict"] == "equal"


def test_a_frame_that_a_peer_has_routed_comes_from_the_gateway_through_the_firewall(sandbox, host):
    """LP 1892405, LP 1721084."""
    arriving = routed(PEER, GUEST)

    assert sandbox.exchange(host.wire, arriving) == {host.guest: [routed(ROUTER.mac, GUEST)]}
    assert not sandbox.delivered(host.wire, routed(PEER, GUEST, 23))
    host.router.unplug()
    host.agent.wait_for("router", "waiting")
    sandbox.settle()
    assert sandbox.exchange(host.wire, arriving) == {host.guest: [routed(SECOND.mac, GUEST)]}
    assert not sandbox.delivered(host.wire, routed(PEER, GUEST, 23))


def test_a_tapped_guest_is_routed_and_filtered_as_before(sandbox, host):
    """LP 1563967."""
    collector = sandbox.add_wire("collector")
    host.agent.apply(
        {
            "ports": [port("collector", Endpoint("fa:16:3e:00:00:0b", "10.0.0.11"))],
            "tap_services": [{"id": "ids", "port_id": "collector"}],
            "tap_flows": [{"id": "watch", "tap_service_id": "ids", "source_port": "guest"}],
        }
    )
    host.agent.wait_for("collector", "complete")
    sandbox.settle()

    delivered = [routed(ROUTER.mac, GUEST)]
    arrived = sandbox.exchange(host.wire, routed(PEER, GUEST))
    assert arrived == {host.guest: delivered, collector: delivered}
    assert not sandbox.delivered(host.wire, routed(PEER, GUEST, 23))
    question = frames.arp(GUEST, ROUTER)
    assert sandbox.exchange(host.guest, question) == {
        host.router: [question],
        collector: [question],
    }


def test_a_routed_frame_reaches_a_pairs_mac_and_a_guest_that_was_replugged(sandbox, host):
    """LP 2093248, LP 1869887, LP 1562467, LP 1938685."""
    virtual = Endpoint("00:00:5e:00:01:07", "10.0.0.77")
    unbound = GUEST._replace(ip="10.0.0.78")
    pairs = [{"ip_address": virtual.ip, "mac_address": virtual.mac}, {"ip_address": unbound.ip}]
    guest = port("guest", GUEST, security_groups=["ssh"], allowed_address_pairs=pairs)
    host.agent.apply({"ports": [guest]})
    host.guest.unplug()
    host.agent.wait_for("guest", "waiting")
    # An interface whose device does not exist has the port number -1.
    absent = "set", "Interface", "absent", "external_ids:iface-id=guest"
    sandbox.vsctl("add-port", sandbox.bridge, "absent", "--", *absent)
    wait_until(lambda: "absent" in str(host.agent.port("guest")["warnings"]), "the warning")
    replugged = sandbox.add_wire("guest")
    host.agent.wait_for("guest", "complete")
    sandbox.settle()

    for target in (GUEST, virtual, unbound):
        received = sandbox.exchange(host.wire, routed(PEER, target), [replugged])
        assert received == {replugged: [routed(ROUTER.mac, target)]}


def test_a_peers_floods_and_its_frames_for_a_router_are_dropped_while_it_routes(sandbox, host):
    probes = [sent_by(PEER, frames.arp(ROUTER, GUEST)), routed(PEER, SECOND)]

    assert not sandbox.delivered(host.wire, probes)
    host.agent.delete("dvr_hosts", "peer")
    sandbox.settle()
    assert all(sandbox.delivered(host.wire, probe) for probe in probes)


def test_only_this_hosts_router_is_asked_for_its_addresses(sandbox, host):
    """LP 1831575."""
    asker = Endpoint(GUEST.mac, "fe80::f816:3eff:fe00:a")

    assert sandbox.delivered(host.guest, frames.arp(GUEST, ROUTER)) == {host.router}
    assert sandbox.delivered(host.guest, frames.arp(GUEST, SECOND)) == {host.second}
    for wanted in ("2001:db8::1", "fe80::f816:3eff:fe00:1"):
        question = frames.neighbour_solicitation(asker, wanted)
        assert sandbox.delivered(host.guest, question) == {host.router}
    assert host.wire in sandbox.delivered(host.guest, frames.arp(GUEST, FAR))


def test_a_subnet_without_a_gateway_is_routed_all_the_same(sandbox, host):
    """LP 1728665."""
    subnet = {"id": "sub", "network_id": "net", "cidr": "10.0.0.0/24", "gateway_ip": None}
    host.agent.apply({"subnets": [subnet | {"enable_dhcp": False}]})
    host.agent.delete("ports", "router")
    sandbox.settle()

    assert sandbox.delivered(host.guest, frames.arp(GUEST, SECOND)) == {host.second}
    arrived = sandbox.exchange(host.wire, routed(PEER, GUEST))
    assert arrived == {host.guest: [routed(SECOND.mac, GUEST)]}


def test_two_routers_of_one_network_hand_a_packet_over_on_this_host(sandbox, host):
    """LP 1751396."""
    handed = routed(ROUTER.mac, SECOND._replace(ip="10.8.0.8"))

    assert sandbox.exchange(host.router, handed) == {host.second: [handed]}
    assert sandbox.exchange(host.second, routed(SECOND.mac, FAR))[host.wire] == [routed(HERE, FAR)]


def test_an_snat_port_that_is_plugged_first_is_not_taken_for_the_gateway(sandbox, host):
    """LP 1783470."""
    address = Endpoint("fa:16:3e:00:00:05", "10.0.0.5")
    host.router.unplug()
    host.agent.wait_for("router", "waiting")
    host.agent.apply({"ports": [port("sg", address, device_owner=SNAT_OWNER)]})
    snat = sandbox.add_wire("sg")
    host.agent.wait_for("sg", "complete")
    host.router.plug()
    host.agent.wait_for("router", "complete")
    sandbox.settle()

    for wire, target in ((host.guest, GUEST), (snat, address)):
        received = sandbox.exchange(host.wire, routed(PEER, target), [wire])
        assert received == {wire: [routed(ROUTER.mac, target)]}


def test_an_invalid_interface_or_subnet_harms_only_itself_and_shows_in_the_status(sandbox, host):
    invalid = {
        "ports": [interface("second", SECOND._replace(ip="nonsense"))],
        "subnets": [{"id": "odd", "network_id": "net", "cidr": "nonsense"}],
        # Two hosts with one MAC must not clash.
        "dvr_hosts": [{"id": "twin", "mac_address": PEER}],
    }
    host.agent.request("POST", "/v1/apply?wait=1&salvage=1", invalid)
    sandbox.settle()

    assert "nonsense" in host.agent.wait_for("second", "error")["error"]
    assert "into subnet odd" in str(host.agent.wait_for("router", "complete")["warnings"])
    assert not sandbox.delivered(host.second, routed(SECOND.mac, FAR))
    arrived = sandbox.exchange(host.wire, routed(PEER, GUEST))
    assert arrived == {host.guest: [routed(ROUTER.mac, GUEST)]}


def test_explain_agrees_with_the_switch_on_routed_packets(host):
    def explained(port_id, direction, number):
        question = {"port": port_id, "direction": direction, "protocol": "tcp", "trace": True}
        more = {"remote": ELSEWHERE, "dst_port": number}
        answer = host.agent.request("POST", "/v1/explain", question | more)
        return answer["verdict"], answer["trace"]["verdict"]

    assert explained("guest", "ingress", 22) == explained("router", "egress", 23) == ("allow",) * 2
    assert explained("guest", "ingress", 23) == ("deny", "deny")


def test_an_answer_to_the_hosts_mac_reaches_the_router_that_asked(sandbox, host):
    """LP 1913646, LP 1859638."""
    for wire, router in ((host.router, ROUTER), (host.second, SECOND)):
        for answer in (frames.arp(FAR, router, reply=True), frames.udp(FAR, router, 9)):
            to_host = bytes.fromhex(HERE.replace(":", "")) + answer[6:]
            assert sandbox.exchange(host.wire, to_host) == {wire: [answer]}


def test_a_router_is_silent_until_the_hosts_mac_is_known(sandbox):
    host, frame = Host(sandbox, hosts=[]), routed(ROUTER.mac, FAR)

    assert "until this host's DVR MAC is known" in host.agent.port("router")["warnings"][0]
    assert not sandbox.delivered(host.router, frame)
    host.agent.apply({"dvr_hosts": HOSTS})
    sandbox.settle()
    assert sandbox.exchange(host.router, frame)[host.wire] == [routed(HERE, FAR)]


def test_no_frame_leaves_with_the_routers_mac_across_restarts(sandbox, host):
    """LP 2028795, LP 1775146, LP 1864822."""
    frame, seen = routed(ROUTER.mac, FAR), set()

    def leaves():
        received = sandbox.exchange(host.router, frame, [host.wire]).get(host.wire, [])
        seen.update(each for each in received if each[12:] == frame[12:])
        return received

    host.agent.kill()
    assert leaves()
    host.agent.start()
    assert leaves()
    sandbox.restart_vswitchd()
    wait_until(leaves, "the router's frames to leave again")
    assert seen == {routed(HERE, FAR)}
