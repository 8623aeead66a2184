"""Each helper, on real packets. One agent runs them all; each acts on a UDP port of its own."""

import time

import pytest

from portwright.pipeline import (
    CONSUME,
    DESTINATION,
    DONE,
    DROP,
    EGRESS,
    INGRESS,
    IPV4,
    NEXT,
    PORT,
    SOURCE,
    Answer,
    Call,
    Commit,
    Copy,
    Drops,
    Function,
    Goto,
    Label,
    Learn,
    Learned,
    Limit,
    Lookup,
    Move,
    Pop,
    Push,
    Record,
    Redirect,
    Reflect,
    Register,
    SendToAgent,
    Set,
    Settings,
    Slot,
    Spread,
    Table,
    Track,
    fields,
    on_port,
    parse_frame,
    parse_mac,
)
from portwright.testing import frames, wait_until
from tests.pipeline.lab import (
    EVERYONE,
    FAR,
    REFUSED,
    UNSENDABLE,
    A,
    B,
    C,
    header,
    lab,
    state,
    udp_to,
)

SET, MOVE, SWAP, COPY, COPY_TO_VM, EARLY_COPY, REDIRECT, NOWHERE, LOOP, REFLECT = range(1001, 1011)
LIMIT, FLOOD_LIMIT, SPREAD, KNOCK, GUARDED, ASK, CHATTER, COLOUR, EXITS, BLOCKED = range(1011, 1021)
TRACKED, NOTED, CONSUMED = 1021, 1022, 1023
BURST = 5


class Early(Function):
    name, direction, slot = "early", EGRESS, Slot.PREFILTER
    table = Table(miss=NEXT)

    def flows(self):
        for number in (EARLY_COPY, UNSENDABLE):
            yield self.table.flow(udp_to(number), Copy("c", readdress=True), Copy("tap"), NEXT)


class Sender(Function):
    name, direction = "sender", EGRESS
    table = Table(miss=NEXT)

    def flows(self):
        flow, ports = self.table.flow, (fields.UDP_SRC, fields.UDP_DST)
        yield flow(udp_to(SET), Set(fields.IP_TTL, 7), NEXT)
        yield flow(udp_to(MOVE), Move(fields.UDP_DST, fields.UDP_SRC), NEXT)
        yield flow(udp_to(SWAP), *map(Push, ports), *map(Pop, ports), NEXT)
        yield flow(udp_to(COPY), Copy("tap"), Set(fields.IP_TTL, 7), NEXT)
        yield flow(udp_to(COPY_TO_VM), Copy("c", readdress=True), NEXT)
        for number in (REDIRECT, REFUSED + 1, UNSENDABLE + 1):
            yield flow(udp_to(number), Redirect("far"))
        yield flow(udp_to(NOWHERE), Redirect("absent"))
        yield flow(udp_to(REFLECT), Move(fields.ETH_SRC, fields.ETH_DST), Reflect())
        yield flow(udp_to(LIMIT), Limit(1, BURST, packets=True), NEXT)
        branches = tuple((Set(fields.IP_TTL, n), Redirect(to)) for n, to in enumerate("bc", 1))
        yield flow(udp_to(SPREAD), Spread(branches))
        yield flow(udp_to(BLOCKED), DROP)


class Receiver(Function):
    name, direction = "receiver", INGRESS
    table = Table(miss=NEXT)

    def port_flows(self, port):
        here = on_port(port)
        if partner := {"b": "c", "c": "b"}.get(port.id):
            yield self.table.flow([here, *udp_to(LOOP)], Redirect(partner))
        if port.id == "tap":
            yield self.table.flow([here, *udp_to(COPY)], Copy("tap"), NEXT)
        if port.id == "b":
            yield self.table.flow([here, *udp_to(FLOOD_LIMIT)], Limit(1, BURST, True), NEXT)


class Knocking(Function):
    """Opens a UDP port to the addresses that have knocked."""

    name, direction = "knocking", INGRESS
    ask = Table(miss=DONE)
    decide = Table(miss=DROP)
    visitors = Learned()
    known = Register()

    def flows(self):
        yield self.ask.flow(udp_to(GUARDED), Call(self.visitors), NEXT)
        yield self.decide.flow([self.known.eq(1)], DONE)

    def port_flows(self, port):
        source = (fields.ETH_TYPE, 0x0800), (fields.IPV4_SRC, fields.IPV4_SRC)
        learn = Learn(self.visitors, match=source, load=((self.known, 1),), limit=1)
        if port.id == "b":
            yield self.ask.flow([on_port(port), *udp_to(KNOCK)], learn, DROP)


