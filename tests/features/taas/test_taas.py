"""Tap services, flows and mirrors from state files, with real packets.

`a`, `b` and `c` share a network and may send UDP below 9000, and receive it on 1000 to 1999. `far`
is a secured port and `tap` an open one, both on another network.
"""

import struct

import pytest

from portwright.features.taas.objects import TapService
from portwright.pipeline import fields
from portwright.testing import AgentError, Sandbox, frames, wait_until
from tests.features.fwaas.states import firewall, rule
from tests.pipeline.lab import (
    ENDS,
    EVERYONE,
    FAR,
    OPEN,
    REFUSED,
    TAP,
    UNSENDABLE,
    A,
    B,
    C,
    Lab,
    config,
    header,
    lab,
    port,
    state,
    with_qos,
)
from tests.support.underlay import HERE, OTHER_PEER, PEER, add_underlay, tunnelled, untunnelled

KEY = 3900
UPLINKS = f"""
[uplinks]
local_ip = "{HERE.ip}"
peers = {{ peer = "{PEER.ip}", other = "{OTHER_PEER.ip}" }}
"""


def taps(*flows, collector="tap", **service):
    return {
        "tap_services": [{"id": "ids", "port_id": collector, **service}],
        "tap_flows": [
            {"id": f"watch-{n}", "tap_service_id": "ids", "source_port": source, "direction": way}
            for n, (source, way) in enumerate(flows)
        ],
    }


def mirror(kind, **directions):
    fields = {"port_id": "a", "remote_ip": PEER.ip, "mirror_type": kind, "directions": directions}
    return {"tap_mirrors": [{"id": "span", **fields}]}


def tagged(frame, vlan):
    return frame[:12] + struct.pack("!HH", 0x8100, vlan) + frame[12:]


@pytest.fixture(scope="module")
def shared():
    with Sandbox() as box:
        underlay = add_underlay(box)
        host = Lab(box, config([], UPLINKS), state())
        host.wires["underlay"] = underlay
        yield host


@pytest.fixture
def host(shared):
    def use(desired):
        shared.agent.apply(desired, prune=True)
        shared.settle()

    shared.use = use
    yield shared
    print(shared.agent.log[-4000:])
    assert shared.quarantined() == {}


@pytest.mark.parametrize(
    ("direction", "sent", "received"), [("OUT", True, False), ("IN", False, True)]
)
def test_a_tap_flow_copies_its_direction(host, direction, sent, received):
    host.use(state() | taps(("a", direction)))
    assert host.reached("a", "b") == ({"b", "tap"} if sent else {"b"})
    assert host.reached("b", "a") == ({"a", "tap"} if received else {"a"})
    assert host.reached("b", "c") == {"c"}


def test_a_copy_is_the_frame_itself_once_however_many_flows_ask_for_it(host):
    host.use(state() | taps(("a", "BOTH"), ("a", "OUT")))
    frame = frames.udp(A, B, OPEN)
    assert host.exchange("a", frame) == {"b": [frame], "tap": [frame]}


def test_a_tapped_port_keeps_its_firewall_and_its_qos(host):
    """LP 1563967. What the port's own filters drop is not copied either."""
    host.use(with_qos("a", {"type": "dscp_marking", "dscp_mark": 26}) | taps(("a", "BOTH")))
    arrived = host.exchange("a", frames.udp(A, B, OPEN))
    assert [header(frame, fields.IP_DSCP) for frame in arrived["b"] + arrived["tap"]] == [26, 26]
    assert host.reached("a", "b", UNSENDABLE) == set()
    assert host.exchange("a", frames.udp(A._replace(ip=C.ip), B, OPEN)) == {}
    assert host.reached("b", "a", REFUSED) == set()
    assert host.reached("a", "b", REFUSED) == {"tap"}
    assert host.agent.cli("pipeline", "--check").returncode == 0


