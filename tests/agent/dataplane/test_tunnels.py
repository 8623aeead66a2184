"""Each tunnel type, with real packets between hosts."""

import json
from contextlib import ExitStack

import pytest

from portwright.testing import Endpoint, Sandbox, SandboxError, frames
from tests.support.faults import verdict
from tests.support.underlay import HERE, PEER, add_underlay

from .test_uplinks import FAR, TUNNELS, A, B, C, port, start, unfiltered

TYPES = ("vxlan", "gre", "geneve")


def tunnel(id_, kind, segment=7):
    return {"id": id_, "provider:network_type": kind, "provider:segmentation_id": segment}


@pytest.fixture
def cloud(sandbox):
    """Starts agents on joined hosts, named h0, h1 and so on, and gives each the same state."""
    with ExitStack() as stack:

        def build(count, state, settings="", subnet="198.51.100.0/24"):
            boxes = [sandbox, *(stack.enter_context(Sandbox()) for _ in range(count - 1))]
            addresses = sandbox.join(*boxes[1:], subnet=subnet).addresses
            peers = ", ".join(f'h{n} = "{address}"' for n, address in enumerate(addresses))
            agents = [
                box.start_agent(
                    config=f'host = "h{n}"\n[uplinks]\nlocal_ip = "{addresses[n]}"\n'
                    f"peers = {{{peers}}}\n{settings}"
                )
                for n, box in enumerate(boxes)
            ]
            for agent in agents:
                agent.apply(state)
            return boxes, agents

        yield build


def plug(box, agent, id_):
    wire = box.add_wire(id_)
    assert agent.wait_for(id_, "complete")["warnings"] == []
    agent.wait()
    box.settle()
    return wire


def reach(boxes, sender, frame):
    """The wires that get a frame, once every switch has taken in what it has learned."""
    for box in boxes:
        box.settle()
    return {wire for wire in boxes[0].delivered(sender, frame) if wire.port_id}


@pytest.mark.parametrize("subnet", ["198.51.100.0/24", "2001:db8::/64"])
def test_one_id_in_each_type_carries_a_network_of_its_own(cloud, subnet):
    """LP 1904564, LP 1917448."""
    ports = [
        unfiltered(f"{kind}{n}", endpoint, kind) | {"binding:host_id": f"h{n}"}
        for kind in TYPES
        for n, endpoint in enumerate((A, B))
    ]
    state = {"networks": [tunnel(kind, kind) for kind in TYPES], "ports": ports}
    boxes, agents = cloud(2, state, f"tunnel_types = {json.dumps(TYPES)}\n", subnet)
    wires = {kind: [plug(boxes[n], agents[n], f"{kind}{n}") for n in (0, 1)] for kind in TYPES}

    for a, b in wires.values():
        assert reach(boxes, a, frames.arp(A, B)) == {b}
        assert reach(boxes, b, frames.tcp(B, A, 22)) == {a}
    assert verdict(agents[0])["verdict"] == "equal"


def outer(sandbox, settings, frame, kind="vxlan", segment=7):
    """The packet in which a frame from port `a` goes to `PEER`."""
    wire = add_underlay(sandbox)
    config = f'{TUNNELS}tunnel_types = ["{kind}"]\n{settings}'
    _, (a,) = start(sandbox, config, [tunnel("net", kind, segment)], [unfiltered("a", A)])
    sent = sandbox.exchange(a, frame)[wire]
    (packet,) = (p for p in sent if p.endswith(frame) and p[30:34] == bytes([192, 0, 2, 2]))
    return packet


def with_tos(frame, tos):
    return frame[:15] + bytes([tos]) + frame[16:]


@pytest.mark.parametrize(
    ("settings", "tos", "dont_fragment", "summed"),
    [
        ("", 0, True, False),
        ("dscp = 46\ntunnel_csum = true\ndont_fragment = false\n", 46 << 2, False, True),
        ("dscp = 46\ndscp_inherit = true\n", 10 << 2, True, False),
    ],
)
def test_the_outer_header_follows_the_settings(sandbox, settings, tos, dont_fragment, summed):
    packet = outer(sandbox, settings, with_tos(frames.udp(A, FAR, 9), 10 << 2))

    assert (packet[15], bool(packet[20] & 0x40), any(packet[40:42])) == (tos, dont_fragment, summed)


@pytest.mark.parametrize(
    ("kind", "segment", "protocol", "header"),
    [("gre", 2**32 - 1, 47, "20006558ffffffff"), ("geneve", 2**24 - 1, 17, "00006558ffffff00")],
)
def test_the_highest_id_stands_in_a_plain_header(sandbox, kind, segment, protocol, header):
    frame = frames.arp(A, FAR)
    packet = outer(sandbox, "", frame, kind, segment)

    assert (packet[23], packet[-len(frame) - 8 : -len(frame)].hex()) == (protocol, header)
    assert kind == "gre" or int.from_bytes(packet[36:38]) == 6081


