"""Builders for the messages that we send to a switch.

A flow's key, and the body of a group or meter, are opaque bytes that equal what a dump returns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from struct import Struct, pack
from typing import Literal

from .actions import Action, encode_actions, format_actions
from .fields import IN_PORT, PORT_ANY, PORT_CONTROLLER, Term
from .match import encode_match
from .wire import MAX_LENGTH, NICIRA, VERSION, Kind, Message, Multipart, message, padded

_ALL_TABLES = 0xFF
_ANY = 0xFFFFFFFF
_ADD, _DELETE, _DELETE_STRICT = 0, 3, 4
_ATOMIC_AND_ORDERED = 3

_KEY = Struct("!BH")
# From the message header to the match header; 0xff bytes stand for no buffer, port or group.
_FLOW_MOD = Struct("!2sH4xQ8xBB2xH2s12s4xHH")
_FLOW_MOD_START = bytes((VERSION, Kind.FLOW_MOD))
_UNRESTRICTED = b"\xff" * 12
_BUNDLE_ADD = Struct("!2sHIII4sI")
_BUNDLE_ADD_START = bytes((VERSION, Kind.BUNDLE_ADD))
_BUNDLE_OVERHEAD = 16
_MAX_BUNDLED = MAX_LENGTH - _BUNDLE_OVERHEAD
_PADDING = tuple(bytes(-(4 + length) % 8) for length in range(8))


def flow_key(table: int, priority: int, match: bytes) -> bytes:
    """What identifies a flow in a switch."""
    return _KEY.pack(table, priority) + match


def split_key(key: bytes) -> tuple[int, int, bytes]:
    """The table, priority and match of a key."""
    return key[0], key[1] << 8 | key[2], key[3:]


def _flow_mod(
    command: int, key: bytes, cookie: int, instructions: bytes, timeout: int = 0
) -> Message:
    size = len(key) - 3
    tail = key[3:] + _PADDING[size & 7] + instructions
    length = _FLOW_MOD.size + len(tail)
    if length > _MAX_BUNDLED:
        raise ValueError(f"a flow of {length} bytes does not fit in an OpenFlow message")
    head = _FLOW_MOD.pack(
        _FLOW_MOD_START,
        length,
        cookie,
        key[0],
        command,
        timeout,
        key[1:3],
        _UNRESTRICTED,
        1,
        4 + size,
    )
    return head + tail


def add_flow(key: bytes, cookie: int, instructions: bytes, hard_timeout: int = 0) -> Message:
    """Adds a flow, or replaces the one with this key."""
    return _flow_mod(_ADD, key, cookie, instructions, hard_timeout)


def delete_flow(key: bytes) -> Message:
    """Deletes the flow with exactly this key, if there is one."""
    return _flow_mod(_DELETE_STRICT, key, 0, b"")


def delete_flows(table: int | None = None) -> Message:
    """Deletes the flows of one table, or of all."""
    key = flow_key(_ALL_TABLES if table is None else table, 0, b"")
    return _flow_mod(_DELETE, key, 0, b"")


_WEIGHT_ONE = pack("!HHH2x", 0, 8, 1)
_DP_HASH = pack("!HHII4x16sQ", 0xFFFF, 40, 0x154D, 1, b"dp_hash", 0)


@dataclass(frozen=True, slots=True)
class GroupSpec:
    """A group that runs all of its buckets, or one selected by the datapath's hash."""

    kind: Literal["all", "select"]
    buckets: tuple[tuple[Action, ...], ...]

    def encode(self) -> bytes:
        """The group's type, the length of its buckets, the buckets, and its properties."""
        select = self.kind == "select"
        weight = _WEIGHT_ONE if select else b""
        buckets = bytearray()
        for number, bucket in enumerate(self.buckets):
            actions = encode_actions(bucket)
            length = 8 + len(actions) + len(weight)
            if len(buckets) + length > _MAX_BUNDLED - 24 - len(_DP_HASH):
                raise ValueError(f"{len(self.buckets)} such buckets do not fit in one group")
            buckets += pack("!HHI", length, len(actions), number) + actions + weight
        return pack("!BH", select, len(buckets)) + buckets + (_DP_HASH if select else b"")

    def __str__(self) -> str:
        method = ",selection_method=dp_hash" if self.kind == "select" else ""
        buckets = "".join(f",bucket=actions={format_actions(bucket)}" for bucket in self.buckets)
        return f"type={self.kind}{method}{buckets}"


def _group_mod(command: int, id: int, body: bytes) -> Message:
    head = pack("!HBxI2s2xI", command, body[0], id, body[1:3], _ANY)
    return message(Kind.GROUP_MOD, head + body[3:])


def put_group(id: int, body: bytes) -> Message:
    """Adds a group, or replaces the one with this id."""
    return _group_mod(0x8000, id, body)


