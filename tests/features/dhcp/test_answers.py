"""What the agent answers, on a real switch, and which requests it leaves alone."""

import time

import pytest

from portwright.testing import Endpoint, Sandbox, frames, wait_until
from tests.features.dhcp import messages as m
from tests.features.dhcp.messages import packed
from tests.support.states import A6, B6, A, B, C, R, group, many_rules, network, port, router, state

V4 = {"cidr": "10.0.0.0/24", "gateway_ip": R.ip, "dns_nameservers": ["10.0.0.53"]}
V6 = {"cidr": "2001:db8::/64", "dns_nameservers": ["2001:db8::53"]}


def subnet(id_, fields, **more):
    return "subnets", {"id": id_, "network_id": "net", **fields, **more}


def options(**values):
    entries = [{"opt_name": name, "opt_value": value} for name, value in values.items()]
    return {"extra_dhcp_opts": entries}


class Host:
    """Ports a and b, and a trusted router on which any other server would listen."""

    def __init__(self, box):
        self.box, self.agent = box, box.start_agent()
        self.a, self.b, self.router = box.add_wires(["a", "b", "router"])

    def serve(self, *objects):
        """Port a's device comes anew, and so with a full allowance of requests."""
        self.agent.apply(state(port("b"), router()), prune=True)
        usual = network(mtu=1400), subnet("v4", V4), subnet("v6", V6), port("a"), port("b")
        answer = self.agent.apply(state(*usual, router(), *objects))
        self.box.settle()
        return answer["warnings"]

    def ask(self, *requests, wire=None):
        """The first frame that comes back. The agent answers in order."""
        wire = wire or self.a
        wire.drain()
        for request in requests:
            wire.send(request)
        return wire.receive(30)

    def ask4(self, *requests):
        return m.reply4(self.ask(*requests))

    def ask6(self, *requests):
        return m.reply6(self.ask(*requests))

    def passes(self, frame):
        return self.router in self.box.delivered(self.a, frame)


@pytest.fixture(scope="module")
def host():
    with Sandbox() as box:
        yield (running := Host(box))
        assert "Traceback" not in running.agent.log


def test_an_offer_has_the_subnets_options_whichever_address_is_listed_first(host):
    addresses = [{"ip_address": A6.ip}, {"ip_address": A.ip}]
    routes = [{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}]
    host.serve(
        network(mtu=1400, dns_domain="example.org."),
        subnet("v4", V4, host_routes=routes),
        port("a", fixed_ips=addresses, dns_name="web"),
    )
    offer = host.ask4(frames.dhcp_discover(A))
    assert (offer.address, offer.to) == (A.ip, A.ip)
    assert offer.options == {
        53: bytes([m.OFFER]),
        54: packed(R.ip),
        51: (86_400).to_bytes(4),
        1: packed("255.255.255.0"),
        3: packed(R.ip),
        6: packed("10.0.0.53"),
        12: b"web",
        15: b"example.org",
        26: (1400).to_bytes(2),
        28: packed("10.0.0.255"),
        121: bytes([16, 10, 9]) + packed("10.0.0.9") + b"\0" + packed(R.ip),
    }
    assert host.ask4(m.request4(A, m.DISCOVER, flags=0x8000)).to == "255.255.255.255"


def test_a_subnet_without_a_gateway_gives_a_lease_with_no_router(host):
    host.serve(subnet("v4", V4, gateway_ip=None))
    offer = host.ask4(frames.dhcp_discover(A))
    assert (offer.address, offer.options[12]) == (A.ip, b"host-10-0-0-1")
    assert not offer.options.keys() & {3, 121}


