"""A function that fails harms as little as it can, and is reported. On the real agent."""

import itertools

import pytest

from portwright.pipeline import (
    DROP,
    EGRESS,
    INGRESS,
    IPV4,
    NEXT,
    Answer,
    Drops,
    Function,
    Limit,
    Record,
    SendToAgent,
    Set,
    Slot,
    Table,
    fields,
    on_port,
)
from portwright.testing import frames, wait_until
from tests.pipeline.lab import ENDS, NAMES, OPEN, REFUSED, UNSENDABLE, header, lab, state, udp_to

ALL_UP = dict.fromkeys(NAMES, "complete")
CALL = 1500


def fail_if(condition):
    if condition:
        raise RuntimeError("on purpose")


class Fragile(Function):
    """Marks what a port sends, and fails in the way that the port's or the network's name says."""

    name, direction = "fragile", EGRESS
    table = Table(miss=NEXT)
    drops = Drops()

    def network_flows(self, network):
        fail_if(network.name == "network_flows")
        return ()

    def port_flows(self, port):
        here, way = on_port(port), port.port.name
        yield self.table.flow([here, IPV4], Set(fields.IP_TTL, 7), NEXT)
        yield self.table.flow([here, *udp_to(CALL)], SendToAgent(), NEXT, priority=200)
        yield self.drops.flow([here, *udp_to(UNSENDABLE)], SendToAgent("dropped"))
        fail_if(way == "port_flows")
        bad = {
            "normal": ([here], "NORMAL"),
            "bare match": ([here, IPV4, fields.TCP_DST.eq(22)], NEXT),
            "bare write": ([here], Set(fields.IP_DSCP, 1), NEXT),
            "read-only": ([here], Set(fields.ETH_TYPE, 1), NEXT),
        }
        if way in bad:
            yield self.table.flow(*bad[way], priority=300)

    def port_changed(self, old, new):
        fail_if(new is None or new.port.name == "port_changed")

    def network_changed(self, old, new):
        fail_if(new is None or new.name == "network_changed")

    def on_packet(self, event):
        way = event.port.port.name
        if event.topic == "dropped":
            return [Record("dropped", {"port": event.port.id})]
        fail_if(way == "on_packet")
        if way == "own socket":
            raise ConnectionError("on purpose")
        return {"endless": itertools.repeat(Record("more")), "stub": [Answer(b"x")]}.get(way, [1])


class Steady(Function):
    name, direction = "steady", EGRESS
    table = Table(miss=NEXT)

    def flows(self):
        yield self.table.flow([IPV4], Set(fields.IP_DSCP, 5), NEXT)


class Guard(Function):
    """A filter for port b alone."""

    name, direction, slot = "guard", INGRESS, Slot.FILTER
    table = Table(miss=NEXT)

    def serves(self, port):
        return port.id == "b"

    def port_flows(self, port):
        fail_if(port.port.name == "guard")
        return ()

    def port_changed(self, old, new):
        fail_if(new and new.port.name == "guard told")

    def network_flows(self, network):
        return self._fail_if(network.name == "guard")

    def group_flows(self, group):
        return self._fail_if(group.id == "group_flows")

    def clause_flows(self, clause):
        return self._fail_if(clause.rule_set.group == "clause_flows")

    def member_flows(self, member):
        return self._fail_if(member.remote.id == "member_flows")

    def _fail_if(self, condition):
        fail_if(condition)
        return ()


class Insisting(Function):
    """Makes the fragile function a must for port tap."""

    name, direction, slot, needs = "insisting", EGRESS, Slot.FILTER, ("fragile",)

    def serves(self, port):
        return port.id == "tap"


class Stillborn(Function):
    name, direction = "stillborn", EGRESS
    table = Table(miss=DROP)

    def flows(self):
        raise RuntimeError("on purpose")


class Dependent(Function):
    name, direction, needs = "dependent", EGRESS, ("stillborn",)
    table = Table(miss=DROP)


class Refused(Function):
    name, direction = "refused", INGRESS
    table = Table(miss=DROP)

    def flows(self):
        yield self.table.flow([fields.UDP_DST.eq(1)], Limit(1), NEXT)


class StillbornGuard(Stillborn):
    name, slot = "stillborn-guard", Slot.FILTER

    def serves(self, port):
        return port.id == "b"


@pytest.fixture(scope="module")
def shared():
    with lab(Fragile, Steady, Guard, Insisting) as running:
        yield running


@pytest.fixture
def host(shared):
    """Every test ends by mending its state, and so tests recovery."""
    before = shared.contents()
    yield shared
    shared.agent.apply(state(), prune=True)
    shared.settle()
    assert shared.quarantined() == {}
    assert shared.phases() == ALL_UP
    assert marks(shared, "a", "b") == marks(shared, "b", "a") == (7, 5)
    assert [len(part) for part in shared.contents()] == [len(part) for part in before]


def marks(host, sender, target):
    """The TTL, which the fragile function sets, and the DSCP, which the steady one does."""
    [frame] = host.exchange(sender, frames.udp(ENDS[sender], ENDS[target], OPEN))[target]
    return header(frame, fields.IP_TTL), header(frame, fields.IP_DSCP)


