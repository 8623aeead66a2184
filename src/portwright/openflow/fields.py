"""The packet and pipeline fields that a flow can match, read and write.

Fields are declared in the order in which Open vSwitch writes them, and that order is their `rank`:
an encoded match is then byte for byte what the switch dumps.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias


class Notation(Enum):
    """How a field's values are written as text."""

    DECIMAL = auto()
    HEX = auto()
    PORT = auto()
    MAC = auto()
    IPV4 = auto()
    IPV6 = auto()
    FRAGMENT = auto()
    CT_STATE = auto()


class Field:
    """One field. Compared by identity; only this package makes them."""

    __slots__ = (
        "action_name",
        "bits",
        "exact_mask",
        "exact_size",
        "exact_tlv",
        "full_mask",
        "header",
        "maskable",
        "masked_size",
        "masked_tlv",
        "name",
        "notation",
        "nxm_header",
        "rank",
        "shift",
    )

    def __init__(
        self,
        name: str,
        code: int,
        bits: int,
        notation: Notation,
        *,
        rank: int,
        maskable: bool = True,
        size: int | None = None,
        nxm: int | None = None,
        experimenter: bytes = b"",
    ) -> None:
        size = (bits + 7) // 8 if size is None else size
        self.name = self.action_name = name
        self.bits = bits
        self.maskable = maskable
        self.notation = notation
        self.rank = rank
        self.full_mask = self.exact_mask = (1 << bits) - 1
        self.header = code << 9 | len(experimenter) + size
        # Nicira actions name a field by its older NXM header, where it has one.
        self.nxm_header = self.header if nxm is None else nxm << 9 | size
        # Each TLV is kept as an integer with room for its payload: the fastest way to fill it.
        self.shift = 8 * size
        exact, masked = (
            int.from_bytes(header.to_bytes(4) + experimenter)
            for header in (self.header, (self.header | 0x100) + size)
        )
        self.exact_tlv = exact << self.shift
        self.masked_tlv = masked << 2 * self.shift
        self.exact_size = 4 + len(experimenter) + size
        self.masked_size = self.exact_size + size

    def __repr__(self) -> str:
        return self.name

    def eq(self, value: int, mask: int | None = None) -> "Term":
        """The term `self & mask == value & mask`."""
        full = self.full_mask
        if not 0 <= value <= full:
            raise ValueError(f"{self.name} holds {self.bits} bits: {value} does not fit")
        if mask is None:
            return (self, value, full)
        if not 0 <= mask <= full:
            raise ValueError(f"{self.name} holds {self.bits} bits: mask {mask:#x} does not fit")
        if not self.maskable and 0 < mask < full:
            raise ValueError(f"{self.name} cannot be masked")
        return (self, value & mask, mask)


Term: TypeAlias = tuple[Field, int, int]
"""A field, a value and a mask. The value has no bit outside the mask."""


@dataclass(frozen=True, slots=True)
class Bits:
    """`width` bits of a field, from bit `offset` upward; bit 0 is the least significant."""

    field: Field
    offset: int
    width: int

    def __post_init__(self) -> None:
        if self.offset < 0 or self.width < 1 or self.offset + self.width > self.field.bits:
            raise ValueError(
                f"{self.field.name} holds {self.field.bits} bits: "
                f"{self.width} from bit {self.offset} do not fit"
            )

    def __str__(self) -> str:
        return f"{self.field.action_name}[{self.offset}..{self.offset + self.width - 1}]"


_declared: list[Field] = []


def _field(
    name: str,
    code: int,
    bits: int,
    notation: Notation = Notation.DECIMAL,
    *,
    maskable: bool = True,
    size: int | None = None,
    nxm: int | None = None,
) -> Field:
    rank = len(_declared)
    field = Field(name, code, bits, notation, rank=rank, maskable=maskable, size=size, nxm=nxm)
    _declared.append(field)
    return field


# A field's code is its class followed by seven bits of field number.
_OF, _NX, _OXM, _REG = (0x0000 << 7, 0x0001 << 7, 0x8000 << 7, 0x8001 << 7)

