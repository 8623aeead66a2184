"""Frames are checked by those who must accept them: OVS's parser, Linux and dnsmasq."""

import socket

import pytest

from portwright.testing import Endpoint, frames

A = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
B = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")
A6, B6 = A._replace(ip="2001:db8::1"), B._replace(ip="2001:db8::2")
both_families = pytest.mark.parametrize(("a", "b"), [(A, B), (A6, B6)], ids=["IPv4", "IPv6"])

PARSED = [
    (frames.ethernet(A, B, 0x88B5), f"dl_src={A.mac} dl_dst={B.mac} dl_type=0x88b5"),
    (frames.vlan(frames.udp(A, B, 53), 7), "udp dl_vlan=7 tp_src=40000 tp_dst=53"),
    (frames.arp(B, A, reply=True), f"arp arp_op=2 arp_spa={B.ip} arp_tha={A.mac}"),
    (frames.arp(A, B, inner_mac=B.mac), f"arp_op=1 dl_src={A.mac} arp_sha={B.mac}"),
    (frames.rarp(A), f"rarp arp_op=3 arp_sha={A.mac}"),
    (frames.ip(A6, B6, 112, ttl=9), "ipv6 nw_proto=112 nw_ttl=9"),
    (frames.tcp(A, B, 22, 1234, flags="SA"), "tcp tp_src=1234 tp_dst=22 tcp_flags=syn|ack"),
    (frames.sctp(A6, B6, 2905), "sctp6 tp_dst=2905"),
    (frames.icmp(A, B, 13, 1), "icmp icmp_type=13 icmp_code=1"),
    (frames.udp(A, frames.multicast("239.129.2.3"), 9), "dl_dst=01:00:5e:01:02:03"),
    (frames.neighbour_advertisement(A6, B6), f"icmp_type=136 nd_target={A6.ip} nd_tll={A.mac}"),
    (frames.router_advertisement(A.link_local), "icmp_type=134 ipv6_src=fe80::f816:3eff:fe00:1"),
    (frames.dhcp_offer(B, A), f"udp nw_dst={A.ip} tp_src=67 tp_dst=68"),
]


@pytest.fixture
def box(sandbox):
    sandbox.add_bridge()
    sandbox.ofctl("add-flow", sandbox.bridge, "actions=all")
    return sandbox


def arrival(wire, wanted):
    """The first frame that satisfies `wanted`, among whatever else a guest says."""
    return next(frame for frame in iter(lambda: wire.receive(30), None) if wanted(frame))


def introduce(box, a, b):
    """A wire that plays `a`, and a guest `b` that has answered its neighbour query."""
    wire, guest = box.add_wire("a"), box.add_guest("b", b.mac, [b.ip])
    wire.send(frames.arp(a, b) if a.version == 4 else frames.neighbour_solicitation(a, b.ip))
    arrival(wire, lambda frame: frame[:6].hex(":") == a.mac)
    return wire, guest


def test_the_switch_reads_each_frame_as_meant(box):
    for frame, fields in PARSED:
        flow = box.appctl("ofproto/trace", box.bridge, "in_port=1", frame.hex()).splitlines()[0]
        assert set(fields.split()) <= set(flow.removeprefix("Flow: ").split(",")), flow


@both_families
def test_linux_answers_a_syn_and_an_echo(box, a, b):
    wire, guest = introduce(box, a, b)
    guest.listen(22)
    wire.send(frames.tcp(a, b, 22, seq=0x12345677))
    assert arrival(wire, lambda frame: (0x12345678).to_bytes(4) in frame)
    wire.send(frames.echo(a, b, payload=b"odd length!"))
    assert arrival(wire, lambda frame: frame.endswith(b"odd length!"))


@both_families
def test_linux_reassembles_fragments_and_heeds_an_error(box, a, b):
    wire, guest = introduce(box, a, b)
    payload = bytes(range(256)) * 12
    pieces = frames.fragments(frames.udp(a, b, 9, 10, payload=payload))
    assert len(pieces) == 3
    with guest.socket(
        socket.AF_INET6 if a.version == 6 else socket.AF_INET, socket.SOCK_DGRAM
    ) as udp:
        udp.settimeout(30)
        udp.bind((b.ip, 9))
        udp.connect((a.ip, 10))
        box.exchange(wire, pieces)
        assert udp.recv(4096) == payload
        wire.send(frames.icmp_error(a, b, about=frames.udp(b, a, 10, 9)))
        with pytest.raises(ConnectionRefusedError):
            udp.recv(1)


def test_dnsmasq_answers_a_discover(box):
    wire = box.add_wire("a")
    box.add_guest("b", B.mac, [B.ip]).serve_dhcp({A.mac: A.ip})
    wire.send(frames.dhcp_discover(A, transaction=0xCAFE))
    offer = arrival(wire, lambda frame: frame[34:38] == b"\0\x43\0\x44")
    # Operation, transaction and offered address are where our own offer has them.
    assert offer[42:62] == frames.dhcp_offer(B, A, 0xCAFE)[42:62]


def test_the_switch_keeps_the_sctp_checksum_right(box):
    # OVS carries a wrong checksum's error over to the rewritten packet, by its own CRC.
    a, b = box.add_wires("ab")
    box.ofctl("add-flow", box.bridge, "priority=40000,sctp,actions=set_field:2->sctp_dst,all")
    assert box.exchange(a, frames.sctp(A, B, 1)) == {b: [frames.sctp(A, B, 2)]}


def test_impossible_frames_are_refused():
    with pytest.raises(ValueError, match="different families"):
        frames.tcp(A, B6, 22)
    with pytest.raises(ValueError, match="multiple of 8"):
        frames.fragments(frames.udp(A, B, 9), 100)
