"""What a match must say before Open vSwitch lets a flow match, read or write a field."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import fields as f
from .fields import Field, Term

_Known = dict[Field, tuple[int, int]]


class _Need(NamedTuple):
    """One condition that a match must meet before a field may be used."""

    words: str
    met: Callable[[_Known], bool]


def _one_of(words: str, field: Field, *values: int) -> _Need:
    exact = {(value, field.full_mask) for value in values}
    return _Need(words, lambda known: known.get(field) in exact)


def _ones(known: _Known, field: Field) -> int:
    return known.get(field, (0, 0))[0]


def _valid_connection(known: _Known) -> bool:
    state, mask = known.get(f.CT_STATE, (0, 0))
    if state & ~(f.CT_TRK | f.CT_INV):
        return True
    return state == f.CT_TRK and bool(mask & f.CT_INV)


_IP = _one_of("IPv4 or IPv6 (eth_type)", f.ETH_TYPE, 0x0800, 0x86DD)
_IPV4 = _one_of("IPv4 (eth_type=0x800)", f.ETH_TYPE, 0x0800)
_IPV6 = _one_of("IPv6 (eth_type=0x86dd)", f.ETH_TYPE, 0x86DD)
_ARP = _one_of("ARP (eth_type=0x806)", f.ETH_TYPE, 0x0806, 0x8035)
_MPLS = _one_of("MPLS (eth_type=0x8847)", f.ETH_TYPE, 0x8847, 0x8848)
_TCP = _one_of("TCP (ip_proto=6)", f.IP_PROTO, 6)
_UDP = _one_of("UDP (ip_proto=17)", f.IP_PROTO, 17)
_SCTP = _one_of("SCTP (ip_proto=132)", f.IP_PROTO, 132)
_ICMPV4 = _one_of("ICMP (ip_proto=1)", f.IP_PROTO, 1)
_ICMPV6 = _one_of("ICMPv6 (ip_proto=58)", f.IP_PROTO, 58)
_ND = _one_of("neighbour discovery (icmpv6_type=135 or 136)", f.ICMPV6_TYPE, 135, 136)
_SOLICIT = _one_of("neighbour solicitations (icmpv6_type=135)", f.ICMPV6_TYPE, 135)
_ADVERT = _one_of("neighbour advertisements (icmpv6_type=136)", f.ICMPV6_TYPE, 136)
_CODE_0 = _Need("no icmpv6_code but 0", lambda known: not _ones(known, f.ICMPV6_CODE))
_NOT_LATER = _Need("more than later fragments", lambda known: not _ones(known, f.IP_FRAG) & 2)
_TAGGED = _Need("a VLAN tag", lambda known: bool(_ones(known, f.VLAN_VID) & f.VLAN_PRESENT))
_TRACKED = _Need("a valid connection (ct_state=+trk-inv)", _valid_connection)
# Without these OVS accepts the flow, but leaves the field out of its dumps.
_CT_PROTO_NOT_0 = _Need("a protocol but 0", lambda known: known.get(f.CT_NW_PROTO) != (0, 0xFF))
_CT_PROTO = _Need("a non-zero ct_nw_proto", lambda known: bool(_ones(known, f.CT_NW_PROTO)))

_NEEDS = {
    field: needs
    for fields, needs in (
        ((f.VLAN_PCP,), (_TAGGED,)),
        ((f.MPLS_LABEL,), (_MPLS,)),
        ((f.IP_PROTO, f.IP_DSCP, f.IP_ECN, f.IP_TTL, f.IP_FRAG), (_IP,)),
        ((f.IPV4_SRC, f.IPV4_DST), (_IPV4,)),
        ((f.IPV6_SRC, f.IPV6_DST), (_IPV6,)),
        ((f.TCP_SRC, f.TCP_DST, f.TCP_FLAGS), (_IP, _TCP, _NOT_LATER)),
        ((f.UDP_SRC, f.UDP_DST), (_IP, _UDP, _NOT_LATER)),
        ((f.SCTP_SRC, f.SCTP_DST), (_IP, _SCTP, _NOT_LATER)),
        ((f.ICMPV4_TYPE, f.ICMPV4_CODE), (_IPV4, _ICMPV4)),
        ((f.ICMPV6_TYPE, f.ICMPV6_CODE), (_IPV6, _ICMPV6)),
        ((f.ND_TARGET,), (_IPV6, _ICMPV6, _ND, _CODE_0)),
        ((f.ND_SLL,), (_IPV6, _ICMPV6, _SOLICIT, _CODE_0)),
        ((f.ND_TLL,), (_IPV6, _ICMPV6, _ADVERT, _CODE_0)),
        ((f.ARP_OP, f.ARP_SPA, f.ARP_TPA, f.ARP_SHA, f.ARP_THA), (_ARP,)),
        ((f.CT_NW_DST,), (_IPV4, _TRACKED)),
        ((f.CT_IPV6_DST,), (_IPV6, _TRACKED)),
        ((f.CT_NW_PROTO,), (_TRACKED, _CT_PROTO_NOT_0)),
        ((f.CT_TP_DST,), (_TRACKED, _CT_PROTO)),
    )
    for field in fields
}


def missing_prerequisite(terms: Iterable[Term], field: Field) -> str | None:
    """Says what `terms` lack for a flow to use `field`, or None if they lack nothing."""
    needs = _NEEDS.get(field)
    if needs is None:
        return None
    known: _Known = {}
    for matched, value, mask in terms:
        old_value, old_mask = known.get(matched, (0, 0))
        known[matched] = (old_value | value, old_mask | mask)
    missing = [need.words for need in needs if not need.met(known)]
    return f"{field.name} needs a match on {' and '.join(missing)}" if missing else None
