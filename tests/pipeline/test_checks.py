"""Each check, tripped. None of them needs a switch."""

import pytest

from portwright.functions import EgressFirewall, EgressRules, Forwarding
from portwright.openflow import actions as wire
from portwright.pipeline import (
    DESTINATION,
    DONE,
    DROP,
    EGRESS,
    INGRESS,
    IPV4,
    NEXT,
    PORT,
    SOURCE,
    Call,
    Commit,
    Drops,
    Function,
    Goto,
    Hash,
    Label,
    Learn,
    Learned,
    Limit,
    Lookup,
    Move,
    PipelineError,
    Pop,
    PopMpls,
    Push,
    Redirect,
    Register,
    SendToAgent,
    Set,
    Slot,
    Spread,
    Table,
    Track,
    fields,
)
from tests.pipeline.lab import manager_of


def function(name, **attributes):
    return type(name, (Function,), {"name": name, "direction": EGRESS} | attributes)


Owner = function("owner", table=Table(miss=NEXT), secret=Register(), open=Register(public=True))


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (
            [
                function("x", before=("y",)),
                function("y", before=("z",)),
                function("z", before=("x",)),
            ],
            "order cycle: x before y before z before x",
        ),
        ([function("x", before=("owner",), needs=(Owner.open,)), Owner], "order cycle: .*owner"),
        ([function("x", before=("egress-firewall",))], "x cannot run before egress-firewall: slot"),
        ([function("x", after=("frame-filter",))], "frame-filter cannot run before x: one is in"),
        ([function("x", needs=("y",))], "x needs y, which is not loaded"),
        ([function("x", needs=(Owner.open,))], "x needs owner, which is not loaded"),
        ([function("x", needs=(Owner.secret,)), Owner], "x needs owner.secret, which owner keeps"),
        (
            [function("x", **{f"t{n}": Lookup() for n in range(250)})],
            "tables are declared and OVS has 254: x has 250",
        ),
        (
            [function("x", **{f"r{n}": Register(64) for n in range(7)})],
            "no room for the .* among 512 register bits; declared: .* x 448",
        ),
        (
            [function("x", slot=Slot.FILTER, conntrack_mark=0x5)],
            "egress-firewall and x both claim the conntrack mark's bits 0x1",
        ),
        ([function("dscp")], "two functions are named dscp"),
        ([function("output")], "two functions are named output"),
        ([function("X")], "X needs a name of lower-case letters"),
        ([function("x", direction="up")], "x needs a direction"),
        ([function("x", slot=3)], "x needs a Slot"),
        ([function("x", direction=INGRESS, slot=Slot.FORWARDING)], "x is in ingress"),
        ([function("x", after="dscp")], "x.after must be a tuple"),
        (
            [function("x", needs=(Owner,)), Owner],
            "x.needs holds .*, which is not a function's name",
        ),
        (
            [function("x", after=(Owner,)), Owner],
            "x.after holds .*, which is not a function's name",
        ),
    ],
)
def test_functions_that_do_not_fit_together_are_refused(kinds, message):
    with pytest.raises(PipelineError, match=message):
        manager_of(*kinds)


def failure_of(flows, **attributes):
    """Why a function is quarantined for these flows, if it is."""
    kind = function(
        "x",
        first=Table(miss=NEXT),
        second=Table(miss=NEXT),
        lookup=Lookup(),
        learned=Learned(),
        drops=Drops(),
        bits=Register(2),
        label=Label(16),
        flows=flows,
        **attributes,
    )
    return "\n".join(map(str, manager_of(kind, Owner).quarantine))


def acts(*actions):
    return lambda x: [x.first.flow([IPV4], *actions)]


