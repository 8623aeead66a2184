"""The stages on both sides of the ingress functions."""

from collections.abc import Iterator, Sequence

from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    ETH_DST,
)
from portwright.pipeline.actions import Fan, Fork, Goto, Set, Spread
from portwright.pipeline.function import INGRESS
from portwright.pipeline.matches import on_port
from portwright.pipeline.registers import (
    COPIED,
    DESTINATION,
    NETWORK,
    PORT,
    READDRESS,
    REDIRECTED,
    SOURCE,
)
from portwright.pipeline.tables import (
    DONE,
    DROP,
    Flow,
    Lookup,
    Register,
    Table,
)

from .base import Attachment, Stage

# A flood reaches this many ports on one budget of 4,096 table lookups; see `MAX_LOOKUPS`.
CHUNK = 8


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
    # A port's flood slot is a chunk and a seat in it. These names are stored, so they must stay.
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

        chunk, seat = divmod(attachment.flood_slot, CHUNK)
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
    # One flow for each meter that a `Limit` uses, in either direction.
    meters = Lookup()

    def attachment_flows(self, attachment: Attachment) -> Iterator[Flow]:
        yield self.deliver.flow([on_port(attachment.port)], wire.Output(attachment.ofport))