def delete_group(id: int) -> Message:
    """Deletes a group, and with it every flow that uses it."""
    return _group_mod(2, id, bytes(3))


@dataclass(frozen=True, slots=True)
class MeterSpec:
    """A meter that drops above `rate`, in packets or kilobits a second. A burst of 0 is none."""

    rate: int
    burst: int
    packets: bool

    def encode(self) -> bytes:
        """The meter's flags and its one band."""
        flags = (2 if self.packets else 1) | (4 if self.burst else 0) | 8
        return pack("!HHHII4x", flags, 1, 16, self.rate, self.burst)

    def __str__(self) -> str:
        unit = "pktps" if self.packets else "kbps"
        if self.burst:
            return f"{unit},burst,stats,bands=type=drop,rate={self.rate},burst_size={self.burst}"
        return f"{unit},stats,bands=type=drop,rate={self.rate}"


def _meter_mod(command: int, id: int, body: bytes) -> Message:
    return message(Kind.METER_MOD, pack("!H2sI", command, body[:2], id) + body[2:])


def add_meter(id: int, body: bytes) -> Message:
    """Adds a meter. Like all meter messages, this cannot go in a bundle."""
    return _meter_mod(0, id, body)


def modify_meter(id: int, body: bytes) -> Message:
    return _meter_mod(1, id, body)


def delete_meter(id: int) -> Message:
    """Deletes a meter, and with it every flow that uses it."""
    return _meter_mod(2, id, bytes(2))


def flush_zone(zone: int) -> Message:
    """Forgets the connections of a conntrack zone. This cannot go in a bundle."""
    return message(Kind.EXPERIMENTER, pack("!II6xH", NICIRA, 29, zone))


def _match(tlvs: bytes = b"") -> bytes:
    return padded(pack("!HH", 1, 4 + len(tlvs)) + tlvs)


def packet_out(frame: bytes, actions: Sequence[Action]) -> Message:
    """Applies actions to a frame of ours, whose in_port is the controller."""
    encoded = encode_actions(actions)
    match = _match(encode_match([IN_PORT.eq(PORT_CONTROLLER)]))
    return message(Kind.PACKET_OUT, pack("!IH2x", _ANY, len(encoded)) + match + encoded + frame)


# The rest is for the connection alone.

HELLO = message(Kind.HELLO, pack("!HHI", 1, 8, 1 << VERSION))
BARRIER = message(Kind.BARRIER_REQUEST)
GET_CONFIG = message(Kind.GET_CONFIG_REQUEST)
MATCH_FRAGMENTS_AND_SEND_PACKETS = message(Kind.SET_CONFIG, pack("!HH", 3, 0xFFFF))
USE_PACKET_IN2 = message(Kind.EXPERIMENTER, pack("!III", NICIRA, 16, 2))


def _multipart(kind: Multipart, body: bytes) -> Message:
    return message(Kind.MULTIPART_REQUEST, pack("!H6x", kind) + body)


DUMP_TABLES = _multipart(Multipart.TABLES, b"")
DUMP_GROUPS = _multipart(Multipart.GROUPS, pack("!I4x", 0xFFFFFFFC))
DUMP_METERS = _multipart(Multipart.METERS, pack("!I4x", _ANY))
# Additions, removals and changes. OVS abbreviates our own to one short notice for each batch.
MONITOR_FLOWS = _multipart(
    Multipart.FLOW_MONITOR, pack("!IIIHBB", 1, PORT_ANY, _ANY, 2 | 4 | 8, _ALL_TABLES, 0) + _match()
)


def dump_flows(table: int | None, match: Sequence[Term] = ()) -> Message:
    """With `match`, only the flows whose own match is at least as narrow."""
    request = pack("!B3xII20x", _ALL_TABLES if table is None else table, PORT_ANY, _ANY)
    return _multipart(Multipart.FLOWS, request + _match(encode_match(match)))


def commit_bundle(bundle: int) -> Message:
    return message(Kind.BUNDLE_CONTROL, pack("!IHH", bundle, 4, _ATOMIC_AND_ORDERED))


def discard_bundle(bundle: int) -> Message:
    return message(Kind.BUNDLE_CONTROL, pack("!IHH", bundle, 6, _ATOMIC_AND_ORDERED))


def bundled(bundle: int, messages: Sequence[Message], first_xid: int) -> bytes:
    """Adds messages to a bundle, which the first of them opens, under consecutive xids."""
    head, start, flags = _BUNDLE_ADD.pack, _BUNDLE_ADD_START, _ATOMIC_AND_ORDERED
    return b"".join(
        [
            head(start, _BUNDLE_OVERHEAD + len(one), xid, bundle, flags, one[:4], xid) + one[8:]
            for xid, one in enumerate(messages, first_xid)
        ]
    )
