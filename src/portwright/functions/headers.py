"""Matches on headers that several filters need."""

from collections.abc import Iterator
from itertools import product

from portwright.pipeline import FAMILIES, ICMP, IPV6, SCTP, TCP, UDP, Term, fields, implicit

ARP: Term = fields.ETH_TYPE.eq(implicit.ARP)
# Linux strips a tag of VLAN 0 and takes what is inside, so such a frame is no VLAN traffic.
PRIORITY_TAGGED: Term = fields.VLAN_VID.eq(fields.VLAN_PRESENT)
# OVS reads only the outer tag, and does not read the frame again when a VLAN network or a trunk
# has taken that tag off. A second tag then shows as the ethertype, and hides what is inside.
HIDDEN_TAGS: tuple[Term, ...] = tuple(map(fields.ETH_TYPE.eq, implicit.VLAN_ETHERTYPES))
FRAGMENT: Term = fields.IP_FRAG.eq(1, 1)
LATER_FRAGMENT: Term = fields.IP_FRAG.eq(3, 3)
NOT_LATER_FRAGMENT: Term = fields.IP_FRAG.eq(0, 2)
# With a narrower mask, the flow would come back changed from `ovs-ctl restart`.
NOT_FRAGMENT: Term = fields.IP_FRAG.eq(0, 3)
_FIRST_FRAGMENT: Term = fields.IP_FRAG.eq(1, 3)
_NO_NEXT_HEADER = 59
_FIN, _SYN, _RST, _ACK = 0x01, 0x02, 0x04, 0x10
# A packet that may open a TCP connection.
OPENING_FLAGS: Term = fields.TCP_FLAGS.eq(_SYN, _SYN | _ACK)


def dhcp(ports: dict[int, tuple[int, int]]) -> dict[int, list[Term]]:
    """The match for each IP version."""
    udp = fields.IP_PROTO.eq(UDP)
    return {
        version: [FAMILIES[version], udp, fields.UDP_SRC.eq(source), fields.UDP_DST.eq(target)]
        for version, (source, target) in ports.items()
    }


def icmpv6(type_: int) -> list[Term]:
    return [IPV6, fields.IP_PROTO.eq(ICMP[6]), fields.ICMPV6_TYPE.eq(type_)]


def cut_headers() -> Iterator[list[Term]]:
    """Packets that end before their transport header does, which OVS then reads as zeros.

    The rest can follow in another fragment (RFC 1858, RFC 7112), past every rule and check.
    """
    ports = {TCP: fields.TCP_DST, UDP: fields.UDP_DST, SCTP: fields.SCTP_DST}
    for family, (protocol, port) in product(FAMILIES.values(), ports.items()):
        yield [family, _FIRST_FRAGMENT, fields.IP_PROTO.eq(protocol), port.eq(0)]
    yield [*icmpv6(0), _FIRST_FRAGMENT]
    # A cut extension header, as the userspace and the kernel datapath report it.
    yield [IPV6, fields.IP_PROTO.eq(0)]
    yield [IPV6, _FIRST_FRAGMENT, fields.IP_PROTO.eq(_NO_NEXT_HEADER)]


def bare_syns() -> Iterator[list[Term]]:
    """These deserve a verdict even if conntrack calls them invalid.

    A rebooted client may reuse the ports of a connection that conntrack still holds. The server
    must see its SYN, because the server's answer makes it reset the old one.
    """
    flags = fields.TCP_FLAGS.eq(_SYN, _FIN | _SYN | _RST | _ACK)
    for family in FAMILIES.values():
        yield [family, fields.IP_PROTO.eq(TCP), NOT_FRAGMENT, flags]


def connections_unknown() -> Iterator[list[Term]]:
    """Tracked packets whose connection cannot be judged.

    The kernel datapath gives OVS no addresses or ports for the connection of an ICMP error about a
    reply. A server needs these errors to find its path MTU, so a filter should pass one if its
    connection was once admitted.
    """
    for version, target in ((4, fields.CT_NW_DST), (6, fields.CT_IPV6_DST)):
        yield [FAMILIES[version], target.eq(0)]


def ct_state(set_bits: int, clear_bits: int = 0) -> Term:
    return fields.CT_STATE.eq(set_bits, set_bits | clear_bits)


TRACKED = ct_state(fields.CT_TRK, fields.CT_INV)
# The userspace conntrack hands an expired fragment to whichever port it serves next, as invalid
# but not tracked. Asking for both bits keeps such a fragment from reaching a stranger.
INVALID = ct_state(fields.CT_TRK | fields.CT_INV)
STRAY = ct_state(fields.CT_INV, fields.CT_TRK)
UNTRACKED = ct_state(0, fields.CT_TRK)
