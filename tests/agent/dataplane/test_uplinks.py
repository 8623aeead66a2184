"""Flat, VLAN and VXLAN networks. A wire on the physical bridge stands for the rest of the world."""

import select
import threading
from contextlib import contextmanager

import pytest

from portwright.testing import Endpoint, Sandbox, SandboxError, frames, wait_until
from tests.support.underlay import (
    HERE,
    OTHER_PEER,
    PEER,
    add_physical,
    add_underlay,
    tunnelled,
    untunnelled,
)

A = Endpoint("fa:16:3e:00:00:0a", "10.0.0.1")
B = Endpoint("fa:16:3e:00:00:0b", "10.0.0.2")
C = Endpoint("fa:16:3e:00:00:0c", "10.0.0.3")
FAR = Endpoint("fa:16:3e:00:00:f0", "10.0.0.200")

MAPPED = 'host = "here"\n[uplinks]\nbridge_mappings = {wire = "br-ex"}\n'
TUNNELS = """host = "here"
[uplinks]
local_ip = "192.0.2.1"
peers = {here = "192.0.2.1", there = "192.0.2.2", yonder = "192.0.2.3"}
"""
SSH_IN = {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
GROUPS = [
    {"id": "ssh", "security_group_rules": [SSH_IN]},
    {"id": "out", "security_group_rules": [{"direction": "egress"}]},
]


def network(id_, kind, segment=None):
    physical = {} if kind == "vxlan" else {"provider:physical_network": "wire"}
    return {
        "id": id_,
        "provider:network_type": kind,
        "provider:segmentation_id": segment,
    } | physical


def port(id_, endpoint, network_id="net", groups=(), host=None, **more):
    return {
        "id": id_,
        "network_id": network_id,
        "mac_address": endpoint.mac,
        "fixed_ips": [{"ip_address": endpoint.ip}],
        "security_groups": list(groups),
        "binding:host_id": host,
    } | more


def unfiltered(id_, endpoint, network_id="net"):
    return port(id_, endpoint, network_id, port_security_enabled=False)


def start(box, config, networks, ports):
    agent = box.start_agent(config=config)
    local = [p["id"] for p in ports if p["binding:host_id"] in (None, agent.status()["host"])]
    wires = box.add_wires(local)
    agent.apply({"networks": networks, "security_groups": GROUPS, "ports": ports})
    for id_ in local:
        assert agent.wait_for(id_, "complete")["warnings"] == []
    wait_until(lambda: all(agent.status()["switch"]["physical"].values()), "physical bridges")
    box.settle()
    return agent, wires


def test_replies_on_a_vlan_network_pass_conntrack_and_leave_with_the_segment(sandbox):
    """LP 1831534."""
    wire = add_physical(sandbox)
    _, (a,) = start(sandbox, MAPPED, [network("net", "vlan", 100)], [port("a", A, groups=["ssh"])])
    syn, answer = frames.tcp(FAR, A, 22), frames.tcp(A, FAR, 40000, 22, flags="SA", ack=1)

    assert sandbox.exchange(wire, frames.vlan(syn, 100)) == {a: [syn]}
    assert sandbox.exchange(a, answer) == {wire: [frames.vlan(answer, 100)]}
    assert not sandbox.delivered(wire, frames.vlan(frames.tcp(FAR, A, 23), 100))
    assert not sandbox.delivered(a, frames.tcp(A, FAR, 80))
    assert not sandbox.delivered(wire, [frames.vlan(syn, 101), syn])


def test_a_second_tag_on_a_vlan_network_hides_no_packet_from_an_unsecured_ports_denies(sandbox):
    wire = add_physical(sandbox)
    agent, (a,) = start(sandbox, MAPPED, [network("net", "vlan", 100)], [unfiltered("a", A)])
    ops = {"id": "ops", "apply_to": "all", "security_group_rules": [SSH_IN | {"action": "deny"}]}
    networks, ports = [network("net", "vlan", 100)], [unfiltered("a", A)]
    agent.apply({"networks": networks, "security_groups": [ops], "ports": ports})
    sandbox.settle()
    denied = frames.tcp(FAR, A, 22)

    assert sandbox.delivered(wire, frames.vlan(frames.tcp(FAR, A, 23), 100)) == {a}
    for frame in (denied, frames.vlan(denied, 0)):
        assert sandbox.exchange(wire, frames.vlan(frame, 100)) == {}


def test_flat_and_vlan_networks_share_a_wire_and_nothing_else(sandbox):
    wire = add_physical(sandbox)
    networks = [network("flat", "flat"), network("net", "vlan", 100)]
    _, (a, b) = start(sandbox, MAPPED, networks, [unfiltered("a", A, "flat"), unfiltered("b", B)])
    question, own = frames.arp(FAR, A), frames.arp(A, FAR)

    assert sandbox.delivered(wire, question) == {a}
    assert sandbox.delivered(wire, frames.vlan(question, 100)) == {b}
    assert sandbox.exchange(a, own) == {wire: [own]}
    assert not sandbox.delivered(a, frames.vlan(own, 100))
    inner = frames.vlan(frames.arp(B, FAR), 7)
    assert sandbox.exchange(b, inner) == {wire: [frames.vlan(inner, 100)]}


@pytest.mark.parametrize("secured", [True, False])
def test_unicast_to_a_remote_peer_is_not_flooded_to_local_ports(sandbox, secured):
    """LP 1732067, LP 2051351."""
    wire = add_physical(sandbox)
    sender = port("a", A, groups=["out"]) if secured else unfiltered("a", A)
    ports = [sender, unfiltered("b", B), port("c", C, groups=["ssh"])]
    _, (a, b, c) = start(sandbox, MAPPED, [network("net", "vlan", 100)], ports)

    assert sandbox.delivered(a, frames.tcp(A, FAR, 22), [wire, c]) == {wire}
    assert sandbox.delivered(a, frames.arp(A, FAR)) == {wire, b, c}
    assert sandbox.delivered(wire, frames.vlan(frames.arp(FAR, A, reply=True), 100)) == {a}
    sandbox.settle()
    assert sandbox.delivered(a, frames.tcp(A, FAR, 22, 40001)) == {wire}


@pytest.mark.parametrize("owner", ["ha_router_replicated_interface", "router_gateway"])
def test_a_standby_router_does_not_take_the_frames_of_the_active_one(sandbox, owner):
    wire = add_physical(sandbox)
    ports = [port("a", A, groups=["out"]), port("router", B, device_owner=f"network:{owner}")]
    _, (a, router) = start(sandbox, MAPPED, [network("net", "vlan", 100)], ports)
    announcement = frames.arp(B, B)

    assert a in sandbox.delivered(wire, frames.vlan(announcement, 100))
    sandbox.settle()
    assert sandbox.delivered(a, frames.tcp(A, B, 22)) == {wire}

    assert sandbox.delivered(router, announcement) == {a, wire}
    sandbox.settle()
    assert sandbox.delivered(a, frames.tcp(A, B, 22, 40001)) == {router}


def test_the_announcement_after_a_migration_reaches_the_wire(sandbox):
    """LP 1831404."""
    wire = add_physical(sandbox)
    _, (a,) = start(sandbox, MAPPED, [network("net", "vlan", 100)], [port("a", A)])

    assert sandbox.delivered(a, frames.rarp(A)) == {wire}
    assert not sandbox.delivered(a, frames.rarp(B))


def test_nothing_crosses_between_two_physical_bridges(sandbox):
    """LP 1887148, LP 1869808."""
    one, two = add_physical(sandbox), add_physical(sandbox, "br-storage-back")
    config = MAPPED.replace('"br-ex"', '"br-ex", storage = "br-storage-back"')
    storage = network("disks", "flat") | {"provider:physical_network": "storage"}
    ports = [unfiltered("a", A), unfiltered("b", B, "disks")]
    agent, (a, b) = start(sandbox, config, [network("net", "flat"), storage], ports)
    question = frames.arp(FAR, A)

    with (
        sandbox.stream(one, a, lambda data: frames.udp(FAR, A, 9, payload=data)) as kept,
        sandbox.stream(
            one, two, lambda data: frames.udp(FAR, frames.BROADCAST, 9, payload=data)
        ) as crossing,
    ):
        agent.kill()
        agent.start()
        kept.wait(20)
    assert (kept.lost, crossing.arrived) == ([], 0)

    agent.kill()
    sandbox.restart_vswitchd()
    assert not sandbox.delivered(one, question)
    agent.start()
    wait_until(lambda: sandbox.delivered(two, question) == {b}, "the second bridge")
    wait_until(lambda: sandbox.delivered(one, question) == {a}, "the first bridge")


def test_a_physical_bridge_is_put_right(sandbox):
    wire = add_physical(sandbox)
    sandbox.ofctl("add-flow", "br-ex", "priority=2,actions=drop")
    _, (a,) = start(sandbox, MAPPED, [network("net", "flat")], [unfiltered("a", A)])
    flows = sandbox.flows("br-ex")
    assert len(flows) == 1

    sandbox.ofctl("del-flows", "br-ex")
    wait_until(lambda: sandbox.flows("br-ex") == flows, "the flow to return")
    assert sandbox.delivered(wire, frames.arp(FAR, A)) == {a}


def test_a_missing_physical_bridge_stops_the_agent(sandbox):
    with pytest.raises(
        SandboxError, match="br-ex, mapped to physical network wire, does not exist"
    ):
        sandbox.start_agent(config=MAPPED)


def test_a_network_with_no_uplink_stays_local_and_says_so(sandbox, agent):
    a, b = sandbox.add_wires("ab")
    ports = [unfiltered("a", A), unfiltered("b", B)]
    agent.apply({"networks": [network("net", "vlan", 100)], "ports": ports})

    (warning,) = agent.wait_for("a", "complete")["warnings"]
    assert "wire is not in bridge_mappings" in warning
    agent.wait_for("b", "complete")
    assert sandbox.delivered(a, frames.arp(A, B)) == {b}


def test_vxlan_floods_to_every_peer_and_learns_the_answer(sandbox):
    wire = add_underlay(sandbox)
    ports = [port("a", A, groups=["out"]), unfiltered("b", B)]
    _, (a, b) = start(sandbox, TUNNELS, [network("net", "vxlan", 7)], ports)
    question, answer, syn = (
        frames.arp(A, FAR),
        frames.arp(FAR, A, reply=True),
        frames.tcp(A, FAR, 1),
    )

    sent = untunnelled(sandbox.exchange(a, question)[wire])
    assert sent == [(PEER.ip, 7, question), (OTHER_PEER.ip, 7, question)]
    assert sandbox.exchange(wire, tunnelled(answer), [a, b]) == {a: [answer]}
    sandbox.settle()
    received = sandbox.exchange(a, syn)
    assert untunnelled(received.pop(wire)) == [(PEER.ip, 7, syn)]
    assert not received


def test_vxlan_takes_only_its_own_vni_from_known_peers_and_passes_nothing_on(sandbox):
    wire = add_underlay(sandbox)
    _, (a,) = start(sandbox, TUNNELS, [network("net", "vxlan", 7)], [unfiltered("a", A)])
    question, stranger = frames.arp(FAR, A), PEER._replace(ip="192.0.2.99")

    received = sandbox.exchange(wire, tunnelled(question))
    assert (received[a], untunnelled(received.get(wire, []))) == ([question], [])
    assert not sandbox.exchange(wire, tunnelled(question, vni=8), [a])
    assert not sandbox.exchange(wire, tunnelled(question, source=stranger), [a])


def test_l2_population_sends_only_where_the_state_has_ports_and_answers_arp(sandbox):
    wire = add_underlay(sandbox)
    config = TUNNELS + "l2_population = true\narp_responder = true\n"
    ports = [port("a", A, groups=["out"], host="here"), port("far", FAR, host="yonder")]
    agent, (a,) = start(sandbox, config, [network("net", "vxlan", 7)], ports)
    syn, unknown, moved = frames.tcp(A, FAR, 22), frames.arp(A, C), port("far", FAR, host="there")

    assert sandbox.exchange(a, frames.arp(A, FAR)) == {a: [frames.arp(FAR, A, reply=True)]}
    # A guest checks a neighbour by a unicast request, which is for that neighbour to answer.
    check = frames.arp(A, FAR, reply=True)[:6] + frames.arp(A, FAR)[6:]
    received = sandbox.exchange(a, check)
    assert a not in received
    assert untunnelled(received[wire]) == [(OTHER_PEER.ip, 7, check)]
    assert untunnelled(sandbox.exchange(a, unknown)[wire]) == [(OTHER_PEER.ip, 7, unknown)]
    assert untunnelled(sandbox.exchange(a, syn)[wire]) == [(OTHER_PEER.ip, 7, syn)]
    agent.apply({"ports": [moved]})
    sandbox.settle()
    assert untunnelled(sandbox.exchange(a, syn)[wire]) == [(PEER.ip, 7, syn)]

    flows = sandbox.flows()
    agent.kill()
    agent.start()
    assert (sandbox.flows(), agent.log.count("after 0 changes")) == (flows, 1)


def test_past_the_limit_of_peers_a_network_still_works_and_says_so(sandbox):
    wire = add_underlay(sandbox)
    more = "".join(f', h{n} = "198.18.{n // 250}.{1 + n % 250}"' for n in range(1500))
    agent = sandbox.start_agent(config=TUNNELS.replace('.3"}', '.3"' + more + "}"))
    a = sandbox.add_wire("a")
    agent.apply({"networks": [network("net", "vxlan", 7)], "ports": [unfiltered("a", A)]})

    (warning,) = agent.wait_for("a", "complete")["warnings"]
    assert "floods to only 750 of its peers" in warning
    assert len(untunnelled(sandbox.exchange(a, frames.arp(A, FAR))[wire])) == 2


@contextmanager
def cable(one, two):
    stop = threading.Event()

    def carry():
        while not stop.is_set():
            for end in select.select([one, two], [], [], 0.05)[0]:
                for frame in end.drain():
                    (two if end is one else one).send(frame)

    thread = threading.Thread(target=carry)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_guests_on_two_hosts_connect_as_their_remote_groups_allow(sandbox):
    rules = [SSH_IN | {"remote_group_id": "out"}]
    state = {
        "networks": [network("net", "vxlan", 7)],
        "security_groups": [GROUPS[1], {"id": "ssh", "security_group_rules": rules}],
        "ports": [
            port("a", A, groups=["out"], host="here"),
            unfiltered("c", C) | {"binding:host_id": "here"},
            port("b", B, groups=["ssh"], host="there"),
        ],
    }
    with Sandbox() as there:
        ends = add_underlay(sandbox), add_underlay(there, PEER, [HERE, OTHER_PEER])
        other = TUNNELS.replace('t = "here"', 't = "there"').replace(
            'p = "192.0.2.1', 'p = "192.0.2.2'
        )
        guests = {}
        for box, config, own in ((sandbox, TUNNELS, {"a": A, "c": C}), (there, other, {"b": B})):
            agent = box.start_agent(config=config)
            agent.apply(state)
            for id_, endpoint in own.items():
                guests[id_] = box.add_guest(id_, endpoint.mac, [f"{endpoint.ip}/24"])
                agent.wait_for(id_, "complete")
        guests["b"].listen(22)
        with cable(*ends):
            assert guests["a"].connects(B.ip, 22, timeout=30)
            assert not guests["c"].connects(B.ip, 22, timeout=1)


def test_a_multicast_stream_needs_no_querier_and_a_guests_report_reaches_the_wire():
    """LP 1884723. Only the dummy datapath's clock can be moved on."""
    channel = frames.multicast("239.1.1.1")
    report = frames.ip(A, channel, 2, bytes.fromhex("1600f9fc ef010101"))
    with Sandbox(rootless=True) as box:
        wire = add_physical(box)
        config = f"{MAPPED}[firewall]\nfilter_multicast = false\n"
        _, (a,) = start(box, config, [network("net", "flat")], [port("a", A, groups=["out"])])

        assert box.delivered(a, report) == {wire}
        assert box.delivered(wire, frames.udp(FAR, channel, 5004)) == {a}
        box.appctl("time/warp", "360000")
        box.settle()
        assert box.delivered(wire, frames.udp(FAR, channel, 5004)) == {a}
