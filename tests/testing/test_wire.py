import os
import signal
import threading

import pytest

from portwright.testing import Endpoint, SandboxError, frames

A = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
B = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")


def add_flow(box, flow):
    box.ofctl("add-flow", box.bridge, flow)
    box.settle()


def datagram(payload):
    return frames.udp(A, B, 9, payload=payload)


def test_frames_arrive_as_sent_with_their_vlan_tags(hub):
    a, b = hub.add_wires(["a", "b"])
    plain = frames.tcp(A, B, 22)
    tagged = frames.vlan(plain, 7)
    sent = [plain, tagged, frames.vlan(plain, 0), frames.vlan(tagged, 9, 0x88A8)]
    assert hub.exchange(a, sent) == {b: sent}


def test_receive_waits_for_a_frame(hub):
    a, b = hub.add_wires(["a", "b"])
    assert b.receive(0.01) is None
    a.send(frames.arp(A, B))
    assert b.receive(30) == frames.arp(A, B)


def test_a_port_id_stays_text(hub):
    odd = 'a "b", c=d -- {é}\\'
    wire, anonymous = hub.add_wires([odd, None])
    listing = hub.vsctl("--bare", "--columns=external_ids", "list", "Interface", wire.name)
    assert listing == f"iface-id={odd}"
    assert hub.vsctl("get", "Interface", anonymous.name, "external_ids") == "{}"


def test_only_a_plugged_wire_receives(hub):
    a, b = hub.add_wire("a"), hub.add_wire("b", plug=False)
    assert hub.delivered(a, frames.arp(A, B)) == set()
    b.plug()
    hub.settle()
    assert hub.delivered(a, frames.arp(A, B)) == {b}
    assert b.ofport == a.ofport + 1
    b.unplug()
    assert hub.delivered(a, frames.arp(A, B)) == set()


def test_each_probe_of_a_batch_gets_its_own_answer(hub):
    a, b, c = hub.add_wires("abc")
    add_flow(hub, "tcp,tp_dst=1/1,actions=drop")
    probes = [
        (a if port % 500 else b, port) for port in range(1, 5001) for _ in range(1 + (port < 9))
    ]
    answers = hub.delivered_each((wire, frames.tcp(A, B, port)) for wire, port in probes)
    assert answers == [set() if port % 2 else {a, b, c} - {wire} for wire, port in probes]


def test_probes_that_differ_only_in_their_mac_are_told_apart(hub):
    a, b = hub.add_wires("ab")
    add_flow(hub, f"dl_src={A.mac},actions=drop")
    probes = [(a, frames.tcp(A._replace(mac=mac), B, 22)) for mac in (A.mac, "02:00:00:00:00:01")]
    assert hub.delivered_each(probes) == [set(), {b}]


def test_a_rewritten_frame_counts_and_a_stranger_does_not(hub):
    a, b, c = hub.add_wires("abc")
    rewrite = "mod_nw_tos:104,mod_dl_dst:02:00:00:00:00:09,push_vlan:0x8100"
    stranger = f"clone(set_field:23->tcp_dst,output:{c.ofport})"
    add_flow(hub, f"tcp,actions={stranger},{rewrite},output:{b.ofport}")
    assert hub.delivered(a, frames.tcp(A, B, 22)) == {b}


@pytest.mark.parametrize(
    ("source", "target", "change"),
    [
        (A, B, "ip,actions=dec_ttl"),
        (A, B, "ip,actions=set_field:192.0.2.9->ip_dst"),
        (A.link_local, B.link_local, "ipv6,actions=dec_ttl,set_field:7->ipv6_label"),
        (A.link_local, B.link_local, "ipv6,actions=set_field:fe80::9->ipv6_src"),
    ],
)
def test_a_routed_or_translated_packet_counts(hub, source, target, change):
    a, b, _ = hub.add_wires("abc")
    add_flow(hub, f"{change},output:{b.ofport}")
    probes = [frames.tcp(source, target, 22), frames.udp(source, target, 53)]
    probes.append(frames.echo(source, target))
    assert hub.delivered_each((a, probe) for probe in probes) == [{b}] * 3


def test_a_translated_packet_that_could_be_either_probe_is_an_error(hub):
    a, b = hub.add_wires("ab")
    add_flow(hub, f"ip,actions=set_field:192.0.2.9->ip_dst,output:{b.ofport}")
    probes = [(a, frames.tcp(A, B._replace(ip=ip), 22)) for ip in ("192.0.2.3", "192.0.2.4")]
    with pytest.raises(SandboxError, match="one at a time"):
        hub.delivered_each(probes)


def test_a_stalled_switch_is_not_taken_for_a_drop(hub):
    a, b = hub.add_wires("ab")
    os.kill(hub.switch_pid, signal.SIGSTOP)
    threading.Timer(0.3, os.kill, (hub.switch_pid, signal.SIGCONT)).start()
    assert hub.delivered(a, frames.arp(A, B)) == {b}


def test_a_settled_change_holds_for_the_next_packet(hub):
    a, b = hub.add_wires("ab")
    for action, receivers in [("drop", set()), ("all", {b})] * 10:
        add_flow(hub, f"tcp,actions={action}")
        assert hub.delivered(a, frames.tcp(A, B, 22)) == receivers


@pytest.mark.slow
def test_a_broadcast_reaches_500_wires(sandbox):
    sandbox.add_bridge()
    add_flow(sandbox, "actions=all")
    sender, *others = sandbox.add_wires(f"port-{number}" for number in range(501))
    assert sandbox.delivered(sender, frames.arp(A, B)) == set(others)


def test_an_undisturbed_stream_loses_nothing(hub):
    a, b = hub.add_wires("ab")
    with hub.stream(a, b, datagram) as stream:
        assert hub.delivered(a, frames.arp(A, B)) == {b}
        stream.wait(100)
    assert stream.arrived == stream.sent > 100
    assert stream.lost == []


def test_a_stream_shows_an_interruption(hub):
    a, b = hub.add_wires("ab")
    with hub.stream(a, b, datagram) as stream:
        add_flow(hub, "udp,actions=drop")
        stream.wait(20)
        hub.delivered(a, frames.arp(A, B))
        add_flow(hub, "udp,actions=all")
        stream.wait(2)
    assert len(stream.lost) >= 19
    assert stream.sent - 1 not in stream.lost


def test_a_stream_that_ran_out_proves_nothing_and_says_so(hub):
    a, b = hub.add_wires("ab")
    with (
        pytest.raises(SandboxError, match="ran out"),
        hub.stream(a, b, datagram, limit=5) as stream,
    ):
        stream.wait(10)
