"""The first packet of a connection, as far as the policy looks at it."""

from struct import error, unpack_from

from msgspec import Struct

from portwright.model import Direction, protocol_name

from .clauses import ICMP, IPV6_FRAGMENT, PORTED
from .implicit import ETHERTYPES
from .prefixes import Prefix

_HOP_BY_HOP, _ROUTING, _AUTHENTICATION, _OPTIONS = 0, 43, 51, 60


class Packet(Struct, frozen=True):
    """A packet's headers, as seen from one port. `local` is the VM's end, and `remote` the other.

    A field that is `None` is taken to be ordinary: a valid address of the port, a client's source
    port, or a remote MAC that no rule names.
    """

    direction: Direction
    protocol: int
    remote: Prefix
    local: Prefix | None = None
    dst_port: int | None = None
    src_port: int | None = None
    icmp_type: int | None = None
    icmp_code: int | None = None
    remote_mac: int | None = None
    local_mac: int | None = None

    @property
    def version(self) -> int:
        return self.remote.version

    @property
    def is_icmp(self) -> bool:
        return self.protocol == ICMP[self.version]

    def __str__(self) -> str:
        what = protocol_name(self.protocol)
        if self.is_icmp:
            what += f" type {self.icmp_type} code {self.icmp_code}"
        elif self.dst_port is not None:
            what += f" port {self.dst_port}"
        return f"{what} {'from' if self.direction == 'ingress' else 'to'} {self.remote.host}"


def parse_frame(frame: bytes, direction: Direction) -> Packet | None:
    """Reads an untagged Ethernet frame. `None` if it is not IP, cut short or a later fragment."""
    try:
        source, destination, protocol, offset = _ip_header(frame)
        src_port = dst_port = icmp_type = icmp_code = None
        if protocol in PORTED:
            src_port, dst_port = unpack_from("!HH", frame, offset)
        elif protocol == ICMP[source.version]:
            icmp_type, icmp_code = unpack_from("!BB", frame, offset)
    except (error, ValueError):
        return None
    sender = source, int.from_bytes(frame[6:12])
    receiver = destination, int.from_bytes(frame[:6])
    remote, local = (sender, receiver) if direction == "ingress" else (receiver, sender)
    ports = dst_port, src_port, icmp_type, icmp_code
    return Packet(direction, protocol, remote[0], local[0], *ports, remote[1], local[1])


def _ip_header(frame: bytes) -> tuple[Prefix, Prefix, int, int]:
    """Source, destination, protocol, and where that protocol's header starts."""
    (ethertype,) = unpack_from("!H", frame, 12)
    if ethertype == ETHERTYPES[4]:
        first, fragment, protocol, source, destination = unpack_from("!B5xHxB2xII", frame, 14)
        if fragment & 0x1FFF:
            raise ValueError("a later fragment")
        return Prefix(4, source, 32), Prefix(4, destination, 32), protocol, 14 + (first & 15) * 4
    if ethertype != ETHERTYPES[6]:
        raise ValueError("not IP")
    protocol, *ends = unpack_from("!6xBx16s16s", frame, 14)
    offset = 54
    while protocol in (_HOP_BY_HOP, _ROUTING, IPV6_FRAGMENT, _AUTHENTICATION, _OPTIONS):
        following, size, fragment = unpack_from("!BBH", frame, offset)
        if protocol == IPV6_FRAGMENT and fragment >> 3:
            raise ValueError("a later fragment")
        offset += {IPV6_FRAGMENT: 8, _AUTHENTICATION: (size + 2) * 4}.get(protocol, (size + 1) * 8)
        protocol = following
    source, destination = (Prefix(6, int.from_bytes(end), 128) for end in ends)
    return source, destination, protocol, offset