def test_requests_renewals_and_wrong_addresses(host):
    host.serve()
    ack = host.ask4(m.request4(A, m.REQUEST, {50: packed(A.ip), 54: packed(R.ip), 61: b"\0me"}))
    assert (ack.type, ack.address, ack.options[61]) == (m.ACK, A.ip, b"\0me")
    renewed = host.ask4(m.request4(A, m.REQUEST, bound=True, to=R))
    assert (renewed.type, renewed.address, renewed.to) == (m.ACK, A.ip, A.ip)
    nak = host.ask4(m.request4(A, m.REQUEST, {50: packed(B.ip)}))
    assert (nak.type, nak.address, nak.to) == (m.NAK, "0.0.0.0", "255.255.255.255")
    informed = host.ask4(m.request4(A, m.INFORM, bound=True))
    assert (informed.type, informed.address, 51 in informed.options) == (m.ACK, "0.0.0.0", False)
    host.a.send(m.request4(A, m.DECLINE, {50: packed(A.ip)}))
    wait_until(lambda: "port a declines 10.0.0.1" in host.agent.log, "the log")


def test_what_is_not_ours_or_is_malformed_gets_no_answer(host):
    host.serve()
    whole = m.request4(A, m.REQUEST, {50: packed(A.ip)})
    ignored = [
        m.request4(A, m.REQUEST, {50: packed(A.ip), 54: packed("10.0.0.77")}),
        m.request4(A, m.REQUEST, {50: packed(B.ip)}, mac=B.mac),
        m.request4(A, m.RELEASE, bound=True, to=R),
        frames.udp(A, frames.BROADCAST, 67, 68, payload=whole[42:-3]),
        frames.udp(A, frames.BROADCAST, 67, 68),
    ]
    assert host.ask4(*ignored, frames.dhcp_discover(A)).type == m.OFFER


def test_other_requests_go_on_to_the_network(host):
    host.serve(port("a", port_security_enabled=False))
    assert not host.passes(frames.dhcp_discover(A))
    assert not host.passes(m.request6(A6, m.SOLICIT))
    assert host.passes(frames.dhcp_discover(C))
    assert host.passes(m.request4(A, m.REQUEST, bound=True, to=Endpoint(R.mac, "10.0.0.77")))
    host.serve(subnet("v4", V4, enable_dhcp=False), subnet("v6", V6, enable_dhcp=False))
    assert host.passes(frames.dhcp_discover(A))
    assert host.passes(m.request6(A6, m.SOLICIT))


def test_a_ports_boot_options_arrive_and_ipxe_gets_its_own(host):
    given = {"tag:!ipxe,67": "undionly", "tag:ipxe,67": "boot.ipxe", "tftp-server": "10.0.0.69"}
    host.serve(port("a", **options(**given, router="", mtu="1300")))
    offer = host.ask4(frames.dhcp_discover(A))
    assert (offer.file, offer.options[67], offer.next_server) == (*[b"undionly"] * 2, "10.0.0.69")
    assert (3 in offer.options, offer.options[26]) == (False, (1300).to_bytes(2))
    assert host.ask4(m.request4(A, m.DISCOVER, {77: b"iPXE"})).file == b"boot.ipxe"


def test_many_routes_go_only_to_a_client_that_asks_for_them(host):
    routes = [{"destination": f"10.1.{n}.0/24", "nexthop": R.ip} for n in range(100)]
    host.serve(subnet("v4", V4, host_routes=routes))
    assert host.ask4(frames.dhcp_discover(A)).size <= 576
    assert len(host.ask4(m.request4(A, m.DISCOVER, {55: bytes([121])})).options[121]) == 805


def test_stateful_dhcpv6(host):
    host.serve()
    advertise = host.ask6(m.request6(A6, m.SOLICIT, m.association()))
    assert (advertise.type, advertise.lifetimes) == (m.ADVERTISE, {A6.ip: 86_400})
    assert (advertise.options[1], advertise.options[23]) == (m.DUID, packed("2001:db8::53"))
    server = 2, advertise.options[2]
    to_another = m.request6(A6, m.REQUEST6, (2, b"another"))
    reply = host.ask6(to_another, m.request6(A6, m.REQUEST6, server, m.association(A6.ip)))
    assert (reply.type, reply.options[2], reply.lifetimes) == (m.REPLY, server[1], {A6.ip: 86_400})
    for stale in ((m.RENEW, server), (m.REBIND,)):
        renewed = host.ask6(m.request6(A6, *stale, m.association(B6.ip)))
        assert renewed.lifetimes == {A6.ip: 86_400, B6.ip: 0}
    for address, status in ((A6.ip, 0), (B6.ip, 4)):
        confirmed = host.ask6(m.request6(A6, m.CONFIRM, m.association(address)))
        assert confirmed.options[13] == status.to_bytes(2)
    assert host.ask6(m.request6(A6, m.RELEASE6, server)).options[13] == bytes(2)
    assert host.ask6(m.request6(A6, m.SOLICIT, (14, b""), m.association())).type == m.REPLY


