"""Shorthands for the terms that most flows match."""

from portwright.openflow import fields
from portwright.policy import SCTP, TCP, UDP, Prefix, port_masks

from .events import BoundPort
from .registers import PORT
from .tables import Term

IPV4: Term = fields.ETH_TYPE.eq(0x0800)
IPV6: Term = fields.ETH_TYPE.eq(0x86DD)
FAMILIES = {4: IPV4, 6: IPV6}
MULTICAST: Term = fields.ETH_DST.eq(1 << 40, 1 << 40)
UNTAGGED: Term = fields.VLAN_VID.eq(0)
TAGGED: Term = fields.VLAN_VID.eq(fields.VLAN_PRESENT, fields.VLAN_PRESENT)

_SOURCE_PORTS = {TCP: fields.TCP_SRC, UDP: fields.UDP_SRC, SCTP: fields.SCTP_SRC}
_DESTINATION_PORTS = {TCP: fields.TCP_DST, UDP: fields.UDP_DST, SCTP: fields.SCTP_DST}


def on_port(port: BoundPort) -> Term:
    """Matches the port's packets: those that it sends in egress, and receives in ingress."""
    return PORT.eq(port.id)


def from_prefix(prefix: Prefix) -> list[Term]:
    """Matches IP packets whose source is in the prefix."""
    if prefix.version == 4:
        return [IPV4, (fields.IPV4_SRC, prefix.address, prefix.mask)]
    return [IPV6, (fields.IPV6_SRC, prefix.address, prefix.mask)]


def to_prefix(prefix: Prefix) -> list[Term]:
    """Matches IP packets whose destination is in the prefix."""
    if prefix.version == 4:
        return [IPV4, (fields.IPV4_DST, prefix.address, prefix.mask)]
    return [IPV6, (fields.IPV6_DST, prefix.address, prefix.mask)]


def to_ports(protocol: int, low: int, high: int) -> list[list[Term]]:
    """The matches, one for each flow, that cover a range of TCP, UDP or SCTP destination ports."""
    return _port_range(_DESTINATION_PORTS[protocol], protocol, low, high)


def from_ports(protocol: int, low: int, high: int) -> list[list[Term]]:
    """The same for a range of source ports."""
    return _port_range(_SOURCE_PORTS[protocol], protocol, low, high)


def _port_range(field: fields.Field, protocol: int, low: int, high: int) -> list[list[Term]]:
    named = fields.IP_PROTO, protocol, 0xFF
    if low == high:
        return [[named, field.eq(low)]]
    return [[named, field.eq(value, mask)] for value, mask in port_masks(low, high)]
