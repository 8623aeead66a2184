"""IP protocols by the names that Neutron accepts."""

from .errors import quote
from .objects import Ethertype
from .scalars import integer, suggestion

PROTOCOLS: dict[str, int] = {
    "ah": 51,
    "dccp": 33,
    "egp": 8,
    "esp": 50,
    "gre": 47,
    "icmp": 1,
    "icmpv6": 58,
    "igmp": 2,
    "ipip": 4,
    "ipv6-encap": 41,
    "ipv6-frag": 44,
    "ipv6-icmp": 58,
    "ipv6-nonxt": 59,
    "ipv6-opts": 60,
    "ipv6-route": 43,
    "ospf": 89,
    "pgm": 113,
    "rsvp": 46,
    "sctp": 132,
    "tcp": 6,
    "udp": 17,
    "udplite": 136,
    "vrrp": 112,
}
_NAMES = {number: name for name, number in PROTOCOLS.items()}

ICMP, ICMPV6 = PROTOCOLS["icmp"], PROTOCOLS["ipv6-icmp"]
WITH_PORTS = frozenset(PROTOCOLS[name] for name in ("dccp", "sctp", "tcp", "udp", "udplite"))
IPV6_ONLY = frozenset(number for name, number in PROTOCOLS.items() if name.startswith("ipv6-"))


def protocol_name(number: int | None) -> str:
    """The usual name, `any` for None, or else the number as text."""
    return _NAMES.get(number, str(number)) if number else "any"


def parse_protocol(text: str | int, ethertype: Ethertype) -> int | None:
    """The number for a name or a number, or None for all protocols. Raises ValueError."""
    return in_family(protocol_number(text), ethertype)


def protocol_number(raw: object) -> int | None:
    name = raw.strip().lower() if isinstance(raw, str) else ""
    if name == "any":
        return None
    if name in PROTOCOLS:
        return PROTOCOLS[name]
    if name[:1].isalpha():
        hint = suggestion(name, PROTOCOLS) or "; use a name such as tcp, a number, or any"
        raise ValueError(f"unknown protocol {quote(raw)}{hint}")
    return integer(raw, 0, 255) or None


def in_family(number: int | None, ethertype: Ethertype) -> int | None:
    if ethertype == "IPv6":
        return ICMPV6 if number == ICMP else number
    if number in IPV6_ONLY:
        raise ValueError(f"{protocol_name(number)} needs ethertype IPv6")
    return number
