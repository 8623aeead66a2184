"""OpenFlow framing: message headers, and cutting a byte stream into messages. No I/O."""

from collections.abc import Iterator
from enum import IntEnum
from struct import Struct
from typing import NamedTuple, TypeAlias

from .errors import ProtocolError

Message: TypeAlias = bytes
"""A whole OpenFlow message whose xid is still 0: the connection fills that in."""

VERSION = 6
NICIRA = 0x2320
MAX_LENGTH = 0xFFFF
HEADER = Struct("!BBHI")


class Kind(IntEnum):
    """OpenFlow's message types."""

    HELLO = 0
    ERROR = 1
    ECHO_REQUEST = 2
    ECHO_REPLY = 3
    EXPERIMENTER = 4
    GET_CONFIG_REQUEST = 7
    GET_CONFIG_REPLY = 8
    SET_CONFIG = 9
    PACKET_OUT = 13
    FLOW_MOD = 14
    GROUP_MOD = 15
    MULTIPART_REQUEST = 18
    MULTIPART_REPLY = 19
    BARRIER_REQUEST = 20
    BARRIER_REPLY = 21
    METER_MOD = 29
    BUNDLE_CONTROL = 33
    BUNDLE_ADD = 34


class Multipart(IntEnum):
    """OpenFlow's types of multipart request."""

    FLOWS = 1
    TABLES = 3
    GROUPS = 7
    METERS = 10
    FLOW_MONITOR = 16


class Frame(NamedTuple):
    """One received message."""

    version: int
    kind: int
    xid: int
    body: bytes


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def message(kind: Kind, body: bytes = b"") -> Message:
    length = HEADER.size + len(body)
    if length > MAX_LENGTH:
        raise ValueError(f"{length} bytes do not fit in an OpenFlow message")
    return HEADER.pack(VERSION, kind, length, 0) + body


def with_xid(unsent: Message, xid: int) -> bytes:
    return unsent[:4] + xid.to_bytes(4) + unsent[8:]


class Framer:
    """Cuts a byte stream into messages, wherever its reads happen to end."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Takes more bytes, and gives the messages that are now whole."""
        self._buffer += data
        return self._frames()

    def _frames(self) -> Iterator[Frame]:
        buffer = self._buffer
        while len(buffer) >= HEADER.size:
            version, kind, length, xid = HEADER.unpack_from(buffer)
            if length < HEADER.size:
                raise ProtocolError(f"a message claims {length} bytes, less than its header")
            if length > len(buffer):
                return
            body = bytes(buffer[HEADER.size : length])
            del buffer[:length]
            yield Frame(version, kind, xid, body)