def test_a_collector_with_port_security_gets_copies_and_keeps_its_own_firewall(host):
    host.use(state() | taps(("a", "BOTH"), collector="c"))
    assert host.reached("a", "b", REFUSED) == {"c"}
    assert host.reached("b", "a") == {"a", "c"}
    # No copy brings the collector a packet that is addressed to it and that its rules deny.
    assert host.reached("a", "c", REFUSED) == set()
    assert host.exchange("a", frames.udp(A, C._replace(mac=EVERYONE.mac), REFUSED)) == {}
    assert len(host.exchange("a", frames.udp(A, C, OPEN))["c"]) == 1
    assert host.reached("c", "b", UNSENDABLE) == set()


def test_no_copy_gets_round_a_collectors_firewall_group(host):
    desired = state(tap={"network_id": "net"}) | taps(("a", "OUT"))
    for section, value in firewall("tap", ingress=[rule("allow", "udp", OPEN)]):
        desired[section] = [value]
    host.use(desired)
    assert host.reached("a", "b", REFUSED) == {"tap"}
    assert host.reached("a", "tap", REFUSED) == set()
    assert host.exchange("a", frames.udp(A, TAP._replace(mac=EVERYONE.mac), REFUSED)) == {}
    assert len(host.exchange("a", frames.udp(A, TAP, OPEN))["tap"]) == 1


def test_priority_tags_do_not_hide_that_a_copy_is_for_the_collector(host):
    """Linux strips any number of them, and takes what is inside."""
    host.use(state() | taps(("tap", "OUT"), collector="c", taas_id=KEY))
    frame = frames.udp(TAP, C._replace(mac=EVERYONE.mac), REFUSED)
    assert "c" not in host.exchange("tap", tagged(tagged(frame, 0), 0))
    assert host.exchange("underlay", tunnelled(tagged(tagged(frame, 0), 0), KEY)) == {}
    assert "c" in host.exchange("tap", tagged(frames.udp(TAP, EVERYONE, REFUSED), 0))
    assert "c" in host.exchange("tap", tagged(tagged(frames.udp(TAP, FAR, REFUSED), 0), 0))


def test_ports_that_collect_for_each_other_make_no_loop(host):
    desired = state() | taps(("far", "BOTH"), ("a", "OUT"))
    desired["tap_services"].append({"id": "back", "port_id": "far"})
    desired["tap_flows"].append({"id": "back", "tap_service_id": "back", "source_port": "tap"})
    host.use(desired)
    frame = frames.udp(A, B, OPEN)
    assert host.exchange("a", frame) == {"b": [frame], "tap": [frame]}


def test_deleting_a_tap_flow_leaves_the_flows_as_they_were(host):
    host.use(state())
    before = host.contents()
    host.use(state() | taps(("a", "BOTH")))
    with pytest.raises(AgentError, match="is still in use by tap flow 'watch-0'"):
        host.agent.delete("ports", "a")
    assert host.agent.cli("delete", "tap-flow", "watch-0").returncode == 0
    host.settle()
    assert host.reached("a", "b") == {"b"}
    host.agent.delete("tap_services", "ids")
    host.settle()
    assert host.contents() == before


def test_a_tap_that_cannot_work_leaves_its_port_working_with_a_warning(host):
    host.use(state() | taps(("a", "BOTH"), collector="a"))
    assert host.exchange("a", frames.udp(A, B, OPEN)).keys() == {"b"}
    assert "its port is its own collector" in str(host.agent.port("a")["warnings"])


def test_copies_go_to_all_hosts_until_the_collectors_host_answers(host):
    away = state(tap={"binding:host_id": "peer"})
    host.use(away | taps(("a", "OUT"), taas_id=KEY))
    frame = frames.udp(A, B, OPEN)

    def sent():
        return untunnelled(host.exchange("a", frame)["underlay"])

    assert sent() == [(peer.ip, KEY, tagged(frame, 1)) for peer in (PEER, OTHER_PEER)]
    assert host.exchange("underlay", tunnelled(tagged(frame, 2), KEY)) == {}
    host.box.settle()
    assert sent() == [(PEER.ip, KEY, tagged(frame, 0))]


