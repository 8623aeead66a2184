"""Actions as values, each with its wire form and its `ovs-ofctl` text.

Where OpenFlow offers several encodings, the one here is that which Open vSwitch dumps.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from struct import pack
from typing import ClassVar

from .fields import IN_PORT, PORT_ANY, PORT_IN, PORT_LOCAL, Bits, Field, Notation, Term
from .text import format_port, format_value
from .wire import MAX_LENGTH, NICIRA, padded

_APPLY_ACTIONS = 4
_NO_TABLE = 0xFF
_DELETE_LEARNED = 2
# The 16-bit form of in_port, which is the only one that OVS lets an action set.
_SHORT_IN_PORT = Field("in_port", 0, 16, Notation.DECIMAL, rank=IN_PORT.rank, maskable=False)


class Action(ABC):
    """Something that a flow does to a packet."""

    __slots__ = ()

    @abstractmethod
    def encode(self) -> bytes: ...

    @abstractmethod
    def __str__(self) -> str: ...


def encode_actions(actions: Iterable[Action]) -> bytes:
    return b"".join([action.encode() for action in actions])


def encode_instructions(actions: Iterable[Action]) -> bytes:
    """The instructions of a flow that applies `actions`; with none, it drops."""
    encoded = encode_actions(actions)
    return _tlv(_APPLY_ACTIONS, bytes(4) + encoded) if encoded else b""


def format_actions(actions: Iterable[Action]) -> str:
    return ",".join(map(str, actions)) or "drop"


def _tlv(kind: int, body: bytes) -> bytes:
    length = (len(body) + 11) & ~7
    if length > MAX_LENGTH:
        raise ValueError(f"{length} bytes of actions do not fit in an OpenFlow message")
    return (pack("!HH", kind, length) + body).ljust(length, b"\0")


def _nicira(subtype: int, body: bytes = b"") -> bytes:
    return _tlv(0xFFFF, pack("!IH", NICIRA, subtype) + body)


@dataclass(frozen=True, slots=True)
class Output(Action):
    """Sends the packet to a port. OVS skips the port that it came in on: see `CLEAR_IN_PORT`."""

    port: int

    def encode(self) -> bytes:
        return pack("!HHI8x", 0, 16, self.port)

    def __str__(self) -> str:
        return f"output:{format_port(self.port)}"


@dataclass(frozen=True, slots=True)
class _OutputHeader(Action):
    """Sends only the Ethernet header to the bridge's own port."""

    def encode(self) -> bytes:
        return _nicira(39, pack("!HI", PORT_LOCAL & 0xFFFF, 14))

    def __str__(self) -> str:
        return "output(port=LOCAL,max_len=14)"


@dataclass(frozen=True, slots=True)
class SetField(Action):
    """Writes `value` to the bits of `field` in `mask` (all, by default)."""

    field: Field
    value: int
    mask: int | None = None

    def __post_init__(self) -> None:
        if self.field is IN_PORT:
            raise ValueError("OpenFlow forbids setting in_port: use CLEAR_IN_PORT")
        if not self._term()[2]:
            raise ValueError(f"a mask of 0 writes nothing to {self.field.name}")

    def _term(self) -> Term:
        return self.field.eq(self.value, self.mask)

    def encode(self) -> bytes:
        field, value, mask = self._term()
        if mask == field.full_mask:
            return _tlv(25, (field.exact_tlv | value).to_bytes(field.exact_size))
        tlv = field.masked_tlv | value << field.shift | mask
        return _tlv(25, tlv.to_bytes(field.masked_size))

    def __str__(self) -> str:
        return f"set_field:{format_value(self._term())}->{self.field.action_name}"


@dataclass(frozen=True, slots=True)
class Move(Action):
    """Copies bits."""

    src: Bits
    dst: Bits

    def __post_init__(self) -> None:
        _check_source(self.dst, self.src)

    def encode(self) -> bytes:
        src, dst = self.src, self.dst
        place = pack("!HHH2x", src.width, src.offset, dst.offset)
        return _tlv(28, place + pack("!II", src.field.header, dst.field.header))

    def __str__(self) -> str:
        return f"move:{self.src}->{self.dst}"


def _check_source(dst: Bits, src: Bits | int) -> None:
    if isinstance(src, Bits):
        if src.width != dst.width:
            raise ValueError(f"{src} and {dst} differ in width")
    elif not 0 <= src < 1 << dst.width:
        raise ValueError(f"{src} does not fit in {dst}")


def _stack(subtype: int, bits: Bits) -> bytes:
    return _nicira(subtype, pack("!HIH", bits.offset, bits.field.nxm_header, bits.width))


@dataclass(frozen=True, slots=True)
class Push(Action):
    """Saves bits on the packet's stack."""

    bits: Bits

    def encode(self) -> bytes:
        return _stack(27, self.bits)

    def __str__(self) -> str:
        return f"push:{self.bits}"


