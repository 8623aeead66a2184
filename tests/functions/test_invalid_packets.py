"""Packets that fit no connection: half connections, and a client that reuses its ports."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from portwright.testing import Sandbox, frames, wait_until
from tests.support.host import Host
from tests.support.states import (
    A6,
    R6,
    ROUTER,
    A,
    B,
    C,
    R,
    allow,
    both_families,
    deny,
    group,
    open_group,
    pairs,
    port,
    state,
)

FAMILIES = pytest.mark.parametrize(("vm", "peer"), [(A, R), (A6, R6)], ids=["IPv4", "IPv6"])
BY_RULES = '[firewall]\ninvalid_packets = "rules"'
FAR_AHEAD = 1 << 30
# In repair mode a socket takes a sequence number, and closes in silence, as in a power cut.
TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ, SEND_QUEUE = 19, 20, 21, 2


@pytest.fixture(scope="module")
def lenient():
    with Sandbox() as box:
        yield Host(box, config=BY_RULES)


def rules(*listed):
    return group("g", *both_families(*listed))


def halves(source, target):
    """Each way for a port to see only one side of an exchange. The last frame is invalid."""

    def segment(port_, **header):
        return frames.tcp(source, target, port_, 999, **header)

    unseen = frames.udp(target, source, 53, 999)
    return {
        "the client's": [segment(80), segment(80, flags="A", seq=FAR_AHEAD, ack=1, payload=b"x")],
        "the server's": [segment(81, flags="SA", ack=1)],
        "an echo's reply": [frames.echo(source, target, reply=True)],
        "an error": [frames.icmp_error(source, target, unseen)],
    }


def passing(host, vm, peer):
    return {
        (sender, name)
        for sender, ends in (("a", (vm, peer)), (ROUTER, (peer, vm)))
        for name, sent in halves(*ends).items()
        if [host.passes(sender, frame) for frame in sent][-1]
    }


@FAMILIES
def test_by_default_no_half_of_an_exchange_passes(host, vm, peer):
    host.load(open_group(), port("a", "open"))
    assert host.passes("a", frames.tcp(vm, peer, 22))
    assert passing(host, vm, peer) == set()


@FAMILIES
@pytest.mark.parametrize(("direction", "sender"), [("egress", "a"), ("ingress", ROUTER)])
def test_each_half_is_judged_by_the_rules_of_its_own_direction(
    lenient, vm, peer, direction, sender
):
    lenient.load(rules(allow(direction)), port("a", "g"))
    assert passing(lenient, vm, peer) == {(sender, name) for name in halves(vm, peer)}


@FAMILIES
def test_an_invalid_packet_opens_no_connection_and_meets_denies(lenient, vm, peer):
    lenient.load(rules(allow("ingress"), deny("ingress", "tcp", 23)), port("a", "g"))
    assert lenient.passes(ROUTER, frames.tcp(peer, vm, 22, 999, flags="SA", ack=1))
    assert not lenient.passes(ROUTER, frames.tcp(peer, vm, 23, 999, flags="SA", ack=1))
    assert not lenient.passes("a", frames.tcp(vm, peer, 999, 22, flags="A", seq=1, ack=1))
    assert lenient.box.appctl("dpctl/dump-conntrack").strip() == ""


def test_explain_warns_of_conntrack_only_where_it_drops_the_packet(host, lenient):
    for each, warns in ((host, True), (lenient, False)):
        each.load(open_group(), port("a", "open"))
        answer = each.explain("a", "ingress", "icmp", R.ip, icmp_type=0)
        assert (answer["verdict"], answer["note"] is not None) == ("allow", warns)


def test_with_strict_tcp_a_half_connection_passes_but_is_not_picked_up(sandbox):
    host = Host(sandbox, config=f"{BY_RULES}\nstrict_tcp = true")
    host.load(rules(allow("egress", "tcp")), port("a", "g"))
    data = {"flags": "A", "seq": 1, "ack": 1}
    assert host.passes("a", frames.tcp(A, R, 999, 80, **data))
    assert not host.passes(ROUTER, frames.tcp(R, A, 80, 999, **data))


@FAMILIES
def test_a_syn_on_a_known_connection_needs_a_rule_and_nothing_more(host, vm, peer):
    host.load(rules(allow("ingress", "tcp", 2049)), port("a", "g"))
    assert host.passes(ROUTER, frames.tcp(peer, vm, 2049, 700))
    assert host.passes("a", frames.tcp(vm, peer, 700, 2049, flags="SA", ack=1))
    assert host.passes(ROUTER, frames.tcp(peer, vm, 2049, 700, flags="A", seq=1, ack=1))

    def again(flags):
        return host.passes(ROUTER, frames.tcp(peer, vm, 2049, 700, flags=flags, seq=FAR_AHEAD))

    assert [again(flags) for flags in ("S", "SF", "SR")] == [True, False, False]
    host.change(rules())
    assert not again("S")


def start_guests(box, config, *objects):
    agent = box.start_agent(config=config)
    document = state(*objects)
    agent.apply(document)
    guests = [
        box.add_guest(p["id"], p["mac_address"], [p["fixed_ips"][0]["ip_address"] + "/24"])
        for p in document["ports"]
    ]
    for each in document["ports"]:
        agent.wait_for(each["id"], "complete")
    box.settle()
    return guests


def test_a_rebooted_client_connects_again_from_the_same_port(sandbox):
    nfs = rules(allow("ingress", "tcp", 2049), allow("egress"))
    server, client = start_guests(sandbox, None, nfs, port("a", "g"), port("b", "g"))
    listener = server.listen(2049)
    with client.socket(socket.AF_INET, socket.SOCK_STREAM) as first:
        first.settimeout(30)
        # Without a real reboot, the next SYN's number would lie within this connection's window.
        steps = (TCP_REPAIR, 1), (TCP_REPAIR_QUEUE, SEND_QUEUE), (TCP_QUEUE_SEQ, 1), (TCP_REPAIR, 0)
        for option, value in steps:
            first.setsockopt(socket.IPPROTO_TCP, option, value)
        first.bind((B.ip, 700))
        first.connect((A.ip, 2049))
        held, _ = listener.accept()
        first.sendall(b"call")
        assert held.recv(4) == b"call"
        first.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
    with held:
        wait_until(lambda: client.connects(A.ip, 2049, 5, source=(B.ip, 700)), "the reconnection")


def test_an_upload_passes_a_director_that_never_sees_the_answers(sandbox):
    vip, size = "10.0.0.100", 200_000
    ports = port("a", "open", **pairs("0.0.0.0/0")), port("b", "open", **pairs(vip))
    director, server, client = start_guests(
        sandbox, BY_RULES, open_group(), *ports, port("c", "open")
    )
    for setting in ("ip_forward=1", "conf/all/send_redirects=0", "conf/eth0/send_redirects=0"):
        name, _, value = setting.partition("=")
        director.run("sh", "-c", f"echo {value} > /proc/sys/net/ipv4/{name}")
    server.run("ip", "address", "add", vip, "dev", "lo")
    director.run("ip", "route", "add", vip, "via", B.ip)
    client.run("ip", "route", "add", vip, "via", A.ip)
    listener = server.listen(80)
    with client.socket(socket.AF_INET, socket.SOCK_STREAM) as sender, ThreadPoolExecutor() as pool:
        sender.settimeout(30)
        sender.connect((vip, 80))
        receiver, (address, *_) = listener.accept()
        receiver.settimeout(30)
        pool.submit(sender.sendall, bytes(size))
        with receiver, receiver.makefile("rb") as upload:
            assert (address, len(upload.read(size))) == (f"::ffff:{C.ip}", size)
