"""Parsers for the bodies of what a switch sends us. No I/O; bad input raises `ProtocolError`."""

from collections.abc import Iterator
from dataclasses import dataclass
from struct import Struct, pack
from typing import TypeAlias

import msgspec

from .errors import ProtocolError
from .fields import Term
from .match import decode_match
from .wire import NICIRA, VERSION, Frame, Kind

_Octets: TypeAlias = bytes

_FLOW = Struct("!H2xBx2sHH4xQ2xH")
# Duration, idle time, packets and bytes: the statistics that OVS gives for an ordinary flow.
_USUAL_STATS = Struct("!2xH24xIQIQ")
_TABLE = Struct("!B3xI16x")
_PACKET_COUNT = 0x80020808
_BYTE_COUNT = 0x80020A08
_PACKET_IN2 = pack("!II", NICIRA, 30)
_FRAGMENT_MODES = ("normal", "drop", "reassemble", "nx-match")
_FLOW_CHANGES = (1, 2, 3)
_METER_BURST = 4


class FlowEntry(msgspec.Struct, frozen=True, gc=False):
    """A flow as it stands in the switch."""

    key: _Octets
    cookie: int
    instructions: _Octets
    packets: int
    bytes: int
    hard_timeout: int
    idle_timeout: int


@dataclass(frozen=True, slots=True)
class PacketIn:
    """A packet sent by a `Controller` action; `terms` are its non-zero pipeline fields."""

    frame: bytes
    userdata: bytes
    table: int
    cookie: int
    terms: tuple[Term, ...]


def _records(data: bytes, least: int, what: str) -> Iterator[bytes]:
    """Records that each start with their length."""
    at = 0
    while at < len(data):
        length = int.from_bytes(data[at : at + 2])
        if length < least or at + length > len(data):
            raise ProtocolError(f"a {what} has the wrong length")
        yield data[at : at + length]
        at += length


def _properties(data: bytes) -> dict[int, bytes]:
    found = {}
    at = 0
    while at < len(data):
        length = int.from_bytes(data[at + 2 : at + 4])
        if length < 4 or at + length > len(data):
            raise ProtocolError("a property has the wrong length")
        found[int.from_bytes(data[at : at + 2])] = data[at + 4 : at + length]
        at += (length + 7) & ~7
    return found


def check_hello(frame: Frame) -> None:
    """Raises unless the peer's first message offers OpenFlow 1.5."""
    if frame.kind != Kind.HELLO:
        raise ProtocolError("the peer did not greet us as an OpenFlow switch")
    bitmap = _properties(frame.body).get(1)
    offered = int.from_bytes(bitmap[:4]) >> VERSION & 1 if bitmap else frame.version >= VERSION
    if not offered:
        raise ProtocolError(
            "the switch does not offer OpenFlow 1.5: add OpenFlow15 to the bridge's protocols"
        )


def parse_multipart(body: bytes) -> tuple[int, bool, bytes]:
    """The kind of a multipart reply, whether more parts follow, and its payload."""
    if len(body) < 8:
        raise ProtocolError("a multipart reply is cut short")
    return int.from_bytes(body[:2]), bool(body[3] & 1), body[8:]


def parse_flows(payload: bytes) -> list[FlowEntry]:
    flows = []
    for record in _records(payload, _FLOW.size, "flow"):
        length, table, priority, idle, hard, cookie, match_length = _FLOW.unpack_from(record)
        stats = 24 + ((match_length + 7) & ~7)
        if match_length < 4 or stats + 4 > length:
            raise ProtocolError("a flow's match has the wrong length")
        end, packets, octets = _parse_stats(record, stats)
        key = table.to_bytes() + priority + record[28 : 24 + match_length]
        flows.append(FlowEntry(key, cookie, record[end:], packets, octets, hard, idle))
    return flows


def _parse_stats(record: bytes, start: int) -> tuple[int, int, int]:
    """Where the statistics end, and their packet and byte counts."""
    if start + _USUAL_STATS.size <= len(record):
        length, first, packets, second, octets = _USUAL_STATS.unpack_from(record, start)
        if length == _USUAL_STATS.size and first == _PACKET_COUNT and second == _BYTE_COUNT:
            return start + 56, packets, octets
    length = int.from_bytes(record[start + 2 : start + 4])
    if length < 4 or start + length > len(record):
        raise ProtocolError("a flow's statistics have the wrong length")
    counts = {}
    at = start + 4
    while at < start + length:
        header = int.from_bytes(record[at : at + 4])
        end = at + 4 + (header & 0xFF)
        counts[header] = int.from_bytes(record[at + 4 : end])
        at = end
    return start + ((length + 7) & ~7), counts.get(_PACKET_COUNT, 0), counts.get(_BYTE_COUNT, 0)


def parse_table_sizes(payload: bytes) -> dict[int, int]:
    """How many flows each table has, for those that have any."""
    if len(payload) % _TABLE.size:
        raise ProtocolError("a table's statistics have the wrong length")
    return {table: size for table, size in _TABLE.iter_unpack(payload) if size}


def parse_groups(payload: bytes) -> dict[int, bytes]:
    """Each group's body, in the form of `GroupSpec.encode`."""
    return {
        int.from_bytes(record[4:8]): record[2:3] + record[8:10] + record[16:]
        for record in _records(payload, 16, "group")
    }


def parse_meters(payload: bytes) -> dict[int, bytes]:
    """Each meter's body, in the form of `MeterSpec.encode`."""
    meters = {}
    for record in _records(payload, 8, "meter"):
        bands = record[8:]
        if len(bands) == 16 and not record[3] & _METER_BURST:
            # The datapath fills in a burst of its own choosing where none was asked for.
            bands = bands[:8] + bytes(8)
        meters[int.from_bytes(record[4:8])] = record[2:4] + bands
    return meters


def parse_changed_tables(payload: bytes) -> set[int]:
    """The tables that a flow monitor's update names. Abbreviated updates, our own, name none."""
    records = _records(payload, 8, "flow update")
    return {record[4] for record in records if record[3] in _FLOW_CHANGES}


def parse_fragment_mode(body: bytes) -> str:
    if len(body) < 4:
        raise ProtocolError("the switch's configuration is cut short")
    return _FRAGMENT_MODES[body[1] & 3]


def parse_packet_in(body: bytes) -> PacketIn | None:
    """The packet in an experimenter message, or None if that is of another kind."""
    if not body.startswith(_PACKET_IN2):
        return None
    found = _properties(body[8:])
    if 0 not in found:
        raise ProtocolError("a packet-in holds no packet")
    # OVS masks out a register's half that is zero, but the packet has a value for every bit.
    terms = tuple(field.eq(value) for field, value, _ in decode_match(found.get(6, b"")))
    return PacketIn(
        frame=found[0],
        userdata=found.get(7, b""),
        table=int.from_bytes(found.get(3, b"")[:1]),
        cookie=int.from_bytes(found.get(4, b"\xff" * 8)[-8:]),
        terms=terms,
    )