@dataclass(frozen=True, slots=True)
class Pop(Action):
    """Restores bits from the packet's stack."""

    bits: Bits

    def encode(self) -> bytes:
        return _stack(28, self.bits)

    def __str__(self) -> str:
        return f"pop:{self.bits}"


@dataclass(frozen=True, slots=True)
class Resubmit(Action):
    """Runs a table and returns. With `ct`, that lookup sees the connection's original tuple.

    With `in_port`, the lookup sees that number in the place of the packet's own port.
    """

    table: int
    ct: bool = False
    in_port: int = PORT_IN

    def encode(self) -> bytes:
        subtype = 44 if self.ct else 14
        return pack("!HHIHHB3x", 0xFFFF, 16, NICIRA, subtype, self.in_port & 0xFFFF, self.table)

    def __str__(self) -> str:
        port = "" if self.in_port == PORT_IN else self.in_port
        return f"resubmit({port},{self.table}{',ct' if self.ct else ''})"


@dataclass(frozen=True, slots=True)
class Clone(Action):
    """Applies actions to a copy of the packet and its registers."""

    actions: tuple[Action, ...]

    def encode(self) -> bytes:
        return _nicira(42, bytes(6) + encode_actions(self.actions))

    def __str__(self) -> str:
        return f"clone({format_actions(self.actions)})"


@dataclass(frozen=True, slots=True)
class Conntrack(Action):
    """Tracks the packet in a zone; a tracked copy goes on at `table`. Needs a match on IP."""

    zone: Bits
    table: int | None = None
    commit: bool = False
    actions: tuple[Action, ...] = ()

    def __post_init__(self) -> None:
        if self.zone.width != 16:
            raise ValueError(f"a conntrack zone is 16 bits wide, and {self.zone} is not")

    def encode(self) -> bytes:
        zone = self.zone
        table = _NO_TABLE if self.table is None else self.table
        place = zone.offset << 6 | zone.width - 1
        head = pack("!HIHB5x", self.commit, zone.field.nxm_header, place, table)
        return _nicira(35, head + encode_actions(self.actions))

    def __str__(self) -> str:
        parts = ["commit"] if self.commit else []
        if self.table is not None:
            parts.append(f"table={self.table}")
        parts.append(f"zone={self.zone}")
        if self.actions:
            parts.append(f"exec({format_actions(self.actions)})")
        return f"ct({','.join(parts)})"


@dataclass(frozen=True, slots=True)
class CtClear(Action):
    """Makes the packet untracked again."""

    def encode(self) -> bytes:
        return _nicira(43)

    def __str__(self) -> str:
        return "ct_clear"


@dataclass(frozen=True, slots=True)
class Group(Action):
    """Hands the packet to a group."""

    id: int

    def encode(self) -> bytes:
        return pack("!HHI", 22, 8, self.id)

    def __str__(self) -> str:
        return f"group:{self.id}"


@dataclass(frozen=True, slots=True)
class Meter(Action):
    """Drops the packet if it exceeds a meter's rate; inside `Clone`, only that copy.

    The switch takes and dumps it anywhere, but `ovs-ofctl` reads it only as a flow's first action.
    """

    id: int

    def encode(self) -> bytes:
        return pack("!HHI", 29, 8, self.id)

    def __str__(self) -> str:
        return f"meter:{self.id}"


@dataclass(frozen=True, slots=True)
class Controller(Action):
    """Sends the packet to us, with `userdata`, at no more than the rate of `meter`."""

    userdata: bytes
    meter: int | None = None

    def encode(self) -> bytes:
        body = bytes(6)
        if self.userdata:
            body += padded(pack("!HH", 3, 4 + len(self.userdata)) + self.userdata)
        if self.meter:
            body += pack("!HHI", 5, 8, self.meter)
        return _nicira(37, body)

    def __str__(self) -> str:
        parts = []
        if self.userdata:
            parts.append(f"userdata={self.userdata.hex('.')}")
        if self.meter:
            parts.append(f"meter_id={self.meter}")
        return f"controller({','.join(parts)})"


def may_call_controller(instructions: bytes) -> bool:
    """Whether encoded instructions may hold a `Controller`. Other bytes can look like one."""
    return pack("!IH", NICIRA, 37) in instructions


@dataclass(frozen=True, slots=True)
class PushVlan(Action):
    """Adds an 802.1Q tag."""

    def encode(self) -> bytes:
        return pack("!HHH2x", 17, 8, 0x8100)

    def __str__(self) -> str:
        return "push_vlan:0x8100"


@dataclass(frozen=True, slots=True)
class PopVlan(Action):
    """Removes the outer VLAN tag. Needs a match on its presence."""

    def encode(self) -> bytes:
        return _tlv(18, b"")

    def __str__(self) -> str:
        return "pop_vlan"


