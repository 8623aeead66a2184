"""The report on functions that work against each other."""

import pytest

from portwright.pipeline import (
    DROP,
    EGRESS,
    INGRESS,
    IPV4,
    NEXT,
    Function,
    Pop,
    Push,
    Redirect,
    Set,
    Slot,
    Spread,
    Table,
    fields,
)
from portwright.pipeline.manager.conflicts import find_contention
from tests.pipeline.lab import manager_of, udp_to

TTL = fields.IP_TTL
WRITE = Set(TTL, 1), NEXT


def function(name, match, *actions, miss=NEXT, **attributes):
    def flows(self):
        yield self.table.flow(match, *actions)

    declared = {"name": name, "direction": EGRESS, "table": Table(miss=miss), "flows": flows}
    return type(name, (Function,), declared | attributes)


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


@pytest.mark.parametrize("ending", [DROP, Redirect("b")])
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
