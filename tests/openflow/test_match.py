"""Every field, alone and combined, against a real switch."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from portwright.openflow import (
    Bits,
    ProtocolError,
    Rejected,
    add_flow,
    decode_match,
    delete_flows,
    encode_match,
    flow_key,
    format_match,
    format_term,
    missing_prerequisite,
    split_key,
)
from portwright.openflow import fields as f

IPV4, IPV6, ARP = (f.ETH_TYPE.eq(kind) for kind in (0x0800, 0x86DD, 0x0806))
VALID = f.CT_STATE.eq(f.CT_TRK, f.CT_TRK | f.CT_INV)
ICMPV6 = (IPV6, f.IP_PROTO.eq(58))

# Terms, and the fields that they make available.
CONTEXTS = {
    (): (
        *(f.IN_PORT, f.METADATA, *f.XREGS, f.ETH_SRC, f.ETH_DST, f.ETH_TYPE, f.VLAN_VID),
        *(f.TUN_ID, f.TUN_SRC, f.TUN_DST, f.PKT_MARK, f.CT_STATE, f.CT_ZONE, f.CT_MARK),
        *(f.TUN_IPV6_SRC, f.TUN_IPV6_DST),
    ),
    (f.VLAN_VID.eq(0x1000, 0x1000),): (f.VLAN_PCP,),
    (f.ETH_TYPE.eq(0x8847),): (f.MPLS_LABEL,),
    (IPV4,): (f.IPV4_SRC, f.IPV4_DST, f.IP_PROTO, f.IP_DSCP, f.IP_ECN, f.IP_TTL, f.IP_FRAG),
    (IPV6,): (f.IPV6_SRC, f.IPV6_DST, f.IP_PROTO, f.IP_DSCP, f.IP_ECN, f.IP_TTL, f.IP_FRAG),
    (IPV4, f.IP_PROTO.eq(6)): (f.TCP_SRC, f.TCP_DST, f.TCP_FLAGS),
    (IPV6, f.IP_PROTO.eq(17)): (f.UDP_SRC, f.UDP_DST),
    (IPV4, f.IP_PROTO.eq(132)): (f.SCTP_SRC, f.SCTP_DST),
    (IPV4, f.IP_PROTO.eq(1)): (f.ICMPV4_TYPE, f.ICMPV4_CODE),
    ICMPV6: (f.ICMPV6_TYPE, f.ICMPV6_CODE),
    (*ICMPV6, f.ICMPV6_TYPE.eq(135)): (f.ND_TARGET, f.ND_SLL),
    (*ICMPV6, f.ICMPV6_TYPE.eq(136)): (f.ND_TARGET, f.ND_TLL),
    (ARP,): (f.ARP_OP, f.ARP_SPA, f.ARP_TPA, f.ARP_SHA, f.ARP_THA),
    (IPV4, VALID): (f.CT_NW_PROTO, f.CT_NW_DST),
    (IPV6, VALID): (f.CT_IPV6_DST,),
    (IPV4, VALID, f.CT_NW_PROTO.eq(6)): (f.CT_TP_DST,),
}
CASES = [(context, field) for context, fields in CONTEXTS.items() for field in fields]
SAMPLES = {f.IN_PORT: 40000, f.CT_STATE: f.CT_TRK | f.CT_NEW, f.VLAN_VID: 0x1123}


def sample(field):
    return SAMPLES.get(field, 0x20010DB8_11223344_55667788_99AABBCD & field.full_mask)


def test_every_field_has_a_case():
    declared = {value for value in vars(f).values() if isinstance(value, f.Field)} | set(f.XREGS)
    assert {field for _, field in CASES} == declared == set(f.ALL_FIELDS)


@pytest.mark.parametrize(("context", "field"), CASES, ids=[field.name for _, field in CASES])
def test_field_means_the_same_to_the_switch(bridge, context, field):
    bridge.check_flow([*context, field.eq(sample(field))])
    if field.maskable:
        bridge.check_flow([*context, field.eq(sample(field), field.full_mask & 0x55555555)])


@pytest.mark.parametrize(
    "terms",
    [
        [],
        [f.VLAN_VID.eq(0)],
        [f.VLAN_VID.eq(0x1000)],
        [f.VLAN_VID.eq(0, 0x1000)],
        [f.VLAN_VID.eq(0x1000, 0x1000)],
        [f.VLAN_VID.eq(0x1005), f.VLAN_PCP.eq(0)],
        [f.IN_PORT.eq(f.PORT_LOCAL)],
        [f.IN_PORT.eq(f.PORT_CONTROLLER)],
        [f.IN_PORT.eq(f.PORT_ANY)],
        [f.ETH_DST.eq(1 << 40, 1 << 40)],
        [f.ETH_DST.eq(0, 0)],
        [f.XREGS[0].eq(0, 1 << 63), f.XREGS[0].eq(1, 1)],
        [f.XREGS[7].eq(5, 0xFFFFFFFF)],
        [f.XREGS[1].eq(1, 0xFFFFFFFF), f.XREGS[1].eq(0, 0xFFFFFFFF << 32)],
        [f.CT_STATE.eq(0, f.CT_TRK)],
        [IPV4, f.IP_PROTO.eq(0)],
        [IPV4, f.IP_FRAG.eq(0, 2), f.IP_PROTO.eq(6), f.TCP_DST.eq(0x400, 0xFC00)],
        *([IPV4, f.IP_FRAG.eq(*how)] for how in [(0, 3), (1, 1), (1, 3), (3, 3), (0, 2)]),
        *([IPV4, f.IPV4_SRC.eq(0xC0000201, ~(~0 << n) << 32 - n)] for n in (0, 1, 24, 31, 32)),
        *([IPV6, f.IPV6_DST.eq(0xFE80 << 112, ~(~0 << n) << 128 - n)] for n in (0, 10, 127, 128)),
    ],
    ids=format_match,
)
def test_edge_case_means_the_same_to_the_switch(bridge, terms):
    bridge.check_flow(terms)


@st.composite
def matches(draw):
    """A valid match in any order, with any masks."""
    context = draw(st.sampled_from(list(CONTEXTS)))
    terms = [*context, *draw(st.sampled_from([[], [f.VLAN_VID.eq(0x1000, 0x1000)]]))]
    for field in f.ALL_FIELDS:
        taken = any(term[0] is field for term in terms)
        if taken or missing_prerequisite(terms, field) or not draw(st.booleans()):
            continue
        numbers = st.integers(0, 0xFEFF if field is f.IN_PORT else field.full_mask)
        mask = draw(st.none() | numbers) if field.maskable else None
        terms.append(field.eq(draw(numbers), mask))
    # A later draw (ip_frag) can take away what an earlier term needs.
    return draw(st.permutations([t for t in terms if not missing_prerequisite(terms, t[0])]))


@settings(max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(matches())
def test_any_combination_is_dumped_as_it_was_sent(bridge, terms):
    match = encode_match(terms)
    bridge.commit(delete_flows(), add_flow(flow_key(0, 1, match), 0, b""))
    assert [split_key(flow.key) for flow in bridge.dump()] == [(0, 1, match)]
    assert set(decode_match(match)) == {term for term in terms if term[2]}


def test_prerequisites_are_those_of_the_switch(bridge):
    later = (IPV4, f.IP_FRAG.eq(3), f.IP_PROTO.eq(6))
    tracked = (IPV4, f.CT_STATE.eq(f.CT_TRK, f.CT_TRK))
    established = (IPV6, f.CT_STATE.eq(f.CT_EST, f.CT_EST))
    for context in (*CONTEXTS, later, tracked, established, (VALID,)):
        for field in set(f.ALL_FIELDS) - {term[0] for term in context}:
            key = flow_key(0, 1, encode_match([*context, field.eq(sample(field))]))
            try:
                bridge.commit(delete_flows(), add_flow(key, 0, b""))
                works = bridge.dump()[0].key == key
            except Rejected:
                works = False
            assert works == (missing_prerequisite(context, field) is None), (context, field)


def test_missing_prerequisite_is_named():
    assert missing_prerequisite([IPV4], f.TCP_DST) == "tcp_dst needs a match on TCP (ip_proto=6)"


def test_contradictory_terms_are_refused():
    with pytest.raises(ValueError, match="both eth_type=0x800 and eth_type=0x806"):
        encode_match([IPV4, ARP])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: f.TCP_DST.eq(65536), "tcp_dst holds 16 bits: 65536 does not fit"),
        (lambda: f.TCP_DST.eq(-1), "does not fit"),
        (lambda: f.TCP_DST.eq(1, 0x10000), "mask 0x10000 does not fit"),
        (lambda: f.IP_PROTO.eq(1, 1), "ip_proto cannot be masked"),
        (lambda: Bits(f.XREGS[0], 60, 5), "5 from bit 60 do not fit"),
    ],
)
def test_what_does_not_fit_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_text_shows_addresses_and_flags():
    assert format_term(f.IPV4_DST.eq(0xC0000200, 0xFFFFFF00)) == "ip_dst=192.0.2.0/24"
    assert format_term(f.ETH_SRC.eq(0xFA163E000001)) == "eth_src=fa:16:3e:00:00:01"
    assert format_term(VALID) == "ct_state=-inv+trk"


def test_fields_that_we_do_not_know_survive_decoding(bridge):
    bridge.ofctl("add-flow", "ipv6,ct_label=5/7,tun_gtpu_flags=1,actions=drop")
    match = split_key(bridge.dump()[0].key)[2]
    terms = decode_match(match)
    assert [term[1] for term in terms] == [0x86DD, 1, 5]
    assert terms == decode_match(match)
    assert set(decode_match(encode_match(terms))) == set(terms)


@given(st.binary(max_size=12), st.sampled_from(f.ALL_FIELDS), st.booleans())
def test_junk_decodes_or_raises_protocol_error(junk, field, with_header):
    match = (field.header.to_bytes(4) if with_header else b"") + junk
    try:
        terms = decode_match(match)
    except ProtocolError:
        return
    assert all(value & ~mask == 0 for _, value, mask in terms)
    assert format_match(terms).count("=") == sum(1 for term in terms if term[2])
