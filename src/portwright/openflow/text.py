"""Matches as text, in the syntax that `ovs-ofctl` reads."""

from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv6Address

from .fields import PORT_ANY, PORT_CONTROLLER, PORT_IN, PORT_LOCAL, Notation, Term

_PORTS = {PORT_IN: "IN_PORT", PORT_CONTROLLER: "CONTROLLER", PORT_LOCAL: "LOCAL", PORT_ANY: "ANY"}
_CT_FLAGS = ("new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat")
_FRAGMENTS = {
    (0, 3): "no",
    (0, 1): "no",
    (1, 1): "yes",
    (1, 3): "first",
    (3, 3): "later",
    (2, 2): "later",
    (0, 2): "not_later",
}


def format_port(port: int) -> str:
    return _PORTS.get(port) or str(port)


_PLAIN: dict[Notation, Callable[[int], str]] = {
    Notation.DECIMAL: str,
    Notation.PORT: format_port,
    Notation.MAC: lambda value: value.to_bytes(6).hex(":"),
    Notation.IPV4: lambda value: str(IPv4Address(value)),
    Notation.IPV6: lambda value: str(IPv6Address(value)),
}


def format_value(term: Term) -> str:
    """A term's value, with its mask if it has one."""
    field, value, mask = term
    notation = field.notation
    if notation is Notation.CT_STATE and mask:
        flags = ((name, 1 << bit) for bit, name in enumerate(_CT_FLAGS))
        return "".join(("+" if value & bit else "-") + name for name, bit in flags if mask & bit)
    if notation is Notation.FRAGMENT and (value, mask) in _FRAGMENTS:
        return _FRAGMENTS[value, mask]
    plain = _PLAIN.get(notation, hex)
    if mask == field.full_mask:
        return plain(value)
    host_bits = mask ^ field.full_mask
    if notation in (Notation.IPV4, Notation.IPV6) and not host_bits & (host_bits + 1):
        return f"{plain(value)}/{mask.bit_count()}"
    if notation is Notation.DECIMAL:
        plain = hex
    return f"{plain(value)}/{plain(mask)}"


def format_term(term: Term) -> str:
    return f"{term[0].name}={format_value(term)}"


def format_match(terms: Iterable[Term]) -> str:
    """The terms in the switch's order, which puts each after those that it depends on."""
    merged: list[Term] = []
    for field, value, mask in sorted(terms, key=lambda term: term[0].rank):
        # Of two terms on one field, ovs-ofctl would keep only the last.
        if merged and merged[-1][0] is field and not (merged[-1][1] ^ value) & merged[-1][2] & mask:
            merged[-1] = (field, merged[-1][1] | value, merged[-1][2] | mask)
        elif mask:
            merged.append((field, value, mask))
    return ",".join(map(format_term, merged))
