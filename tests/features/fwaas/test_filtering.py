"""Firewall groups from state files, with real packets."""

import errno
import re
import socket

import pytest

from portwright.testing import AgentError, Sandbox, frames, wait_until
from portwright.testing.frames import echo, fragments, icmp_error, multicast, tcp, udp
from tests.features.fwaas.states import ANYTHING, firewall, many, rule
from tests.functions.test_fragments import LARGE, arrives
from tests.support.host import Host
from tests.support.states import A6, B6, R6, A, B, C, R, allow, group, open_group, port, state

KINDS = {
    "stateful": (open_group(), port("a", "open")),
    "stateless": (open_group("loose", stateful=False), port("a", "loose")),
    "no port security": (port("a", port_security_enabled=False),),
}
OTHERS = open_group(), port("b", "open"), port("c", "open")
each_kind = pytest.mark.parametrize("a", KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def host():
    with Sandbox() as box:
        yield Host(box, ports=("a", "b", "c", "router"))


def load(host, *objects, a=KINDS["stateful"], **options):
    host.load(*OTHERS, *a, *objects, **options)


@each_kind
def test_the_first_rule_that_matches_decides(host, a):
    rules = [
        rule("allow", "udp", 53, source_ip_address=C.ip),
        rule("deny", "udp", "50:55"),
        rule("reject", "tcp", 23),
        rule("deny", "tcp", 22, enabled=False),
        rule("deny", "tcp", source_port="1:1023"),
        rule("allow", destination_ip_address="10.0.0.0/24"),
        rule("allow", "icmp", ip_version=6),
    ]
    load(host, *firewall("a", ingress=rules), a=a)
    passing = [udp(B, A, 56), tcp(B, A, 22), tcp(B, A, 80, 1024), echo(B, A), echo(B6, A6)]
    dropped = [udp(B, A, 53), tcp(B, A, 23), tcp(B, A, 80, 1023), udp(B6, A6, 56)]
    assert host.send_each(("b", frame) for frame in passing) == [{"a"}] * len(passing)
    assert host.send_each(("b", frame) for frame in dropped) == [set()] * len(dropped)
    assert host.passes("c", udp(C, A, 53))
    assert host.passes("b", udp(B, C, 53))


@each_kind
@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_replies_and_errors_pass_for_as_long_as_a_rule_allows_the_connection(host, a, direction):
    (client, here), (server, there) = [("a", A), ("b", B)][:: 1 if direction == "egress" else -1]
    allowed = firewall("a", **{direction: [rule("allow", "udp", 53)]})
    load(host, *allowed, a=a)
    question, answer = udp(here, there, 53, 4000), udp(there, here, 4000, 53)
    assert not host.passes(server, answer)
    assert host.passes(client, question)
    assert host.passes(server, answer)
    assert host.passes(server, icmp_error(there, here, question))
    assert not host.passes(server, udp(there, here, 4001, 53))

    host.change(*firewall("a", **{direction: [rule("allow", "udp", 54)]}))
    assert not host.passes(server, answer)
    assert not host.passes(server, icmp_error(there, here, question))
    assert not host.passes(client, question)
    host.change(*allowed)
    assert host.passes(server, answer)


def test_a_packet_must_pass_the_security_groups_and_both_firewall_groups(host):
    secured = group("some", allow("ingress", "udp", 1, 2), allow("ingress", "udp", 4))
    receiver = firewall("a", ingress=[rule("deny", "udp", 2), *ANYTHING])
    sender = firewall("b", egress=[rule("deny", "udp", 4), *ANYTHING], id="other")
    load(host, *receiver, *sender, a=(secured, port("a", "some")))
    assert [host.passes("b", udp(B, A, n)) for n in (1, 2, 3, 4)] == [True, False, False, False]


@pytest.mark.parametrize("strict", ["firewall group", "security group"])
def test_a_packet_that_one_filter_drops_opens_no_connection_in_the_other(host, strict):
    # One filter allows only what comes in, and the other only what goes out.
    way = "ingress" if strict == "firewall group" else "egress"
    rules = {"egress" if way == "ingress" else "ingress": ANYTHING}
    load(host, *firewall("a", **rules), a=(group("one-way", allow(way)), port("a", "one-way")))
    for _ in range(2):
        assert not host.passes("b", udp(B, A, 500, 500))
        assert not host.passes("a", udp(A, B, 500, 500))
    # Nor does what was dropped stand in the way of a connection in the other direction.
    host.change(
        *firewall("a", **rules | {"egress": ANYTHING}),
        group("one-way", allow(way), allow("egress")),
    )
    assert host.passes("a", udp(A, B, 500, 500))
    assert host.passes("b", udp(B, A, 500, 500))


def test_a_connection_outlasts_its_port_joining_a_group_that_allows_it(host):
    load(host)
    assert host.passes("a", udp(A, B, 53, 4000)) and host.passes("a", udp(A, B, 54, 4000))
    host.change(*firewall("a", egress=[rule("allow", "udp", 53)]))
    assert host.passes("b", udp(B, A, 4000, 53))
    assert not host.passes("b", udp(B, A, 4000, 54))


def test_a_forged_first_packet_makes_no_reply_of_the_next(host):
    rules = {"ingress": ANYTHING, "egress": [rule("allow", "udp", 53)]}
    load(host, *firewall("a", **rules), a=KINDS["no port security"])
    assert host.passes("a", udp(A._replace(ip=R.ip), R._replace(ip=A.ip), 53, 25))
    assert not host.passes("a", udp(A, R, 25, 53))


@each_kind
def test_implicit_traffic_needs_no_rule(host, a):
    load(host, *firewall("a", ingress=[]), a=a)
    for frame in (
        frames.arp(R, A),
        frames.dhcp_offer(R, A),
        frames.neighbour_solicitation(B6, A6.ip),
    ):
        assert "a" in host.send("router", frame)
    for frame in (frames.arp(A, R, reply=True), frames.dhcp_discover(A)):
        assert "router" in host.send("a", frame)
    assert not host.passes("a", echo(A, R))
    assert not host.passes("router", echo(R, A))


def test_tags_hide_nothing(host):
    rules = [rule("allow", "udp", 53)]
    load(host, *firewall("a", egress=rules), a=KINDS["no port security"])
    assert host.passes("a", frames.vlan(udp(A, R, 53), 7))
    assert not host.passes("a", frames.vlan(udp(A, R, 54), 7))
    assert not host.passes("a", frames.vlan(frames.vlan(udp(A, R, 54), 0), 7))


@pytest.mark.parametrize("ethertype", [0x8847, 0x8848])
def test_an_mpls_label_hides_nothing(host, ethertype):
    """A host with a service chain would unwrap the packet, and give it to an appliance."""
    load(host, *firewall("a", egress=[rule("allow", "udp", 53)]), a=KINDS["no port security"])
    labelled = (511 << 12 | 0x1FF).to_bytes(4) + udp(A, R, 54)[14:]
    assert not host.passes("a", frames.ethernet(A, R, ethertype, labelled))
    assert host.passes("a", frames.ethernet(A, R, 0x88B5, labelled))


@each_kind
@pytest.mark.parametrize(("vm", "peer"), [(A, R), (A6, R6)], ids=["IPv4", "IPv6"])
def test_a_datagram_in_fragments_gets_the_verdict_of_the_whole(host, a, vm, peer):
    rules = [rule("allow", "udp", 53, ip_version=version) for version in (4, 6)]
    load(host, *firewall("a", ingress=rules), a=a)
    assert not arrives(host, "router", udp(peer, vm, 54, 4000, payload=LARGE))
    assert not arrives(host, "a", udp(vm, peer, 4000, 53, payload=LARGE))
    assert arrives(host, "router", udp(peer, vm, 53, 4000, payload=LARGE))
    assert arrives(host, "a", udp(vm, peer, 4000, 53, payload=LARGE))


@each_kind
def test_a_first_datagram_in_fragments_meets_the_receivers_group_after_the_senders(host, a):
    """The receiver judges a frame with a multicast MAC without conntrack."""
    receiver = firewall("b", ingress=[rule("allow", "udp", 53)], id="other")
    load(host, *firewall("a", egress=ANYTHING), *receiver, a=a)
    for number, whole in ((53, True), (54, False)):
        datagram = udp(A, B._replace(mac="01:00:5e:00:00:01"), number, payload=LARGE)
        pieces = fragments(datagram, 1280, 5000 + number)
        received = host.box.exchange(host.wires["a"], pieces).get(host.wires["b"], [])
        assert (len(received) == len(pieces)) == whole


def test_a_first_fragment_too_short_to_show_its_port_does_not_slip_past_a_deny(host):
    rules = [rule("deny", "tcp", "0:25"), *ANYTHING]
    load(host, *firewall("a", ingress=rules), a=KINDS["no port security"])
    everyone = multicast("239.1.1.1")
    for port_, size, whole in ((25, 8, False), (26, 24, True)):
        pieces = fragments(tcp(R, everyone, port_, payload=b"more data"), size, port_)
        received = host.box.exchange(host.wires["router"], pieces).get(host.wires["a"], [])
        assert (len(received) == len(pieces)) == whole


def test_a_flood_is_judged_for_each_receiver_however_long_the_policy(host):
    load(host, *firewall("a", "c", ingress=many(1000)))
    everyone = multicast("239.1.1.1")
    assert host.send("b", udp(B, everyone, 10_998)) == {"a", "c", "router"}
    assert host.send("b", udp(B, everyone, 10_999)) == {"router"}
    assert host.send("b", frames.neighbour_solicitation(B6, A6.ip)) >= {"a"}


def test_a_group_that_is_down_allows_nothing_and_one_without_policies_everything(host):
    load(host, *firewall("a", ingress=ANYTHING, admin_state_up=False), *firewall("c", id="empty"))
    assert not host.passes("b", udp(B, A, 53))
    assert host.passes("b", udp(B, C, 53))
    assert "firewall group fw is down" in host.agent.port("a")["warnings"][0]


def test_a_broken_group_closes_only_its_own_ports(host):
    broken = firewall("a", ingress=[rule("deny", "udp", "9:1"), *ANYTHING])
    load(host, *broken, *firewall("c", ingress=ANYTHING, id="sound"), salvage=True)
    assert "a" not in host.send("b", udp(B, A, 53))
    assert host.passes("b", udp(B, C, 53))
    assert host.agent.port("a")["phase"] == "error"
    cause = "firewall group fw is in ERROR, and its ports are closed: firewall rule fw-ingress-1 is"
    assert cause in " ".join(host.agent.cli("status").stdout.split())
    host.change(*firewall("a", ingress=ANYTHING))
    assert host.send("b", udp(B, A, 53)) == {"a"}


def test_a_port_in_two_groups_is_closed(host):
    load(host, *firewall("a", "c", ingress=ANYTHING), *firewall("a", ingress=ANYTHING, id="more"))
    assert "a" not in host.send("b", udp(B, A, 53))
    assert host.passes("b", udp(B, C, 53))
    assert "this one has fw and more" in host.agent.port("a")["error"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (rule("allow", "udp", "9:1"), "destination_port: '9:1' is not a port"),
        (rule("allow", "tcp", source_port=65536), "source_port: '65536' is not a port"),
        (rule("allow", "icmp", 8), "destination_port: needs the protocol tcp or udp"),
        (rule("allow", source_ip_address="::1"), "::1/128 does not fit ip_version 4"),
        (rule("accept"), "'accept' is not one of allow, deny, reject"),
    ],
)
def test_a_bad_rule_in_a_file_is_refused(host, bad, cause):
    with pytest.raises(AgentError, match=re.escape(cause)):
        host.agent.apply(state(*firewall(ingress=[bad])))