def test_a_marked_packet_leaves_unmarked(sandbox):
    """LP 1839252, LP 1855888."""
    add_underlay(sandbox)
    agent, _ = start(sandbox, TUNNELS, [tunnel("net", "vxlan")], [unfiltered("a", A)])
    packet = f"in_port={agent.port('a')['ofport']},pkt_mark=5,dl_dst=ff:ff:ff:ff:ff:ff,arp"

    actions = sandbox.appctl("ofproto/trace", sandbox.bridge, packet).splitlines()[-1]
    assert "skb_mark(0)" in actions
    assert "tnl_push" in actions or "set(tunnel" in actions


def test_with_hardware_offload_the_mark_is_left_alone(sandbox):
    sandbox.vsctl("set", "Open_vSwitch", ".", "other_config:hw-offload=true")
    sandbox.start_agent(config=TUNNELS)

    options = sandbox.vsctl("get", "Interface", "pw-vxlan", "options")
    assert ("remote_ip" in options, "egress_pkt_mark" in options) == (True, False)


def test_a_type_that_is_not_set_warns_and_loses_its_port(sandbox):
    add_underlay(sandbox, HERE, [PEER])
    both = TUNNELS + 'tunnel_types = ["vxlan", "gre"]\n'
    ports = [unfiltered("a", A), unfiltered("b", B)]
    agent, (a, b) = start(sandbox, both, [tunnel("net", "gre")], ports)
    assert "pw-gre" in sandbox.vsctl("list-ports", sandbox.bridge)

    agent.stop()
    (warning,) = sandbox.start_agent(config=TUNNELS).wait_for("a", "complete")["warnings"]
    assert warning == "network net does not leave this host: gre is not in tunnel_types"
    assert "pw-gre" not in sandbox.vsctl("list-ports", sandbox.bridge)
    assert sandbox.delivered(a, frames.arp(A, B)) == {b}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('tunnel_types = ["genve"]', "unknown network type 'genve'; did you mean 'geneve'"),
        ('tunnel_types = ["vlan"]', "vlan is not a tunnel"),
        ('peers = {b = "2001:db8::2"}', "a peer is an IPv4 address, as local_ip is"),
    ],
)
def test_tunnel_settings_that_cannot_work_are_refused(sandbox, line, cause):
    with pytest.raises(SandboxError, match=cause):
        sandbox.start_agent(config=f'[uplinks]\nlocal_ip = "192.0.2.1"\n{line}\n')


@pytest.mark.parametrize("l2_population", ["true", "false"])
def test_every_host_follows_a_port_that_moves_with_no_second_apply(cloud, l2_population):
    ports = [
        port("vm", A, groups=["all"]),
        unfiltered("near", B) | {"binding:host_id": "h1"},
        unfiltered("far", C) | {"binding:host_id": "h2"},
    ]
    rules = [{"direction": "ingress"}, {"direction": "egress"}]
    groups = [{"id": "all", "security_group_rules": rules}]
    state = {"networks": [tunnel("net", "vxlan")], "security_groups": groups, "ports": ports}
    boxes, agents = cloud(3, state, f"l2_population = {l2_population}\narp_responder = true\n")
    source, near, far = map(plug, boxes, agents, ("vm", "near", "far"))

    def reached_from_both(client_port):
        return [
            reach(boxes, wire, frames.udp(sender, A, 9, client_port)) & {source, target}
            for wire, sender in ((near, B), (far, C))
        ]

    assert reach(boxes, far, frames.arp(C, A)) == {source, near}
    assert reach(boxes, source, frames.arp(A, FAR)) == {near, far}
    # The target has its device long before the guest runs there, and the move may be called off.
    target = plug(boxes[1], agents[1], "vm")
    assert reached_from_both(1) == [{source}, {source}]

    assert {near, far} <= reach(boxes, target, frames.rarp(A))
    assert reached_from_both(2) == [{target}, {target}]
    # Once it has spoken on a host, nothing from elsewhere draws that host's frames away.
    reach(boxes, far, frames.rarp(A))
    assert reached_from_both(3)[0] == {target}


def test_a_router_that_is_bound_to_one_peer_is_followed_to_another(cloud):
    router = Endpoint("fa:16:3e:00:00:99", "10.0.0.254")
    gateway = port("gateway", router, host="h1", device_owner="network:router_gateway")
    networks, settings = [tunnel("net", "vxlan")], "l2_population = true\n"
    state = {"networks": networks, "ports": [gateway, port("a", A, host="h0")]}
    state["ports"][1]["port_security_enabled"] = False
    boxes, agents = cloud(3, state, settings)
    agents[2].apply({"ports": [gateway | {"binding:host_id": "h2"}]})
    a, *replicas = map(plug, boxes, agents, ("a", "gateway", "gateway"))

    for number, active in enumerate((*replicas, replicas[0])):
        assert a in reach(boxes, active, frames.arp(router, router))
        assert reach(boxes, a, frames.udp(A, router, 9, 1000 + number)) == {active}