IN_PORT = _field("in_port", _OXM + 0, 32, Notation.PORT, maskable=False)
ETH_SRC = _field("eth_src", _OXM + 4, 48, Notation.MAC, nxm=_OF + 2)
ETH_DST = _field("eth_dst", _OXM + 3, 48, Notation.MAC, nxm=_OF + 1)
ETH_TYPE = _field("eth_type", _OXM + 5, 16, Notation.HEX, maskable=False, nxm=_OF + 3)
VLAN_VID = _field("vlan_vid", _OXM + 6, 13, Notation.HEX)
VLAN_PCP = _field("vlan_pcp", _OXM + 7, 3, maskable=False)
MPLS_LABEL = _field("mpls_label", _OXM + 34, 20, maskable=False, size=4)
IPV4_SRC = _field("ip_src", _OXM + 11, 32, Notation.IPV4, nxm=_OF + 7)
IPV4_DST = _field("ip_dst", _OXM + 12, 32, Notation.IPV4, nxm=_OF + 8)
IPV6_SRC = _field("ipv6_src", _OXM + 26, 128, Notation.IPV6, nxm=_NX + 19)
IPV6_DST = _field("ipv6_dst", _OXM + 27, 128, Notation.IPV6, nxm=_NX + 20)
IP_FRAG = _field("ip_frag", _NX + 26, 2, Notation.FRAGMENT)
IP_DSCP = _field("ip_dscp", _OXM + 8, 6, maskable=False)
IP_ECN = _field("ip_ecn", _OXM + 9, 2, maskable=False, nxm=_NX + 28)
IP_TTL = _field("nw_ttl", _NX + 29, 8, maskable=False)
IP_PROTO = _field("ip_proto", _OXM + 10, 8, maskable=False, nxm=_OF + 6)
TCP_SRC = _field("tcp_src", _OXM + 13, 16, nxm=_OF + 9)
TCP_DST = _field("tcp_dst", _OXM + 14, 16, nxm=_OF + 10)
TCP_FLAGS = _field("tcp_flags", _OXM + 42, 12, Notation.HEX, nxm=_NX + 34)
UDP_SRC = _field("udp_src", _OXM + 15, 16, nxm=_OF + 11)
UDP_DST = _field("udp_dst", _OXM + 16, 16, nxm=_OF + 12)
SCTP_SRC = _field("sctp_src", _OXM + 17, 16)
SCTP_DST = _field("sctp_dst", _OXM + 18, 16)
ICMPV4_TYPE = _field("icmp_type", _OXM + 19, 8, maskable=False, nxm=_OF + 13)
ICMPV4_CODE = _field("icmp_code", _OXM + 20, 8, maskable=False, nxm=_OF + 14)
ICMPV6_TYPE = _field("icmpv6_type", _OXM + 29, 8, maskable=False, nxm=_NX + 21)
ICMPV6_CODE = _field("icmpv6_code", _OXM + 30, 8, maskable=False, nxm=_NX + 22)
ND_TARGET = _field("nd_target", _OXM + 31, 128, Notation.IPV6, nxm=_NX + 23)
ND_SLL = _field("nd_sll", _OXM + 32, 48, Notation.MAC, nxm=_NX + 24)
ND_TLL = _field("nd_tll", _OXM + 33, 48, Notation.MAC, nxm=_NX + 25)
ARP_OP = _field("arp_op", _OXM + 21, 8, maskable=False, size=2, nxm=_OF + 15)
ARP_SPA = _field("arp_spa", _OXM + 22, 32, Notation.IPV4, nxm=_OF + 16)
ARP_TPA = _field("arp_tpa", _OXM + 23, 32, Notation.IPV4, nxm=_OF + 17)
ARP_SHA = _field("arp_sha", _OXM + 24, 48, Notation.MAC, nxm=_NX + 17)
ARP_THA = _field("arp_tha", _OXM + 25, 48, Notation.MAC, nxm=_NX + 18)
TUN_ID = _field("tun_id", _OXM + 38, 64, Notation.HEX, nxm=_NX + 16)
TUN_SRC = _field("tun_src", _NX + 31, 32, Notation.IPV4)
TUN_DST = _field("tun_dst", _NX + 32, 32, Notation.IPV4)
TUN_IPV6_SRC = _field("tun_ipv6_src", _NX + 109, 128, Notation.IPV6)
TUN_IPV6_DST = _field("tun_ipv6_dst", _NX + 110, 128, Notation.IPV6)
XREGS = tuple(_field(f"xreg{n}", _REG + n, 64, Notation.HEX) for n in range(8))
PKT_MARK = _field("pkt_mark", _NX + 33, 32, Notation.HEX)
CT_STATE = _field("ct_state", _NX + 105, 8, Notation.CT_STATE, size=4)
CT_ZONE = _field("ct_zone", _NX + 106, 16, maskable=False)
CT_MARK = _field("ct_mark", _NX + 107, 32, Notation.HEX)
CT_NW_DST = _field("ct_nw_dst", _NX + 121, 32, Notation.IPV4)
CT_IPV6_DST = _field("ct_ipv6_dst", _NX + 123, 128, Notation.IPV6)
CT_NW_PROTO = _field("ct_nw_proto", _NX + 119, 8, maskable=False)
CT_TP_DST = _field("ct_tp_dst", _NX + 125, 16)
METADATA = _field("metadata", _OXM + 2, 64, Notation.HEX)

ALL_FIELDS = tuple(_declared)

# In an action, ovs-ofctl takes "in_port" for the 16-bit field of OpenFlow 1.0.
IN_PORT.action_name = "in_port_oxm"
# OVS keeps 8 of the 32 bits on the wire, so it writes even an exact match with a mask.
CT_STATE.exact_mask = 0xFFFFFFFF

CT_NEW = 0x01
CT_EST = 0x02
CT_REL = 0x04
CT_RPL = 0x08
CT_INV = 0x10
CT_TRK = 0x20

VLAN_PRESENT = 0x1000

PORT_IN = 0xFFFFFFF8
PORT_CONTROLLER = 0xFFFFFFFD
PORT_LOCAL = 0xFFFFFFFE
PORT_ANY = 0xFFFFFFFF
