"""The fixed stages, which alone know OpenFlow port numbers.

    tagging -> egress functions -> output -> deflector -> ingress functions -> input

A packet from an uplink is tagged too, and joins egress at the forwarding slot.

A port with no flows here is closed: nothing that it sends is tagged, and nothing is given to it.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    ETH_DST,
    IN_PORT,
    PORT_CONTROLLER,
    TUN_DST,
    TUN_ID,
    TUN_SRC,
    VLAN_PRESENT,
    VLAN_VID,
)

from .actions import Fan, Fork, Goto, Set, Spread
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
from .subjects import BoundPort, Segment, Uplink, uplink_label
from .tables import DONE, DROP, AnyTable, Flow, Lookup, Register, Table

# A flood reaches this many ports on one budget of 4,096 table lookups; see `MAX_LOOKUPS`.
CHUNK = 8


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
        peer = [] if uplink.vtep is None else [TUN_SRC.eq(uplink.vtep)]
        yield self.ports.flow(
            [IN_PORT.eq(uplink.ofport), *peer],
            wire.CtClear(),
            Set(SOURCE, uplink_label(uplink.name)),
            Set(FROM_UPLINK, 1),
            Goto(self.segments),
        )

    def segment_flows(self, segment: Segment) -> Iterator[Flow]:
        network, number = segment.network, segment.network.segmentation_id or 0
        arrival, enter = IN_PORT.eq(segment.ofport), (Set(NETWORK, network.id), Goto(self.onward))
        if network.network_type == "vlan":
            tag = VLAN_VID.eq(VLAN_PRESENT | number)
            yield self.segments.flow([arrival, tag], wire.PopVlan(), *enter)
        else:
            mark = TUN_ID.eq(number) if network.network_type == "vxlan" else UNTAGGED
            yield self.segments.flow([arrival, mark], *enter)


class Output(Stage):
    """Sends a packet where forwarding has addressed it."""

    name = "output"
    direction = EGRESS
    route = Table(miss=DONE)
    send = Table(miss=DROP)
    discard = Lookup()

    def flows(self) -> Iterator[Flow]:
        yield self.route.flow([DESTINATION.eq(None)], Goto(Deflector.flood))

    def uplink_flows(self, uplink: Uplink) -> Iterator[Flow]:
        # Nothing goes from one uplink to another, so this host can make no loop.
        match = [DESTINATION.eq(uplink_label(uplink.name)), FROM_UPLINK.eq(0)]
        yield self.route.flow(match, *self._towards(uplink.vtep))

    def segment_flows(self, segment: Segment) -> Iterator[Flow]:
        network, number = segment.network, segment.network.segmentation_id or 0
        here, out = NETWORK.eq(network.id), wire.Output(segment.ofport)
        peers: Sequence[int | None] = [None]
        if network.network_type == "vxlan":
            peers = segment.vteps
            yield self.send.flow([here], Set(TUN_ID, number), out)
        elif network.network_type == "vlan":
            yield self.send.flow([here], wire.PushVlan(), Set(VLAN_VID, VLAN_PRESENT | number), out)
        else:
            # A tagged frame would enter one of the VLAN networks on the same wire.
            yield self.send.flow([here, UNTAGGED], out)
        yield self.route.flow(
            [here, DESTINATION.eq(None), FROM_UPLINK.eq(0)],
            *(Fork(self._towards(peer)) for peer in peers),
            Goto(Deflector.flood),
            priority=200,
        )

    def _towards(self, vtep: int | None) -> tuple[object, ...]:
        return *(() if vtep is None else (Set(TUN_DST, vtep),)), Goto(self.send)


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