def test_explain_and_trace_name_the_rule(host):
    rules = [rule("reject", "tcp", 23, name="no-telnet"), rule("allow", "tcp")]
    load(host, *firewall("a", ingress=rules))
    denied = host.explain("a", "ingress", "tcp", B.ip, dst_port=23, trace=True)
    reason = (
        "rule no-telnet, number 1 in ingress policy fw-ingress of firewall group fw, rejects it"
    )
    assert (denied["verdict"], denied["reason"]) == ("deny", reason)
    assert denied["switch"]["summary"] == "ingress-fwaas drops it"
    allowed = host.explain("a", "ingress", "tcp", B.ip, dst_port=22, trace=True)
    assert (allowed["verdict"], allowed["trace"]["agrees"]) == ("allow", True)
    assert allowed["extensions"][0].startswith("rule fw-ingress-2, number 2 in ingress policy")
    assert reason in host.agent.cli("trace", "b", "a", "--protocol", "tcp", "--port", "23").stdout
    outward = host.agent.cli("trace", "a", "b", "--protocol", "icmp").stdout
    assert "firewall group fw has no egress policy" in outward
    assert host.agent.cli("pipeline", "--check").returncode == 0


def test_it_costs_packets_nothing_while_unused(host):
    def visited():
        return {
            step["function"]
            for step in host.explain("b", "egress", "udp", C.ip, trace=True)["trace"]["path"]
        }

    load(host)
    flows = host.box.flows()
    assert not any("fwaas" in name for name in visited())
    host.change(*firewall("b", egress=ANYTHING))
    assert visited() >= {"egress-fwaas", "fwaas-rules", "egress-fwaas-commit"}
    load(host)
    assert host.box.flows() == flows