class Oracle(Function):
    name, direction = "oracle", EGRESS
    table = Table(miss=NEXT)
    drops = Drops()

    def port_flows(self, port):
        here = on_port(port)
        yield self.table.flow([here, *udp_to(ASK)], SendToAgent("ask"), DROP)
        yield self.table.flow([here, *udp_to(CHATTER)], SendToAgent("chatter", 1, BURST), NEXT)
        yield self.table.flow([here, *udp_to(CONSUMED)], SendToAgent("taken"), CONSUME)
        for number in (BLOCKED, UNSENDABLE + 2, CONSUMED):
            yield self.drops.flow([here, *udp_to(number)], SendToAgent("dropped"))

    def on_packet(self, event):
        packet = parse_frame(event.frame, self.direction)
        if event.topic == "ask":
            yield Answer(frames.udp(B, A, REFUSED, payload=b"unasked"))
            yield Answer(frames.udp(B, A, packet.src_port, ASK, payload=b"answer"))
        facts = {"topic": event.topic, "port": event.port.id, "by": event.dropped_by}
        yield Record("seen", facts | {"verdict": event.explain(packet).verdict})


class Painter(Function):
    name, direction = "painter", EGRESS
    table = Table(miss=NEXT)
    shade = Lookup(public=True)
    colour = Label(public=True)
    ttl = Register(8, public=True)

    def flows(self):
        yield self.shade.flow([], Set(self.ttl, 9))

    def port_flows(self, port):
        yield self.table.flow([on_port(port)], Set(self.colour, ("of", port.id)), NEXT)


class Critic(Function):
    """Its name sorts before the painter's, whose field it needs."""

    name, direction = "critic", EGRESS
    needs = (Painter.colour, Painter.ttl, Painter.shade)
    table = Table(miss=NEXT)

    def flows(self):
        shade = Call(Painter.shade), Move(Painter.ttl, fields.IP_TTL)
        yield self.table.flow([Painter.colour.eq(("of", "a")), *udp_to(COLOUR)], *shade, NEXT)


class Maze(Function):
    name, direction = "maze", INGRESS
    first = Table(miss=DONE)
    second = Table(miss=DROP)
    third = Table(miss=NEXT)

    def flows(self):
        for source, ending in enumerate((NEXT, DONE, Goto(self.third)), start=1):
            yield self.first.flow([*udp_to(EXITS), fields.UDP_SRC.eq(source)], ending)
        yield self.third.flow([IPV4, SOURCE.eq("a")], Set(fields.IP_TTL, 3), NEXT)


class Detour(Function):
    name, direction, slot = "detour", EGRESS, Slot.FORWARDING
    after = ("forwarding",)
    table = Table(miss=NEXT)

    def flows(self):
        for source, to in enumerate(("c", "far"), start=1):
            readdress = Set(fields.ETH_DST, parse_mac({"c": C, "far": FAR}[to].mac))
            match = [*udp_to(1100), fields.UDP_SRC.eq(source)]
            yield self.table.flow(match, readdress, Set(DESTINATION, to), NEXT)


class Tracker(Function):
    """A second filter that uses conntrack, ahead of the firewall. It marks repeated packets."""

    name, direction, slot, conntrack_mark = "tracker", EGRESS, Slot.FILTER, 0x100
    before = ("anti-spoofing",)
    track = Table(miss=DONE)
    state = Table(miss=DONE)

    def flows(self):
        for number in (TRACKED, UNSENDABLE + 3):
            yield self.track.flow(udp_to(number), Track(self.state))
        yield self.state.flow([IPV4, fields.CT_MARK.eq(0, 0x100)], Commit(0x100), DONE)
        yield self.state.flow([IPV4, fields.CT_MARK.eq(0x100, 0x100)], Set(fields.IP_TTL, 2), DONE)


class Forgetful(Function):
    """Notes the sender at b, and redirects to c, where the note must be blank again."""

    name, direction = "forgetful", INGRESS
    note = Table(miss=NEXT)
    act = Table(miss=NEXT)
    sender = Label(16, pool="port")

    def flows(self):
        yield self.note.flow([PORT.eq("b"), *udp_to(NOTED)], Move(SOURCE, self.sender), NEXT)
        yield self.act.flow([self.sender.eq("a")], Redirect("c"))


class DiarySettings(Settings, frozen=True):
    path: str


class Diary(Function):
    name, direction, settings_type = "diary", EGRESS, DiarySettings

    def port_changed(self, old, new):
        self._note("port", *(port and f"{port.id}:{port.port.name}" for port in (old, new)))

    def network_changed(self, old, new):
        self._note("network", *(net and f"{net.id}:{net.name}" for net in (old, new)))

    def _note(self, *words):
        with open(self.settings.path, "a") as file:  # noqa: PTH123
            print(*words, file=file)


