"""The fixed stages, which alone know OpenFlow port numbers.

    tagging -> egress functions -> output -> deflector -> ingress functions -> input

A packet from an uplink is tagged too, and joins egress at the forwarding slot.

A port with no flows here is closed: nothing that it sends is tagged, and nothing is given to it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec import Struct

from portwright.network_types import IdField
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    ETH_DST,
    IN_PORT,
    PORT_CONTROLLER,
    TUN_DST,
    TUN_ID,
    TUN_IPV6_DST,
    TUN_IPV6_SRC,
    TUN_SRC,
    VLAN_PRESENT,
    VLAN_VID,
)

from .actions import Call, Fan, Fork, Goto, Set, Spread
from .function import EGRESS, INGRESS, Function
from .matches import UNTAGGED, on_port
from .registers import (
    COPIED,
    DESTINATION,
    FROM_UPLINK,
    NETWORK,
    PORT,
    READDRESS,
    REDIRECTED,
    SOURCE,
)
from .subjects import BoundPort, FloodBucket, Segment, Uplink, uplink_label
from .tables import DONE, DROP, AnyTable, Flow, Label, Lookup, Register, Table, Term

# A flood reaches this many ports on one budget of 4,096 table lookups; see `MAX_LOOKUPS`.
CHUNK = 8
# A prime, so that the peers of a flood list spread evenly whatever the plan of their addresses.
FLOOD_BUCKETS = 31
_TUNNEL_SOURCE = {4: TUN_SRC, 6: TUN_IPV6_SRC}
_TUNNEL_DESTINATION = {4: TUN_DST, 6: TUN_IPV6_DST}


class _Encapsulation(Struct, frozen=True):
    """How a segment's frames are recognised and unwrapped, and which may leave and how."""

    arriving: tuple[Term, ...]
    unwrap: tuple[object, ...] = ()
    leaving: tuple[Term, ...] = ()
    wrap: tuple[object, ...] = ()


def _encapsulation(segment: Segment) -> _Encapsulation:
    number = segment.network.segmentation_id or 0
    match segment.id_field:
        case IdField.TUNNEL_KEY:
            return _Encapsulation((TUN_ID.eq(number),), wrap=(Set(TUN_ID, number),))
        case IdField.VLAN_TAG:
            tag = VLAN_PRESENT | number
            push = wire.PushVlan(), Set(VLAN_VID, tag)
            return _Encapsulation((VLAN_VID.eq(tag),), unwrap=(wire.PopVlan(),), wrap=push)
        case IdField.NONE:
            # A tagged frame would enter one of the VLAN networks on the same wire.
            return _Encapsulation((UNTAGGED,), leaving=(UNTAGGED,))


class Attachment(Struct, frozen=True):
    """`seat` is the port's place in its network's flood. It skips the `bypassed` functions."""

    port: BoundPort
    ofport: int
    seat: int
    bypassed: frozenset[str]


class Stage(Function):
    def attachment_flows(self, attachment: Attachment) -> Iterable[Flow]:
        return ()

    def uplink_flows(self, uplink: Uplink) -> Iterable[Flow]:
        return ()

    def segment_flows(self, segment: Segment) -> Iterable[Flow]:
        return ()

    def bucket_flows(self, bucket: FloodBucket) -> Iterable[Flow]:
        return ()


class Tagging(Stage):
    """Tells which port and network a packet comes from."""

    name = "tagging"
    direction = EGRESS
    ports = Table(miss=DROP)
    segments = Table(miss=DROP)
    onward = Table(miss=DROP)

    def flows(self) -> Iterator[Flow]:
        # The agent's answers, and traces of ingress, come with their destination set.
        yield self.ports.flow([IN_PORT.eq(PORT_CONTROLLER)], Goto(Deflector.retag))

    def attachment_flows(self, attachment: Attachment) -> Iterator[Flow]:
        port = attachment.port
        yield self.ports.flow(
            [IN_PORT.eq(attachment.ofport)],
            wire.CtClear(),
            Set(PORT, port.id),
            Set(SOURCE, port.id),
            Set(NETWORK, port.network.id),
            DONE,
        )

    def uplink_flows(self, uplink: Uplink) -> Iterator[Flow]:
        peer = [] if uplink.vtep is None else [_TUNNEL_SOURCE[uplink.ip_version].eq(uplink.vtep)]
        yield self.ports.flow(
            [IN_PORT.eq(uplink.ofport), *peer],
            wire.CtClear(),
            Set(SOURCE, uplink_label(uplink.name)),
            Set(FROM_UPLINK, 1),
            Goto(self.segments),
        )

    def segment_flows(self, segment: Segment) -> Iterator[Flow]:
        carried = _encapsulation(segment)
        yield self.segments.flow(
            [IN_PORT.eq(segment.ofport), *carried.arriving],
            *carried.unwrap,
            Set(NETWORK, segment.network.id),
            Goto(self.onward),
        )


