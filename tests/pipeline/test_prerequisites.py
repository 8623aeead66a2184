"""With no switch, the manager refuses exactly the flows that a real one would."""

import pytest

from portwright.openflow import Rejected, add_flow, delete_flows
from portwright.openflow.prerequisites import missing_prerequisite
from portwright.pipeline import (
    EGRESS,
    IPV4,
    IPV6,
    NEXT,
    TAGGED,
    Call,
    Commit,
    FlowError,
    Function,
    Learn,
    Learned,
    Move,
    Pop,
    Push,
    Set,
    Slot,
    Table,
    View,
    fields,
)
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.manager.prerequisites import unmet_prerequisite
from portwright.pipeline.manager.validate import MANAGED
from tests.openflow.conftest import bridge, shared_switch  # noqa: F401

VALID = fields.CT_STATE.eq(fields.CT_TRK, fields.CT_TRK | fields.CT_INV)
ICMPV6 = [IPV6, fields.IP_PROTO.eq(58)]
MATCHES = [
    [],
    [TAGGED],
    [fields.ETH_TYPE.eq(0x0806)],
    [fields.ETH_TYPE.eq(0x8847)],
    *([IPV4, VALID, fields.IP_PROTO.eq(number)] for number in (1, 6, 17, 132)),
    *([*ICMPV6, VALID, fields.ICMPV6_TYPE.eq(number)] for number in (135, 136)),
    [IPV4, VALID, fields.CT_NW_PROTO.eq(6)],
]


class Trial(Function):
    name, direction, slot = "trial", EGRESS, Slot.FILTER
    table = Table(miss=NEXT)
    learned = Learned()


def trials():
    for match in MATCHES:
        yield match, [Commit(0)]
        yield match, [Call(Trial.learned, View.ORIGINAL)]
    for field in set(fields.ALL_FIELDS) - set(MANAGED):
        fitting = next(m for m in MATCHES[1:] if not missing_prerequisite(m, field))
        constants = tuple(term[:2] for term in fitting if term[2] == term[0].full_mask)
        for match in ([], fitting):
            yield match, [Set(field, 1)]
            yield match, [Set(field, field.full_mask)]
            yield match, [Move(field, field)]
            yield match, [Push(field), Pop(field)]
            yield match, [Learn(Trial.learned, ((field, field),), ())]
            yield match, [Learn(Trial.learned, constants, ((field, 1),))]


def test_what_passes_offline_the_switch_takes_and_what_does_not_it_refuses(bridge):  # noqa: F811
    manager, function = Manager([Trial()]), Trial()
    outcomes, disagreements = set(), []
    for match, actions in trials():
        flow = Trial.table.flow(match, *actions, NEXT)
        try:
            key, instructions = manager.compiler.linker.link(function, flow, "host", [])
        except FlowError:
            continue  # This is the same check with a switch and without one.
        try:
            bridge.commit(delete_flows(), add_flow(key, 1, instructions))
            taken = True
        except Rejected:
            taken = False
        outcomes.add(taken)
        if taken == bool(unmet_prerequisite(flow)):
            disagreements.append((match, actions, taken))
    assert outcomes == {True, False}
    assert disagreements == []


@pytest.mark.parametrize(
    ("match", "action", "message"),
    [
        ([], Set(fields.VLAN_VID, fields.VLAN_PRESENT | 7), "needs a match on a VLAN tag"),
        ([TAGGED], Set(fields.VLAN_VID, 7), r"write fields.VLAN_PRESENT \| 7"),
        ([IPV4], Set(fields.IP_PROTO, 6), "lets no flow write ip_proto"),
    ],
)
def test_the_refusal_says_what_to_change(match, action, message):
    flow = Trial.table.flow(match, action, NEXT)
    with pytest.raises(FlowError, match=message):
        Manager([Trial()]).compiler.linker.link(Trial(), flow, "host", [])
        raise FlowError(unmet_prerequisite(flow))