TTL, PROTO = fields.IP_TTL, fields.IP_PROTO
BAD_FLOWS = [
    (acts(Goto(Owner.table)), "may not jump into owner.table, a table of owner"),
    (acts(wire.Resubmit(9), NEXT), "may not jump to a table by number"),
    (acts(Call(EgressRules.rules), NEXT), "call egress-rules.rules, which egress-rules keeps"),
    (acts(Call(EgressRules.judge), NEXT), "must list egress-rules in its needs"),
    (lambda x: [Owner.table.flow([], NEXT)], "may not put a flow into owner.table"),
    (lambda x: [Table(miss=NEXT).flow([], NEXT)], "not a class attribute"),
    (lambda x: [x.second.flow([], Goto(x.first))], "x.first is not declared after x.second"),
    (lambda x: [x.lookup.flow([], Call(x.lookup))], "could loop"),
    (lambda x: [x.first.flow([], Goto(x.lookup))], "x.lookup is not a Table"),
    (acts(Set(Owner.open, 1), NEXT), "may not write owner.open, a field of owner"),
    (acts(Set(EgressFirewall.admitted, 1), NEXT), "a field of egress-firewall"),
    (acts(Move(SOURCE, PORT), NEXT), "may not write pipeline.port"),
    (acts(Set(DESTINATION, "b"), NEXT), "may not write pipeline.destination"),
    (acts(Set(fields.XREGS[0], 0), NEXT), "is the manager's"),
    (acts(Set(fields.TUN_ID, 1), NEXT), "is the manager's"),
    (lambda x: [x.first.flow([fields.IN_PORT.eq(1)], NEXT)], "in_port is the manager's"),
    (lambda x: [x.first.flow([Owner.secret.eq(1)], NEXT)], "read owner.secret, which owner keeps"),
    (lambda x: [x.first.flow([Owner.open.eq(1)], NEXT)], "must list owner in its needs"),
    (lambda x: [x.first.flow([x.bits.eq(4)], NEXT)], "4 does not fit the 2 bits of x.bits"),
    (lambda x: [x.first.flow([], Move(SOURCE, x.label), NEXT)], "same kind of value"),
    (acts(Set(fields.ETH_DST, "fa:16:3e:00:00:01"), NEXT), "eth_dst takes a number"),
    (acts("NORMAL"), "NORMAL would bypass the receivers' functions"),
    (acts(wire.Output(0xFFFFFFFA)), "NORMAL would bypass the receivers' functions"),
    (acts(wire.Output(1), NEXT), "a bare output would bypass"),
    (acts(Spread(((wire.Output(1),),))), "a bare output would bypass"),
    (acts(wire.CtClear(), NEXT), "is not one of the pipeline's actions"),
    (acts(Push(TTL), NEXT), "unbalanced stack: nw_ttl is pushed and never popped"),
    (acts(Pop(TTL), NEXT), "unbalanced stack: no Push matches the Pop of nw_ttl"),
    (acts(Push(fields.ETH_SRC), Pop(TTL), NEXT), "unbalanced stack"),
    (
        lambda x: [x.first.flow([IPV4, TTL.eq(1)], NEXT), x.first.flow([IPV4, PROTO.eq(6)], DROP)],
        "overlaps another flow at priority 100 that has different actions and matches",
    ),
    (lambda x: [x.first.flow([], NEXT), x.first.flow([], DONE)], "overlaps another flow"),
    (acts(Set(TTL, 1)), "a flow must end, once"),
    (acts(NEXT, NEXT), "a flow must end, once"),
    (lambda x: [x.lookup.flow([], DROP)], "x.lookup must return, so it cannot drop"),
    (lambda x: [x.lookup.flow([], Limit(1))], "x.lookup must return, so it cannot limit"),
    (lambda x: [x.drops.flow([], Redirect("b"))], "x.drops sees dropped packets"),
    (lambda x: [x.first.flow([], NEXT, priority=0)], "a priority is 1 to 65535"),
    (lambda x: [x.learned.flow([])], "x.learned is filled by Learn actions only"),
    (acts(Learn(Forwarding.learned, (), ()), NEXT), "learn only into its own Learned tables"),
    (lambda x: [x.first.flow([], Learn(x.learned, (), ((PORT, SOURCE),)), NEXT)], "may not write"),
    (lambda x: [x.first.flow([], Learn(x.learned, (), (), seconds=0), NEXT)], "1 to 65535 seconds"),
    (lambda x: [x.first.flow([IPV4], Track(x.second))], "only a function in the filter slot"),
    (acts(SendToAgent(rate=0), NEXT), "a rate must be at least 1"),
    (acts(PopMpls(0x0800), NEXT), "only an ingress prefilter may PopMpls"),
    (acts(Hash(Owner.open), NEXT), "may not write owner.open"),
    (lambda x: [x.first.flow([], Hash(x.label), NEXT)], "a Hash fills a Register"),
    (acts(Spread(())), "a Spread needs a branch"),
    (acts(Spread([(NEXT,)])), "an action holds a list; use a tuple"),
    (acts(Spread(((Limit(1), NEXT),))), "can only Set fields"),
    (acts(Set(fields.TCP_DST, 1), NEXT), "tcp_dst needs a match on TCP"),
    (lambda x: [x.first.flow(IPV4, NEXT)], "a match is a list of terms"),
    (lambda x: ["table=0,actions=drop"], "which is not a flow"),
    (lambda x: iter(lambda: x.first.flow([], NEXT), None), "more than 100000 flows"),
]


@pytest.mark.parametrize(("flows", "message"), BAD_FLOWS, ids=[text for _, text in BAD_FLOWS])
def test_a_bad_flow_quarantines_its_function(flows, message):
    failure = failure_of(flows)
    assert failure.startswith("function x failed for this host: ")
    assert message in failure


@pytest.mark.parametrize("slot", [Slot.PREFILTER, Slot.FILTER])
def test_no_redirect_skips_the_senders_filter(slot):
    for ending in (Redirect("b"), Spread(((Redirect("b"),),))):
        assert "would skip the sender's filter" in failure_of(acts(ending), slot=slot)
        assert not failure_of(acts(ending), slot=slot, direction=INGRESS)


def test_a_filter_sets_only_the_conntrack_mark_bits_that_it_claims():
    claim = {"slot": Slot.FILTER, "conntrack_mark": 0x100}
    assert "0x1 is outside its conntrack_mark" in failure_of(acts(Commit(0x1), NEXT), **claim)
    assert not failure_of(acts(Commit(0x100), NEXT), **claim)


def test_flows_may_overlap_if_they_act_alike_or_differ_in_priority():
    def flows(x):
        yield x.first.flow([IPV4, TTL.eq(1)], NEXT)
        yield x.first.flow([IPV4, PROTO.eq(6)], NEXT)
        yield x.first.flow([IPV4, TTL.eq(2), PROTO.eq(17)], DROP)
        yield x.first.flow([IPV4], DROP, priority=99)

    assert not failure_of(flows)


@pytest.mark.parametrize("pool", ["group", "meter", "network"])
def test_a_labels_pool_is_none_of_the_managers_by_accident(pool):
    def flows(x):
        yield x.table.flow([x.tiny.eq("only")], NEXT)

    manager = manager_of(
        function("x", table=Table(miss=NEXT), tiny=Label(1, pool=pool), flows=flows)
    )
    assert not manager.quarantine
    assert manager.groups() == manager.meters() == {}