class Output(Stage):
    """Sends a packet where forwarding has addressed it."""

    name = "output"
    direction = EGRESS
    route = Table(miss=DONE)
    send = Table(miss=DROP)
    discard = Lookup()
    buckets = Lookup()
    peers = Lookup()
    flood_list = Label(16)
    bucket = Register(5)

    def flows(self) -> Iterator[Flow]:
        yield self.route.flow([DESTINATION.eq(None)], Goto(Deflector.flood))
        each = ((Set(self.bucket, number), Call(self.peers)) for number in range(FLOOD_BUCKETS))
        yield self.buckets.flow([], *chain.from_iterable(each))

    def uplink_flows(self, uplink: Uplink) -> Iterator[Flow]:
        # Nothing goes from one uplink to another, so this host can make no loop.
        match = [DESTINATION.eq(uplink_label(uplink.name)), FROM_UPLINK.eq(0)]
        field = _TUNNEL_DESTINATION[uplink.ip_version]
        peer = () if uplink.vtep is None else (Set(field, uplink.vtep),)
        yield self.route.flow(match, *peer, Goto(self.send))

    def segment_flows(self, segment: Segment) -> Iterator[Flow]:
        here, carried = NETWORK.eq(segment.network.id), _encapsulation(segment)
        yield self.send.flow([here, *carried.leaving], *carried.wrap, wire.Output(segment.ofport))
        flood: tuple[object, ...] = (Goto(self.send),)
        if segment.flood_list is not None:
            flood = *carried.wrap, Set(self.flood_list, segment.flood_list), Call(self.buckets)
        yield self.route.flow(
            [here, DESTINATION.eq(None), FROM_UPLINK.eq(0)],
            Fork(flood),
            Goto(Deflector.flood),
            priority=200,
        )

    def bucket_flows(self, bucket: FloodBucket) -> Iterator[Flow]:
        field, out = _TUNNEL_DESTINATION[bucket.ip_version], wire.Output(bucket.ofport)
        yield self.peers.flow(
            [self.flood_list.eq(bucket.flood_list), self.bucket.eq(bucket.number)],
            *chain.from_iterable((wire.SetField(field, vtep), out) for vtep in bucket.vteps),
        )


class Deflector(Stage):
    """Hands a packet to the ingress functions of one local port, or of each on its network."""

    name = "deflector"
    direction = INGRESS
    local = Table(miss=DROP)
    redirects = Table(miss=DROP)
    copies = Table(miss=DROP)
    retag = Table(miss=DROP)
    flood = Table(miss=DROP)
    chunks = Table(miss=DROP)
    seats = Table(miss=DROP)
    chunk = Register(13)
    seat = Register(3)

    def flows(self) -> Iterator[Flow]:
        original = [COPIED.eq(0)]
        yield self.copies.flow(original, Set(COPIED, 1), Goto(self.retag))
        yield self.redirects.flow(
            [*original, REDIRECTED.eq(0)], Set(REDIRECTED, 1), Goto(self.retag)
        )
        yield self.chunks.flow(
            [], *(Fork((Set(self.seat, seat), Goto(self.seats))) for seat in range(CHUNK))
        )

    def attachment_flows(self, attachment: Attachment) -> Iterator[Flow]:
        port = attachment.port
        network, addressed = NETWORK.eq(port.network.id), DESTINATION.eq(port.id)
        receive = Set(PORT, port.id), DONE
        yield self.local.flow([network, addressed], *receive)

        # OVS never outputs to the port that a packet came from, but a redirect may ask for it.
        retag = wire.CLEAR_IN_PORT, Set(NETWORK, port.network.id), *receive
        # A copy may be of a forged or denied packet, which a VM would take as sent to it.
        handed = [addressed, COPIED.eq(0)] if port.policy.secured else [addressed]
        yield self.retag.flow([*handed, READDRESS.eq(0)], *retag)
        yield self.retag.flow([*handed, READDRESS.eq(1)], Set(ETH_DST, port.policy.mac), *retag)

        chunk, seat = divmod(attachment.seat, CHUNK)
        seated = [network, self.chunk.eq(chunk), self.seat.eq(seat)]
        yield self.seats.flow(seated, *receive)
        yield self.seats.flow([*seated, SOURCE.eq(port.id)], priority=200)

    def flood_flows(self, network: str, chunks: Sequence[int]) -> Iterator[Flow]:
        if len(chunks) == 1:
            actions: tuple[object, ...] = Set(self.chunk, chunks[0]), Goto(self.chunks)
        else:
            # A select group recirculates the packet to hash it, which renews its lookup budget.
            renew = Spread(((Goto(self.chunks),),))
            actions = (Fan(tuple((Set(self.chunk, chunk), renew) for chunk in chunks)),)
        yield self.flood.flow([NETWORK.eq(network)], *actions)


class Input(Stage):
    """Gives a packet to its port."""

    name = "input"
    direction = INGRESS
    deliver = Table(miss=DROP)
    discard = Lookup()

    def attachment_flows(self, attachment: Attachment) -> Iterator[Flow]:
        yield self.deliver.flow([on_port(attachment.port)], wire.Output(attachment.ofport))


STAGES = (Tagging, Output, Deflector, Input)
DISCARD: dict[str, AnyTable] = {EGRESS: Output.discard, INGRESS: Input.discard}


def with_stages(functions: Sequence[Function]) -> list[Function]:
    egress = [function for function in functions if function.direction == EGRESS]
    ingress = [function for function in functions if function.direction == INGRESS]
    return [Tagging(), *egress, Output(), Deflector(), *ingress, Input()]