def test_a_collectors_host_takes_copies_from_its_peers_and_answers_a_flood(host):
    host.use(state() | taps(collector="far", taas_id=KEY))
    frame = frames.udp(A, B, REFUSED)
    assert host.exchange("underlay", tunnelled(tagged(frame, 0), KEY)) == {"far": [frame]}
    arrived = host.exchange("underlay", tunnelled(tagged(frame, 1), KEY))
    assert arrived["far"] == [frame]
    assert untunnelled(arrived["underlay"]) == [(PEER.ip, KEY, tagged(frame, 2))]
    stranger = PEER._replace(ip="192.0.2.99")
    for other in (
        tunnelled(frame, KEY),
        tunnelled(tagged(frame, 0), KEY + 1),
        tunnelled(tagged(frame, 0), KEY, stranger),
        tunnelled(tagged(frames.udp(A, FAR, REFUSED), 0), KEY),
    ):
        assert host.exchange("underlay", other) == {}


def test_no_copy_enters_a_network_that_has_the_taps_key(host):
    desired = state(tap={"binding:host_id": "peer"}) | taps(("a", "OUT"), taas_id=KEY)
    desired["networks"][1] |= {"provider:network_type": "vxlan", "provider:segmentation_id": KEY}
    host.use(desired)
    assert host.reached("a", "b") == {"b"}
    assert f"key {KEY} is also that of network other" in str(host.agent.port("a")["warnings"])
    frame = frames.udp(ENDS["tap"], FAR, OPEN)
    assert host.exchange("underlay", tunnelled(frame, KEY)) == {"far": [frame]}


@pytest.mark.parametrize("direction", ["egress", "ingress"])
def test_explain_names_each_copy_and_follows_the_original_to_its_end(host, direction):
    desired = state(tap={"binding:host_id": "peer"}) | mirror("gre", BOTH=5)
    collectors = {"away": "tap", "near": "far"}
    desired["tap_services"] = [{"id": id_, "port_id": at} for id_, at in collectors.items()]
    desired["tap_flows"] = [{"id": s, "tap_service_id": s, "source_port": "a"} for s in collectors]
    host.use(desired)
    question = {"port": "a", "direction": direction, "protocol": "udp", "remote": B.ip}
    answer = host.agent.request("POST", "/v1/explain", question | {"dst_port": OPEN, "trace": True})
    assert sorted(answer["extensions"]) == [
        f"{direction}-tap copies it to tap service away, by way of every peer",
        f"{direction}-tap copies it to tap service near, at port far",
        f"{direction}-tap mirrors it to {PEER.ip}",
    ]
    last = {"egress": ("forwarding", "output"), "ingress": ("ingress-tap", "input")}[direction]
    assert tuple(step["function"] for step in answer["trace"]["path"][-2:]) == last
    assert "port=far" not in str(answer["trace"]["path"])


def gre(host, sender, frame):
    """The protocol type of each GRE packet that left, and all that follows it."""
    left = host.exchange(sender, frame).get("underlay", ())
    return [(packet[36:38].hex(), packet[38:]) for packet in left if packet[23] == 47]


def test_a_gre_mirror_has_a_key_for_each_direction(host):
    host.use(state() | mirror("gre", IN=101, OUT=102))
    out, back = frames.udp(A, B, OPEN), frames.udp(B, A, OPEN)
    wait_until(lambda: gre(host, "a", out) and gre(host, "b", back), "the tunnels")
    assert gre(host, "a", out) == [("6558", (102).to_bytes(4) + out)]
    assert gre(host, "b", back) == [("6558", (101).to_bytes(4) + back)]
    assert gre(host, "b", frames.udp(B, A, REFUSED)) == []

    host.use(state())
    wait_until(lambda: "tm-" not in host.box.vsctl("list-ports", "br-int"), "the tunnels to go")
    assert host.reached("a", "b") == {"b"}


