"""What a flow can do, in terms of names. Only the manager's stages output a packet."""

from collections.abc import Hashable
from enum import Enum
from typing import TypeAlias

from msgspec import Struct

from portwright.openflow.fields import Field

from .tables import Label, Learned, Lookup, Register, Table

Place: TypeAlias = Field | Register


class View(Enum):
    """The addresses and ports that a called table sees."""

    PACKET = "packet"
    # Those of the connection's first packet, for this one lookup: nested calls need it again.
    # The flow must match a tracked, valid connection.
    ORIGINAL = "original"


class Goto(Struct, frozen=True):
    """Continues in a later table of the same function."""

    table: Table


class Call(Struct, frozen=True):
    """Runs a lookup of this function, or a public one of a function that it needs."""

    table: Lookup
    view: View = View.PACKET


class Set(Struct, frozen=True):
    """Writes a header field, or one of the function's own registers."""

    place: Place
    value: Hashable


class Move(Struct, frozen=True):
    """Copies one field into another of the same width."""

    source: Place
    target: Place


class Push(Struct, frozen=True):
    """Saves a field's value on the packet's stack. The same flow must `Pop` it."""

    place: Place


class Pop(Struct, frozen=True):
    """Restores the value that the last `Push` saved, into this field."""

    place: Place


class Track(Struct, frozen=True):
    """Looks the packet up in its port's conntrack zone, and continues in a later table."""

    table: Table


class Commit(Struct, frozen=True):
    """Makes conntrack remember the connection, and sets these bits of `conntrack_mark`."""

    mark: int


class Limit(Struct, frozen=True):
    """Drops what exceeds `rate`, in kilobits or packets a second.

    Equal limits that one function sets for one port, or one network, share a meter.
    """

    rate: int
    burst: int = 0
    packets: bool = False


class Enqueue(Struct, frozen=True):
    """Guarantees `min_kbps` to these packets, if they leave by a physical network's NICs.

    The agent keeps a queue on those NICs for as long as a flow has this action. Equal actions that
    one function sets for one port, or one network, share a queue.
    """

    physical_network: str
    min_kbps: int


class Spread(Struct, frozen=True):
    """Takes one of the branches, the same for all packets of a connection.

    A branch is any number of `Set` actions and then one that ends a flow.
    """

    branches: tuple[tuple[object, ...], ...]


class Redirect(Struct, frozen=True):
    """Hands the packet to a local port's ingress functions, on that port's network.

    `readdress` puts the receiver's MAC on the frame. A packet is dropped if that port is not up,
    or if it is a copy or was redirected before; the last rules out loops.
    """

    port_id: str
    readdress: bool = True


class Reflect(Struct, frozen=True):
    """Like `Redirect`, to the local port that sent the packet: a flow's way to answer it."""


class Copy(Struct, frozen=True):
    """Like `Redirect` for a copy, while the packet itself goes on. Copies are not copied.

    No filter may have seen the packet yet, so only a port with port security off gets a copy.
    """

    port_id: str
    readdress: bool = False


class CopyToCollector(Struct, frozen=True):
    """Gives a copy straight to a local port, past all of that port's ingress functions.

    It is for a port that has asked for other ports' traffic. The function must not send it frames
    that its VM would take as addressed to itself.
    """

    port_id: str


class CopyToPeer(Struct, frozen=True):
    """Sends a copy through the host's tunnel, with a key that belongs to no network.

    `peer` is a field that holds the `SOURCE` of a packet from that peer. Without it, or while it
    holds `None`, every peer gets the copy. `vlan` adds a tag.
    """

    key: int
    peer: Label | None = None
    vlan: int | None = None


class CopyToSwitchPort(Struct, frozen=True):
    """Sends a copy out of a feature's `SwitchPort`. While that port is missing, nothing is sent."""

    name: str


class PopVlan(Struct, frozen=True):
    """Removes the outer VLAN tag. The flow must match a tagged frame."""


class PopMpls(Struct, frozen=True):
    """Removes the outer MPLS label, and leaves a frame of this ethertype.

    Filters do not look inside MPLS, so only an ingress function before them may do this.
    """

    ethertype: int


class Hash(Struct, frozen=True):
    """Fills an own register of up to 16 bits with a hash of the packet's connection.

    Unlike the choice of a `Spread`, it is the same in both directions and on every host. Without
    `ports`, only the two IP addresses count.
    """

    target: Register
    ports: bool = True


class Note(Struct, frozen=True):
    """Does nothing to the packet. `explain` prints the function's name and then this text."""

    text: str


class Learn(Struct, frozen=True):
    """Adds a flow to one of the function's `Learned` tables.

    `match` and `load` are (place, source) pairs; a source is a place in this packet, or a number.
    The flow expires after `seconds`, or goes with the port or network that taught it, which may
    teach `limit` flows at a time.
    """

    table: Learned
    match: tuple[tuple[Place, Place | int], ...]
    load: tuple[tuple[Place, Place | int], ...]
    seconds: int = 300
    limit: int = 1024


class SendToAgent(Struct, frozen=True):
    """Gives a copy to the function's `on_packet`, at most `rate` a second for each port."""

    topic: str = ""
    rate: int = 25
    burst: int = 50


class Fork(Struct, frozen=True):
    """Runs actions on a copy of the packet. For the manager's stages."""

    actions: tuple[object, ...]


class Fan(Struct, frozen=True):
    """Runs every branch on its own copy of the packet. For the manager's stages."""

    branches: tuple[tuple[object, ...], ...]