ALL = (Early, Sender, Receiver, Knocking, Oracle, Painter, Critic, Maze, Detour, Tracker, Forgetful)


@pytest.fixture(scope="module")
def host():
    with lab(*ALL) as running:
        assert running.quarantined() == {}
        yield running


def arrival(host, number, source=5000):
    [(receiver, [frame])] = host.exchange("a", frames.udp(A, B, number, source)).items()
    assert receiver == "b"
    return frame


def test_set_changes_a_field(host):
    assert header(arrival(host, SET), fields.IP_TTL) == 7
    assert arrival(host, 1000) == frames.udp(A, B, 1000, 5000)


def test_move_copies_a_field(host):
    assert arrival(host, MOVE) == frames.udp(A, B, MOVE, MOVE)


def test_push_and_pop_swap_fields_and_the_receiver_judges_the_result(host):
    assert arrival(host, SWAP, 1500) == frames.udp(A, B, 1500, SWAP)
    assert host.reached("a", "b", SWAP, source_port=REFUSED) == set()


def test_next_done_and_goto_lead_where_they_say(host):
    assert host.reached("a", "b", EXITS, source_port=1) == set()
    assert header(arrival(host, EXITS, 2), fields.IP_TTL) == 64
    assert header(arrival(host, EXITS, 3), fields.IP_TTL) == 3


def test_a_copy_is_the_packet_as_it_stood_and_is_not_copied_again(host):
    sent = frames.udp(A, B, COPY)
    arrived = host.exchange("a", sent)
    assert arrived.keys() == {"b", "tap"}
    assert arrived["tap"] == [sent]
    assert [header(frame, fields.IP_TTL) for frame in arrived["b"]] == [7]


def test_a_secured_port_gets_no_copy_even_if_its_rules_allow_the_packet(host):
    assert host.reached("a", "b", COPY_TO_VM) == {"b"}
    assert host.reached("a", "c", COPY_TO_VM) == {"c"}


def test_a_copy_before_the_filter_takes_no_forged_or_denied_packet_to_a_vm(host):
    forged = A._replace(ip="192.0.2.99")
    assert host.exchange("a", frames.udp(forged, C, EARLY_COPY)).keys() == {"tap"}
    assert host.reached("a", "b", UNSENDABLE) == {"tap"}
    assert host.reached("a", "b", EARLY_COPY) == {"b", "tap"}


def test_a_redirect_crosses_networks_and_both_firewalls_apply(host):
    readdressed = frames.udp(A, B._replace(mac=FAR.mac), REDIRECT)
    assert host.exchange("a", frames.udp(A, B, REDIRECT)) == {"far": [readdressed]}
    assert host.reached("a", "b", REFUSED + 1) == set()
    assert host.reached("tap", "far", UNSENDABLE + 1) == set()


def test_a_redirect_to_a_port_that_is_not_up_drops(host):
    assert host.reached("a", "b", NOWHERE) == set()
    assert host.reached("a", "b") == {"b"}


def test_ports_that_redirect_to_each_other_make_no_loop(host):
    assert host.reached("a", "b", LOOP) == set()
    assert host.reached("b", "a", LOOP) == {"a"}
    assert "translation" not in (host.box.rundir / "ovs-vswitchd.log").read_text()


def test_reflect_returns_a_packet_to_its_sender(host):
    assert host.reached("a", "b", REFLECT) == {"a"}


def test_a_forwarding_function_chooses_the_receiver_within_the_network(host):
    assert host.reached("a", "b", 1100, source_port=1) == {"c"}
    assert host.reached("a", "b", 1100, source_port=2) == set()


def allowance(start):
    """The most that a limit of one packet a second can have passed since `start`."""
    return BURST + 1 + time.monotonic() - start


def test_a_limit_drops_the_excess(host):
    start = time.monotonic()
    arrived = host.exchange("a", [frames.udp(A, B, LIMIT)] * 200)
    assert BURST <= len(arrived["b"]) <= allowance(start)


def test_one_limited_receiver_does_not_cut_a_flood_short(host):
    start = time.monotonic()
    for sender, end, other in (("a", A, "c"), ("c", C, "a")):  # Seats on both sides of b's.
        arrived = host.exchange(sender, [frames.udp(end, EVERYONE, FLOOD_LIMIT)] * 100)
        assert len(arrived[other]) == 100
        assert (BURST if sender == "a" else 0) <= len(arrived.get("b", ())) <= allowance(start)


def test_a_spread_uses_every_branch_and_keeps_each_connection_on_one(host):
    arrived = host.exchange("a", [frames.udp(A, B, SPREAD, 5000 + n) for n in range(64)] * 2)
    ports = {name: {header(f, fields.UDP_SRC) for f in arrived[name]} for name in arrived}
    assert ports.keys() == {"b", "c"}
    assert not ports["b"] & ports["c"]
    assert len(arrived["b"]) + len(arrived["c"]) == 128
    assert {header(frame, fields.IP_TTL) for frame in arrived["c"]} == {2}