def assert_only_a_skips_it(host, cause):
    wait_until(host.quarantined, "the quarantine")
    host.settle()
    [(where, found)] = host.quarantined().items()
    assert where == ("fragile", "port a")
    assert cause in found
    assert cause in host.agent.port("a")["warnings"][0]
    assert cause in host.agent.log
    assert host.phases() == ALL_UP
    assert marks(host, "a", "b") == (64, 5)
    assert marks(host, "c", "b") == (7, 5)
    assert host.reached("a", "b", REFUSED) == set()


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ("port_flows", "RuntimeError: on purpose"),
        ("port_changed", "RuntimeError: on purpose"),
        ("normal", "in fragile.table, NORMAL would bypass"),
        ("bare match", "tcp_dst needs a match on TCP (ip_proto=6)"),
        ("bare write", "ip_dscp needs a match on IPv4 or IPv6"),
        ("read-only", "in fragile.table, Open vSwitch lets no flow write eth_type"),
    ],
)
def test_a_failure_for_one_port_makes_only_that_port_skip_only_that_function(host, way, cause):
    host.apply(state(a={"name": way}))
    assert_only_a_skips_it(host, cause)


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ("on_packet", "RuntimeError: on purpose"),
        ("own socket", "ConnectionError: on purpose"),
        ("endless", "more than 64 replies"),
        ("stub", "no Ethernet frame"),
        ("other", "neither an Answer nor a Record"),
    ],
)
def test_a_failing_packet_handler_loses_that_packet_and_no_flow(way, cause):
    with lab(Fragile, Steady, desired=state(a={"name": way})) as host:
        for _ in range(5):
            assert host.reached("a", "b", CALL) == {"b"}
        wait_until(lambda: cause in host.agent.log, "the complaint")
        assert host.quarantined() == {}
        assert marks(host, "a", "b") == (7, 5)
        assert host.agent.log.count("Traceback") == 1


def test_a_quarantined_function_hears_no_more_of_the_ports_drops(host):
    host.apply(state(a={"name": "port_changed"}))
    for sender in "ac":
        host.reached(sender, "b", UNSENDABLE)
    host.wait_for_record("fragile", message="dropped", port="c")
    assert not [record for record in host.records("fragile") if record.get("port") == "a"]


@pytest.mark.parametrize("way", ["network_flows", "network_changed"])
def test_a_failure_for_a_network_spares_other_networks(host, way):
    host.apply({"networks": [{"id": "net", "name": way}]})
    assert host.quarantined().keys() == {("fragile", "network net")}
    assert marks(host, "a", "b") == marks(host, "c", "b") == (64, 5)
    assert marks(host, "far", "tap") == (7, 5)


def test_a_failure_over_what_has_gone_harms_nothing(host):
    host.agent.delete("ports", "far", "tap")
    assert host.quarantined() == {}
    assert marks(host, "a", "b") == (7, 5)


def in_group(group, **rule):
    desired = state(**{name: {"security_groups": ["udp", group]} for name in "bc"})
    rules = [{"direction": "ingress", "protocol": "icmp", **rule}]
    desired["security_groups"].append({"id": group, "security_group_rules": rules})
    return desired | {"address_groups": [{"id": "member_flows", "addresses": ["192.0.2.0/24"]}]}


@pytest.mark.parametrize(
    "desired",
    [
        state(b={"name": "guard"}, c={"name": "guard"}),
        state(b={"name": "guard told"}),
        state() | {"networks": [{"id": "net", "name": "guard"}]},
        in_group("group_flows"),
        in_group("clause_flows"),
        in_group("any", remote_address_group_id="member_flows"),
    ],
    ids=["port", "port_changed", "network", "group", "clause", "member"],
)
def test_a_failing_filter_closes_the_ports_that_it_serves_and_no_others(host, desired):
    host.apply(desired)
    host.apply({"ports": [state(a={"name": "a bystander changes"})["ports"][0]]})
    assert host.phases() == ALL_UP | {"b": "error"}
    assert "function guard failed" in host.agent.port("b")["error"]
    assert host.reached("a", "b") == host.reached("b", "a") == set()
    assert host.reached("a", "c") == {"c"}
    assert host.reached("a", "c", REFUSED) == set()


def test_a_filter_that_needs_a_failed_function_closes_the_port(host):
    host.apply(state(tap={"name": "port_flows"}))
    assert host.phases() == ALL_UP | {"tap": "error"}
    assert "it needs fragile, which failed" in host.agent.port("tap")["error"]
    assert host.reached("tap", "far") == set()


def test_a_replugged_port_stays_closed_until_its_filter_takes_it(host):
    host.apply(state(b={"name": "guard told"}))
    host.wires["b"].unplug()
    host.agent.wait_for("b", "waiting")
    assert host.quarantined() == {}
    host.wires["b"].plug()
    host.agent.wait_for("b", "error")


def test_a_flow_that_no_function_owns_is_reported_and_removed(host):
    before = host.box.flows()
    host.box.ofctl("add-flow", host.box.bridge, "table=0,priority=999,cookie=0x77,actions=drop")
    wait_until(lambda: host.box.flows() == before, "the flow to go")
    report = "no function owns the flow table=0,priority=999,cookie=0x77"
    assert report in [repair["what"] for repair in host.agent.status()["repairs"]["recent"]]
    assert report in host.agent.cli("status").stdout


def test_functions_that_fail_from_the_start_leave_the_host_running():
    with lab(Stillborn, Dependent, Refused, StillbornGuard, Steady) as host:
        failed = ("stillborn", "refused", "stillborn-guard")
        assert host.quarantined().keys() == {(name, "this host") for name in failed}
        assert "it needs stillborn, which failed" in str(host.agent.port("a")["warnings"])
        assert host.phases() == ALL_UP | {"b": "error"}
        assert marks(host, "a", "c") == (64, 5)
        assert host.reached("a", "b") == host.reached("a", "c", REFUSED) == set()
        before = host.contents()
        assert before[2] == []  # The refused flow's meter has gone with it.
        host.restart()
        assert host.contents() == before