def test_it_works_for_real_guests_and_survives_restarts(sandbox):
    agent = sandbox.start_agent()
    base = open_group(), port("a", "open"), port("b", "open")
    agent.apply(state(*base, *firewall("a", ingress=[rule("allow", "tcp", "79:80"), *many(300)])))
    a, b = sandbox.add_guest("a", A.mac, [A.ip]), sandbox.add_guest("b", B.mac, [B.ip])
    agent.wait_for("a", "complete")
    agent.wait_for("b", "complete")
    agent.wait()
    listener = a.listen(80)
    a.listen(81)
    with b.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
        client.settimeout(60)
        client.connect((A.ip, 80))
        with listener.accept()[0] as server:
            server.sendall(LARGE)
        assert client.makefile("rb").read() == LARGE
    with b.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
        client.settimeout(60)
        assert client.connect_ex((A.ip, 79)) == errno.ECONNREFUSED
    assert not b.connects(A.ip, 81, timeout=0.3)
    flows = sandbox.flows()
    agent.kill()
    agent.start()
    agent.wait()
    assert "after 0 changes" in agent.log
    sandbox.restart_vswitchd()
    wait_until(lambda: sandbox.flows() == flows, "the flows to come back")
    wait_until(lambda: b.connects(A.ip, 80), "a connection")