@dataclass(frozen=True, slots=True)
class PopMpls(Action):
    """Removes the outer MPLS label, and gives the frame this ethertype. Needs a match on MPLS."""

    ethertype: int

    def encode(self) -> bytes:
        return _tlv(20, pack("!H", self.ethertype))

    def __str__(self) -> str:
        return f"pop_mpls:{self.ethertype:#06x}"


@dataclass(frozen=True, slots=True)
class Multipath(Action):
    """Fills up to 16 bits with a hash that is the same for both directions of a connection.

    It covers the IP addresses, and with `ports` also the protocol and its ports.
    """

    dst: Bits
    ports: bool

    def encode(self) -> bytes:
        dst, hashed = self.dst, 3 if self.ports else 6
        place = pack("!HI", dst.offset << 6 | dst.width - 1, dst.field.nxm_header)
        return _nicira(10, pack("!H6xH6x", hashed, (1 << dst.width) - 1) + place)

    def __str__(self) -> str:
        hashed = "symmetric_l3l4+udp" if self.ports else "symmetric_l3"
        return f"multipath({hashed},0,modulo_n,{1 << self.dst.width},0,{self.dst})"


@dataclass(frozen=True, slots=True)
class Note(Action):
    """Does nothing. Dumps and traces show its bytes, padded with zeros."""

    data: bytes

    def encode(self) -> bytes:
        return _nicira(8, self.data)

    def __str__(self) -> str:
        return f"note:{self.data.hex('.')}"


@dataclass(frozen=True, slots=True)
class SetQueue(Action):
    """Chooses the queue for later outputs. The choice holds across a patch port."""

    queue: int

    def encode(self) -> bytes:
        return _tlv(21, pack("!I", self.queue))

    def __str__(self) -> str:
        return f"set_queue:{self.queue}"


@dataclass(frozen=True, slots=True)
class _LearnSpec:
    """One clause of a `learn` action."""

    dst: Bits
    src: Bits | int
    _kind: ClassVar[int]

    def __post_init__(self) -> None:
        _check_source(self.dst, self.src)

    def encode(self) -> bytes:
        dst, src = self.dst, self.src
        header = self._kind << 11 | dst.width
        if isinstance(src, Bits):
            source = pack("!HIH", header, src.field.nxm_header, src.offset)
        else:
            source = pack("!H", header | 1 << 13) + src.to_bytes((dst.width + 15) // 16 * 2)
        return source + pack("!IH", dst.field.nxm_header, dst.offset)

    def _source(self) -> str:
        return str(self.src) if isinstance(self.src, Bits) else hex(self.src)


@dataclass(frozen=True, slots=True)
class LearnMatch(_LearnSpec):
    """The learned flow matches `dst` against a constant, or against this packet's `src`."""

    _kind = 0

    def __str__(self) -> str:
        return f"{self.dst}={self._source()}"


@dataclass(frozen=True, slots=True)
class LearnLoad(_LearnSpec):
    """The learned flow writes a constant, or this packet's `src`, to `dst`."""

    _kind = 1

    def __str__(self) -> str:
        return f"load:{self._source()}->{self.dst}"


@dataclass(frozen=True, slots=True)
class Learn(Action):
    """Adds a flow made from this packet. `limit` caps the flows with this table and cookie, and
    they are deleted with the last flow that teaches them."""

    table: int
    priority: int
    cookie: int
    specs: tuple[LearnMatch | LearnLoad, ...]
    hard_timeout: int = 0
    limit: int = 0

    def encode(self) -> bytes:
        body = pack("!2xHH", self.hard_timeout, self.priority)
        body += pack("!QHB5x", self.cookie, _DELETE_LEARNED, self.table)
        specs = b"".join(spec.encode() for spec in self.specs)
        if self.limit:
            return _nicira(45, body + pack("!I4x", self.limit) + specs)
        return _nicira(16, body + specs)

    def __str__(self) -> str:
        parts = [f"table={self.table}", f"priority={self.priority}", f"cookie={self.cookie:#x}"]
        optional = ("hard_timeout", "limit")
        parts += [f"{name}={value}" for name in optional if (value := getattr(self, name))]
        return f"learn({','.join([*parts, 'delete_learned', *map(str, self.specs)])})"


NORMAL = Output(0xFFFFFFFA)
"""Leaves the packet to the bridge's own learning switch."""

CLEAR_IN_PORT = SetField(_SHORT_IN_PORT, PORT_ANY & 0xFFFF)
"""Forgets where the packet came from, so that `Output` can send it there."""

FORCE_COPY = SetField(_SHORT_IN_PORT, PORT_LOCAL & 0xFFFF), _OutputHeader()
"""As the last actions of a `Clone`, these make the datapath really copy the packet.

The switch spares the copy unless the clone's own list holds an action that it cannot undo, and does
not look into the tables that the clone calls. Truncating is such an action. Nothing is sent, since
no packet goes out of the port that it came in on.
"""