def test_stateless_dhcpv6_gives_options_and_no_address(host):
    host.serve(subnet("v6", V6, ipv6_address_mode="dhcpv6-stateless"))
    asked = m.request6(A6, m.SOLICIT, m.association()), m.request6(A6, m.INFORMATION_REQUEST)
    reply = host.ask6(*asked)
    assert (reply.type, reply.lifetimes) == (m.REPLY, {})
    assert reply.options[23] == packed("2001:db8::53")
    assert host.passes(asked[0])


def test_a_change_to_the_subnet_is_advertised_at_once(host):
    host.serve()
    host.a.drain()
    slaac = subnet("v6", V6, ipv6_ra_mode="slaac", gateway_ip="2001:db8::99")
    host.agent.apply({"subnets": [slaac[1]]})
    unsolicited = host.a.receive(30)
    assert (unsolicited[54], unsolicited[60:62]) == (134, bytes(2))
    assert host.ask(m.solicitation(A6)) == unsolicited
    warnings = " ".join(host.agent.port("a")["warnings"])
    assert "no default route" in warnings
    assert "will use 2001:db8::f816:3eff:fe00:1" in warnings
    assert host.passes(m.solicitation(A6))

    host.a.drain()
    host.agent.apply(state(port("c", number=0x99, **{"binding:host_id": "elsewhere"})))
    routed = wait_until(lambda: (f := host.a.receive(1)) and any(f[60:62]) and f, "a router")
    assert routed[22:38] == packed("fe80::f816:3eff:fe00:99")


def test_a_flood_costs_only_its_sender(host):
    host.serve()
    host.a.drain()
    start = time.monotonic()
    for number in range(2_000):
        host.a.send(frames.dhcp_discover(A, number))
    host.box.delivered(host.a, frames.dhcp_discover(A))
    assert m.reply4(host.ask(frames.dhcp_discover(B), wire=host.b)).address == B.ip
    assert len(host.a.drain()) <= 40 + 5 * (time.monotonic() - start)


def test_a_port_is_answered_in_the_provider_phase_and_after_a_restart_of_the_switch(sandbox):
    agent, wire = sandbox.start_agent("--deferred-rate", 1), sandbox.add_wire("a")
    big = group("big", *many_rules(1_000))
    agent.apply(state(subnet("v4", V4), big, port("a", "big")), wait=False)

    def offered():
        wire.send(frames.dhcp_discover(A))
        return wire.receive(0.5)

    assert m.reply4(wait_until(offered, "an offer")).address == A.ip
    assert agent.port("a")["phase"] == "provider"
    sandbox.restart_vswitchd()
    wire.drain()
    assert m.reply4(wait_until(offered, "an offer")).address == A.ip


def test_only_the_listed_owners_are_served(sandbox):
    agent = sandbox.start_agent(config='[extension.dhcp]\ndevice_owners = ["trunk:subport"]')
    a, b, server = sandbox.add_wires(["a", "b", "router"])
    ports = port("a", device_owner="trunk:subport"), port("b"), router()
    agent.apply(state(subnet("v4", V4), *ports))
    assert server in sandbox.delivered(b, frames.dhcp_discover(B))
    a.drain()
    a.send(frames.dhcp_discover(A))
    assert m.reply4(a.receive(30)).address == A.ip
