"""Every action against a real switch."""

import pytest

from portwright.openflow import (
    CLEAR_IN_PORT,
    Action,
    Bits,
    GroupSpec,
    MeterSpec,
    add_meter,
    encode_instructions,
    format_actions,
    missing_prerequisite,
    put_group,
)
from portwright.openflow import actions as a
from portwright.openflow import fields as f
from tests.openflow.test_match import CASES as FIELD_CASES
from tests.openflow.test_match import sample

CONTEXT = [f.ETH_TYPE.eq(0x0800), f.VLAN_VID.eq(0x1000, 0x1000)]
MPLS = [f.ETH_TYPE.eq(0x8847)]
ZONE = Bits(f.XREGS[1], 40, 16)
SPECS = (
    a.LearnMatch(Bits(f.ETH_DST, 0, 48), Bits(f.ETH_SRC, 0, 48)),
    a.LearnMatch(Bits(f.METADATA, 0, 24), Bits(f.METADATA, 0, 24)),
    a.LearnMatch(Bits(f.XREGS[2], 3, 17), 0x10001),
    a.LearnLoad(Bits(f.XREGS[0], 32, 32), Bits(f.IN_PORT, 0, 32)),
    a.LearnLoad(Bits(f.XREGS[0], 0, 1), 1),
)
CASES = [
    list(a.FORCE_COPY),
    (a.Output(40000),),
    (a.Output(f.PORT_LOCAL), a.Output(f.PORT_IN), a.NORMAL),
    (CLEAR_IN_PORT, a.Output(1)),
    (a.SetField(f.XREGS[0], 0, 1 << 63), a.SetField(f.XREGS[0], 5, 0xFFFFFFFF)),
    (a.Move(Bits(f.TUN_ID, 0, 24), Bits(f.METADATA, 8, 24)),),
    (a.Push(ZONE), a.Pop(ZONE)),
    (a.Resubmit(9),),
    (a.Clone((a.SetField(f.METADATA, 1), a.Clone((a.Resubmit(9),)))), a.Output(2)),
    (a.Clone(()),),
    (a.Conntrack(ZONE, table=9),),
    (a.Conntrack(Bits(f.CT_ZONE, 0, 16), commit=True),),
    (a.Conntrack(ZONE, 9, True, (a.SetField(f.CT_MARK, 1, 3),)),),
    (a.Conntrack(ZONE, None, True, (a.Move(ZONE, Bits(f.CT_MARK, 0, 16)),)),),
    (a.CtClear(),),
    (a.Group(1),),
    (a.Clone((a.Group(1),)),),
    (a.Meter(1), a.Resubmit(9)),
    (a.SetQueue(7), a.Resubmit(9)),
    (a.Controller(b""),),
    (a.Controller(b"\x01\x02\x03\x04\x05"),),
    (a.Controller(b"four", meter=1),),
    (a.PushVlan(), a.SetField(f.VLAN_VID, 0x1005)),
    (a.PopVlan(),),
    (a.PopMpls(0x0800),),
    (a.Multipath(ZONE, ports=True), a.Multipath(Bits(f.XREGS[3], 5, 7), ports=False)),
    (a.Note(b"why"), a.Note(b"sixsix"), a.Note(b"a longer reason")),
    (a.Learn(9, 5, 0xAB, SPECS),),
    (a.Learn(9, 5, 0, SPECS, hard_timeout=300, limit=99),),
]
READ_ONLY = {f.ETH_TYPE, f.IP_PROTO, f.IP_FRAG, f.TCP_FLAGS}
READ_ONLY |= {f.CT_STATE, f.CT_ZONE, f.CT_MARK, f.CT_NW_PROTO, f.CT_TP_DST}
READ_ONLY |= {f.CT_NW_DST, f.CT_IPV6_DST}


def test_every_action_has_a_case():
    classes = {kind for kind in vars(a).values() if isinstance(kind, type)} - {Action}
    assert {type(action) for case in CASES for action in case} == {
        kind for kind in classes if issubclass(kind, Action)
    }


@pytest.mark.parametrize("actions", CASES, ids=format_actions)
def test_action_means_the_same_to_the_switch(bridge, actions):
    group, meter = GroupSpec("all", ()), MeterSpec(10, 0, packets=True)
    bridge.send(put_group(1, group.encode()), add_meter(1, meter.encode()))
    bridge.check_flow(MPLS if a.PopMpls in map(type, actions) else CONTEXT, actions)


def test_resubmit_with_the_original_tuple(bridge):
    valid = f.CT_STATE.eq(f.CT_TRK, f.CT_TRK | f.CT_INV)
    bridge.check_flow([*CONTEXT, valid], [a.Resubmit(9, ct=True)])


@pytest.mark.parametrize(
    ("context", "field"), FIELD_CASES, ids=[field.name for _, field in FIELD_CASES]
)
def test_field_can_be_read_and_written(bridge, context, field):
    assert missing_prerequisite(context, field) is None
    bits, scratch = Bits(field, 1, 1), Bits(f.XREGS[3], 9, 1)
    actions = [a.Push(bits), a.Move(bits, scratch), a.Learn(9, 1, 0, (a.LearnLoad(scratch, bits),))]
    if field is f.VLAN_VID:
        actions.append(a.PushVlan())
    if field not in READ_ONLY:
        actions += [a.Pop(bits), a.Move(scratch, bits)]
        if field is not f.IN_PORT:
            actions.append(a.SetField(field, sample(field)))
        if field.maskable:
            actions.append(a.SetField(field, sample(field), 0x55555555 & field.full_mask))
    bridge.check_flow(context, actions)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: a.SetField(f.IP_DSCP, 64), "does not fit"),
        (lambda: a.SetField(f.IN_PORT, 1), "use CLEAR_IN_PORT"),
        (lambda: a.SetField(f.METADATA, 0, 0), "writes nothing"),
        (lambda: a.Move(ZONE, Bits(f.METADATA, 0, 8)), "differ in width"),
        (lambda: a.Conntrack(Bits(f.METADATA, 0, 8)), "16 bits wide"),
        (lambda: a.LearnLoad(ZONE, 65536), "does not fit"),
        (lambda: encode_instructions([a.Output(1)] * 5000), "do not fit"),
    ],
)
def test_an_impossible_action_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