def test_a_port_teaches_up_to_its_limit_and_the_lesson_goes_with_it(host):
    def admitted():
        host.box.settle()
        return {name for name in "ac" if host.reached(name, "b", GUARDED)}

    assert admitted() == set()
    for name in "ac":
        assert host.reached(name, "b", KNOCK) == set()
    assert admitted() == {"a"}
    host.agent.delete("ports", "b")
    host.apply(state())
    assert admitted() == set()


def test_an_answer_passes_the_ports_firewall(host):
    wire = host.wires["a"]
    wire.drain()
    wire.send(frames.udp(A, B, ASK, 5000))
    assert wire.receive(30) == frames.udp(B, A, 5000, ASK, payload=b"answer")
    assert host.wires["b"].drain() == []


def test_the_agent_hears_each_port_at_its_own_rate_while_all_packets_go_on(host):
    start = time.monotonic()
    assert len(host.exchange("a", [frames.udp(A, B, CHATTER)] * 200)["b"]) == 200
    host.reached("c", "b", CHATTER)
    host.wait_for_record("oracle", topic="chatter", port="c", by=None)
    heard = [r for r in host.records("oracle") if (r["topic"], r["port"]) == ("chatter", "a")]
    assert BURST <= len(heard) <= allowance(start)


@pytest.mark.parametrize(
    ("number", "by", "verdict"),
    [(BLOCKED, "sender", "allow"), (UNSENDABLE + 2, "egress-firewall", "deny")],
)
def test_a_drops_table_learns_who_dropped_a_packet(host, number, by, verdict):
    assert host.reached("a", "b", number) == set()
    assert host.wait_for_record("oracle", topic="dropped", by=by)["verdict"] == verdict


def test_a_consumed_packet_goes_no_further_and_is_no_drop(host):
    assert host.reached("c", "b", CONSUMED) == set()
    host.wait_for_record("oracle", topic="taken", port="c")
    assert host.reached("c", "b", BLOCKED) == set()
    host.wait_for_record("oracle", topic="dropped", port="c")
    drops = [r for r in host.records("oracle") if (r["topic"], r["port"]) == ("dropped", "c")]
    assert [drop["by"] for drop in drops] == ["sender"]


def test_a_function_reads_the_public_fields_and_lookups_that_it_needs(host):
    assert header(arrival(host, COLOUR), fields.IP_TTL) == 9
    [frame] = host.exchange("c", frames.udp(C, B, COLOUR))["b"]
    assert header(frame, fields.IP_TTL) == 64


def test_registers_start_at_zero_for_the_receiver_of_a_redirect(host):
    assert host.reached("a", "b", NOTED) == {"c"}
    assert host.reached("c", "b", NOTED) == {"b"}


def test_another_filter_shares_conntrack_and_opens_nothing_by_it(host):
    assert [header(arrival(host, TRACKED), fields.IP_TTL) for _ in range(2)] == [64, 2]
    assert host.reached("b", "a", 5000, source_port=TRACKED) == {"a"}
    assert host.reached("a", "b", UNSENDABLE + 3, source_port=5000) == set()
    assert host.reached("b", "a", 5000, source_port=UNSENDABLE + 3) == set()


def test_every_helper_survives_both_restarts_unchanged():
    with lab(*ALL) as host:
        before = flows, groups, meters = host.contents()
        assert flows and groups and meters
        assert host.restart() == 0
        host.box.restart_vswitchd()
        wait_until(lambda: host.contents() == before, "the flows, groups and meters to return")
        host.settle()
        assert host.reached("a", "b", SPREAD) in ({"b"}, {"c"})
        assert host.reached("a", "b", LIMIT) == {"b"}
        host.reached("a", "b", CHATTER)
        host.wait_for_record("oracle", topic="chatter")


def test_a_function_with_its_own_settings_sees_ports_and_networks_change(tmp_path):
    diary = tmp_path / "diary"
    with lab(Diary, settings=f'[extension.diary]\npath = "{diary}"') as host:
        assert {"port None a:", "network None other:"} <= set(diary.read_text().splitlines())
        diary.write_text("")
        host.apply(state(a={"name": "new"}))
        host.agent.delete("ports", "tap")
        host.apply({"networks": [{"id": "other", "name": "new"}]})
        host.agent.delete("ports", "far")
    assert diary.read_text().splitlines() == [
        "port a: a:new",
        "port tap: None",
        "port far: far:",
        "network other: other:new",
        "port far: None",
        "network other:new None",
    ]
