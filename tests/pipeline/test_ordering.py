"""The order of functions: by slot, the operator's lists, declarations, roles and names."""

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
    Limit,
    PipelineError,
    Redirect,
    Reflect,
    Role,
    SendToAgent,
    Set,
    Settings,
    Slot,
    Spread,
    Table,
    fields,
    on_port,
)
from portwright.pipeline.manager.ordering import Order
from portwright.testing import frames
from tests.pipeline.lab import OPEN, A, B, config, lab, udp_to

WATCH, CHANGE, TAKE = Role


def function(name, role=None, **attributes):
    declared = {"name": name, "direction": EGRESS, "role": role, "table": Table(miss=NEXT)}
    return type(name, (Function,), declared | attributes)()


def doing(*actions, **attributes):
    def port_flows(self, port):
        yield self.table.flow([on_port(port), IPV4], *actions)

    return function("x", port_flows=port_flows, **attributes)


def whys(*functions, lists=()):
    order = Order(functions, lists=lists)
    return [(name, position.why) for name, position in order.positions.items()]


def names(*functions, lists=()):
    return "".join(name for name, _ in whys(*functions, lists=lists))


def test_watchers_come_before_changers_and_those_before_takers():
    functions = function("a", TAKE), function("b", CHANGE), function("c", WATCH), function("d")
    assert whys(*functions) == [
        ("c", "first in its slot"),
        ("b", "watch comes before change"),
        ("d", "by name"),
        ("a", "change comes before take"),
    ]


def test_a_watcher_that_waits_for_one_changer_waits_for_nothing_else():
    late = function("w", WATCH, after=("m",))
    others = function("a", TAKE), function("b"), function("m", CHANGE), function("z", WATCH)
    assert names(late, *others) == "zmwba"
    assert dict(whys(late, *others))["w"] == "w declares after m"


def test_slots_outrank_roles():
    assert names(function("a", WATCH), function("b", TAKE, slot=Slot.PREFILTER)) == "ba"


@pytest.mark.parametrize(
    ("actions", "role"),
    [
        ((Copy("tap"), NEXT), WATCH),
        ((SendToAgent(), NEXT), WATCH),
        ((Copy("tap"), Set(fields.IP_TTL, 1), NEXT), CHANGE),
        ((Limit(1), NEXT), CHANGE),
        ((SendToAgent(), DROP), TAKE),
        ((CONSUME,), TAKE),
        ((Reflect(),), TAKE),
        ((Spread(((Redirect("b"),),)),), TAKE),
    ],
)
def test_an_undeclared_role_is_read_from_the_flows(actions, role):
    assert Order([doing(*actions)]).positions["x"][:2] == (role, "flows")


def test_flows_for_a_port_that_the_settings_name_count():
    class Ports(Settings, frozen=True):
        ports: tuple[str, ...] = ("web-1",)

    def port_flows(self, port):
        if port.id in self.settings.ports:
            yield self.table.flow([on_port(port)], Copy("tap"), NEXT)

    order = Order([function("x", settings_type=Ports, port_flows=port_flows)])
    assert order.positions["x"].role is WATCH


@pytest.mark.parametrize(
    "unclear",
    [
        doing(NEXT),
        doing(Copy("tap"), NEXT, item_flows=lambda self, item: ()),
        function("x", port_flows=lambda self, port: 1 / 0),
        function("x", flows=lambda self: iter(lambda: self.table.flow([], NEXT), None)),
        function("x", role="the author's own attribute"),
    ],
)
def test_a_function_that_shows_too_little_stands_between_watchers_and_takers(unclear):
    assert Order([unclear]).positions["x"][:2] == (CHANGE, "default")


def test_no_undeclared_filter_moves_ahead_of_another():
    assert names(function("a", slot=Slot.FILTER), doing(Copy("t"), NEXT, slot=Slot.FILTER)) == "ax"


def test_the_operator_outranks_roles_and_declarations():
    functions = function("a", WATCH, before=("b",)), function("b", before=("c",)), function("c")
    assert names(*functions) == "abc"
    assert names(*functions, lists=[["c", "b"], ["b", "a"]]) == "cba"
    order = Order(functions, lists=[["c", "a"]])
    assert [f.name for f in order.functions] == ["c", "a", "b"]
    assert order.positions["a"].why == "[pipeline] order says so"
    assert order.positions["b"].overruled == ("b declares before c",)


def test_the_operator_can_break_a_cycle_of_declarations():
    functions = function("a", before=("b",)), function("b", before=("a",))
    assert names(*functions, lists=[["a", "b"]]) == "ab"
    assert names(*functions, lists=[["b", "a"]]) == "ba"


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ([["mirorr"]], "no function named 'mirorr' is loaded; did you mean 'mirror'"),
        ([["a", "mirror"], ["mirror", "a"]], "has a cycle: a before mirror before a"),
        ([["a", "a"]], "has a cycle: a before a"),
        ([["a", "early"]], "a cannot run before early: slot postfilter comes after prefilter"),
        ([["a", "in"]], "a cannot run before in: one is in egress, one in ingress"),
    ],
)
def test_an_order_that_cannot_be_is_refused(lists, message):
    others = function("early", slot=Slot.PREFILTER), function("in", direction=INGRESS)
    with pytest.raises(PipelineError, match=rf"^\[pipeline\] order.*{message}"):
        Order([function("a"), function("mirror"), *others], lists=lists)


class Answerer(Function):
    """It declares no role, and its name sorts before the mirror's."""

    name, direction = "answerer", EGRESS
    table = Table(miss=NEXT)

    def port_flows(self, port):
        yield self.table.flow([on_port(port), *udp_to(OPEN)], SendToAgent(), DROP)


def test_a_responder_hides_nothing_from_a_mirror_unless_the_operator_says_so():
    extensions = ["answerer", "mirror"]
    session = '[extension.mirror]\nsessions = [{port = "a", to = "tap"}]\n'
    with lab(Answerer, extensions=extensions, settings=session) as host:
        assert host.reached("a", "b") == {"tap"}
        order = '[pipeline]\norder = [["answerer", "egress-mirror"]]'
        host.restart(config(extensions, session + order))
        assert host.reached("a", "b") == set()
        assert host.exchange("a", frames.udp(A, B, OPEN + 1)).keys() == {"b", "tap"}
        assert "[pipeline] order says so" in " ".join(host.agent.cli("pipeline").stdout.split())
        assert host.agent.cli("verify").returncode == 0