def test_a_gre_mirror_neither_enters_a_gre_network_nor_takes_its_packets():
    desired = state() | mirror("gre", IN=101, OUT=102)
    desired["networks"][1] |= {"provider:network_type": "gre", "provider:segmentation_id": 102}
    with Sandbox() as box:
        underlay = add_underlay(box)
        host = Lab(box, config([], UPLINKS + 'tunnel_types = ["gre"]'), desired)
        host.wires["underlay"] = underlay
        wait_until(lambda: gre(host, "b", frames.udp(B, A, OPEN)), "the mirror's other tunnel")
        assert gre(host, "a", frames.udp(A, B, OPEN)) == []
        frame = frames.udp(TAP, FAR, OPEN)
        from_peer = frames.ip(PEER, HERE, 47, struct.pack("!HHI", 0x2000, 0x6558, 102) + frame)
        assert host.exchange("underlay", from_peer) == {"far": [frame]}
        assert "key 102: it is also that of network other" in host.agent.port("a")["warnings"][0]


def test_an_erspan_mirror_carries_its_session_and_the_stock_agents_index(host):
    host.use(state() | mirror("erspanv1", BOTH=102))
    for sender, frame in (("a", frames.udp(A, B, OPEN)), ("b", frames.udp(B, A, OPEN))):
        [(protocol, rest)] = wait_until(lambda: gre(host, sender, frame), "the tunnel")  # noqa: B023
        _, version, session, index = struct.unpack("!IHHI", rest[:12])
        assert (protocol, version >> 12, session & 0x3FF, index) == ("88be", 1, 102, 0x102)
        assert rest[12:] == frame


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (taps(("nobody", "IN")), "source_port: port 'nobody' does not exist"),
        (taps(("a", "SIDEWAYS")), "direction"),
        (taps(collector="nobody"), "port_id: port 'nobody' does not exist"),
        (mirror("gre"), "directions: needs a tunnel id"),
        (mirror("gre", UP=1), "UP"),
        (mirror("erspanv1", IN=1024), "an ERSPAN session is at most 1023"),
    ],
)
def test_bad_input_is_refused_by_name(host, objects, message):
    with pytest.raises(AgentError, match=message):
        host.agent.apply(state() | objects)


def test_the_derived_key_never_changes():
    """Hosts of different releases must agree on it."""
    assert TapService("ids", "port").key == 16_426_904


def test_a_provider_networks_port_is_tapped_from_another_host_across_an_agents_restart():
    """LP 2034445: a frame from the physical network reaches both the port and the collector."""
    with Sandbox() as one, Sandbox() as two:
        addresses = one.join(two).addresses
        one.add_bridge("br-ex")
        outside = one.add_wire(None, bridge="br-ex")
        desired = state() | taps(("a", "BOTH"), collector="far")
        desired["networks"][0] |= {
            "provider:network_type": "vlan",
            "provider:physical_network": "physnet",
            "provider:segmentation_id": 7,
        }
        desired["ports"] = [
            port(name, **{"binding:host_id": on}) for name, on in (("a", "0"), ("far", "1"))
        ]
        agents, wires = [], []
        for number, (box, name) in enumerate(((one, "a"), (two, "far"))):
            text = f'host = "{number}"\n[uplinks]\nlocal_ip = "{addresses[number]}"\n'
            text += f'peers = {{ "{1 - number}" = "{addresses[1 - number]}" }}\n'
            text += 'bridge_mappings = { physnet = "br-ex" }' if box is one else ""
            agents.append(box.start_agent(config=text))
            agents[-1].apply(desired)
            wires.append(box.add_wire(name))
            agents[-1].wait_for(name, "complete")
        frame = frames.udp(B, A, OPEN)

        def works():
            return one.exchange(outside, tagged(frame, 7)) == {wire: [frame] for wire in wires}

        wait_until(works, "the copies")
        assert one.delivered(outside, tagged(frames.udp(B, A, REFUSED), 7)) == set()
        agents[0].stop()
        assert works()
        agents[0].start()
        agents[0].wait_for("a", "complete")
        assert works()
        assert [agent.cli("verify").returncode for agent in agents] == [0, 0]


def test_taps_return_after_a_restart_of_the_switch():
    with lab(desired=state() | taps(("a", "OUT"))) as host:
        before = host.contents()
        host.box.restart_vswitchd()
        wait_until(lambda: host.contents() == before, "the flows to return")
        host.settle()
        assert host.reached("a", "b") == {"b", "tap"}
