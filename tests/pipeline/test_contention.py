"""The report on functions that work against each other."""

import pytest

from portwright.pipeline import (
    CONSUME,
    DROP,
    EGRESS,
    INGRESS,
    IPV4,
    NEXT,
    Copy,
    Function,
    Goto,
    Pop,
    Push,
    Redirect,
    Reflect,
    Register,
    Role,
    Set,
    Slot,
    Spread,
    Table,
    fields,
)
from portwright.pipeline.manager.conflicts import find_contention, find_undeliverable
from tests.pipeline.lab import manager_of, udp_to

ARP = fields.ETH_TYPE.eq(0x0806)
TTL = fields.IP_TTL
WRITE = Set(TTL, 1), NEXT


def function(name, match, *actions, miss=NEXT, **attributes):
    def flows(self):
        yield self.table.flow(match, *actions)

    # One role for all, so that their names decide the order.
    declared = {"name": name, "direction": EGRESS, "role": Role.TAKE, "table": Table(miss=miss)}
    return type(name, (Function,), declared | {"flows": flows} | attributes)


def report(*kinds):
    manager = manager_of(*kinds)
    assert not manager.quarantine
    return [(c.kind, c.first, c.second, c.declared) for c in find_contention(manager)]


@pytest.mark.parametrize("actions", [WRITE, (Spread((WRITE,)),)])
def test_two_writers_of_a_field_need_an_order(actions):
    found = report(function("x", [IPV4], *WRITE), function("y", [IPV4], *actions))
    assert found == [("write", "x", "y", False)]


@pytest.mark.parametrize(
    "order",
    [{"before": ("x",)}, {"after": ("between",)}, {"slot": Slot.PREFILTER}, {"direction": INGRESS}],
)
def test_writers_in_a_declared_order_do_not_contend(order):
    between = function("between", [], NEXT, after=("x",))
    writers = function("x", [IPV4], *WRITE), function("y", [IPV4], *WRITE, **order)
    assert report(between, *writers) == []


def test_a_field_that_is_restored_is_not_written():
    borrower = function("y", [IPV4], Push(TTL), Set(TTL, 2), Pop(TTL), NEXT)
    assert report(function("x", [IPV4], *WRITE), borrower) == []


@pytest.mark.parametrize("ending", [DROP, CONSUME, Redirect("b")])
def test_consuming_what_a_later_function_matches_is_reported(ending):
    first = function("x", udp_to(53), ending)
    assert report(first, function("y", [IPV4], NEXT)) == [("consume", "x", "y", False)]
    assert report(first, function("y", [IPV4], NEXT, after=("x",))) == [("consume", "x", "y", True)]
    assert report(first, function("y", udp_to(54), NEXT)) == []
    assert report(first, function("y", [IPV4], NEXT, before=("x",))) == []


def test_a_miss_consumes_too_but_a_filters_drops_are_its_job():
    later = function("y", [IPV4], NEXT)
    assert report(function("x", udp_to(53), NEXT, miss=DROP), later)[0][:3] == ("consume", "x", "y")
    assert report(function("x", udp_to(53), DROP, slot=Slot.FILTER), later) == []


def responder(name, address, **attributes):
    """It picks out ARP in one table and answers in the next, as a real one would."""

    def flows(self):
        yield self.table.flow([ARP], Set(self.asked, 1), Goto(self.answers))
        match = [self.asked.eq(1), ARP, fields.ARP_TPA.eq(address)]
        answer = Set(fields.ARP_OP, 2), Set(fields.ARP_SPA, address), Reflect()
        yield self.answers.flow(match, *answer)

    tables = {"answers": Table(miss=NEXT), "asked": Register()}
    return function(name, [], flows=flows, **tables, **attributes)


@pytest.mark.parametrize("slot", [Slot.POSTFILTER, Slot.FORWARDING])
def test_responders_contend_only_for_one_address(slot):
    first = responder("x", 1, slot=slot)
    assert report(first, responder("y", 2, slot=slot)) == []
    assert report(first, responder("y", 1, slot=slot)) == [("consume", "x", "y", False)]


def test_writers_of_different_packets_do_not_contend():
    assert report(function("x", udp_to(53), *WRITE), function("y", udp_to(54), *WRITE)) == []


def test_the_second_writer_is_judged_on_what_the_first_has_written():
    first = function("x", udp_to(53), Set(fields.UDP_DST, 54), NEXT)
    back = Set(fields.UDP_DST, 55), NEXT
    assert report(first, function("y", udp_to(53), *back)) == []
    assert report(first, function("y", udp_to(54), *back)) == [("write", "x", "y", False)]


def test_packets_that_a_higher_flow_lets_pass_are_not_taken():
    first = function("x", udp_to(53), NEXT, miss=DROP)
    assert report(first, function("y", udp_to(53), NEXT)) == []
    assert report(first, function("y", udp_to(54), NEXT)) == [("consume", "x", "y", False)]


def test_the_built_in_functions_do_not_contend():
    assert report() == []


@pytest.mark.parametrize(
    ("actions", "detail"),
    [
        ((Copy("tap"), Redirect("b")), None),
        ((Copy("tpa"), NEXT), "x.table cannot copy to tpa: no such port is up on this host"),
        ((Copy("b"), NEXT), "x.table cannot copy to b: that port has port security on"),
        ((Spread(((Redirect("z"),),)),), "x.table cannot redirect to z: no such port is up"),
    ],
)
def test_a_port_that_cannot_get_its_packets_is_reported(actions, detail):
    found = find_undeliverable(manager_of(function("x", [IPV4], *actions)))
    assert [each.detail[: len(detail)] for each in found] == ([detail] if detail else [])
