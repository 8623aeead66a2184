"""The stages on both sides of the ingress functions."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from portwright.openflow import actions as wire
from portwright.openflow import fields
from portwright.openflow.fields import ETH_DST
from portwright.pipeline.actions import Fan, Fork, Goto, Set, Spread
from portwright.pipeline.batch import Attachment
from portwright.pipeline.function import INGRESS
from portwright.pipeline.matches import IPV6, MULTICAST, UNTAGGED, on_port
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
from portwright.policy import ICMP, Prefix, implicit

from .base import Stage

# A flood reaches this many ports on one budget of 4,096 table lookups; see `policy.lookups`.
CHUNK = 8

_ARP_REQUEST = MULTICAST, UNTAGGED, fields.ETH_TYPE.eq(implicit.ARP), fields.ARP_OP.eq(1)
_SOLICITATION = (
    MULTICAST,
    UNTAGGED,
    IPV6,
    fields.IP_PROTO.eq(ICMP[6]),
    fields.ICMPV6_TYPE.eq(implicit.NEIGHBOUR_SOLICITATION),
    fields.ICMPV6_CODE.eq(0),
)


class Flood(Struct, frozen=True):
    """A network's local receivers, as the chunks that have ports.

    `unchecked` are the flood slots of the ports that may hold addresses other than their listed
    single ones. It is `None` if there are too many of them.
    """

    network: str
    chunks: tuple[int, ...]
    unchecked: tuple[int, ...] | None


class Holders(Struct, frozen=True):
    """The flood slots of the local ports that have one address, as a fixed IP or in a pair."""

    network: str
    address: Prefix
    slots: tuple[int, ...]


class Deflector(Stage):
    """Hands a packet to the ingress functions of one local port, or of each on its network."""

    name = "deflector"
    direction = INGRESS
    local = Table(miss=DROP)
    redirects = Table(miss=DROP)
    copies = Table(miss=DROP)
    retag = Table(miss=DROP)
    flood = Table(miss=DROP)
    unchecked = Table(miss=DROP)
    everyone = Table(miss=DROP)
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
        yield self.flood.flow([], Goto(self.everyone))
        # A probe for a duplicate address is for all to hear.
        for probe in (
            [*_ARP_REQUEST, fields.ARP_SPA.eq(0)],
            [*_SOLICITATION, fields.IPV6_SRC.eq(0)],
        ):
            yield self.flood.flow(probe, Goto(self.everyone), priority=300)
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

    def holder_flows(self, holders: Holders) -> Iterator[Flow]:
        """A request for a local port's address goes only to those who could answer it."""
        network, address = NETWORK.eq(holders.network), holders.address.address
        if holders.address.version == 6:
            asked = [network, *_SOLICITATION, fields.ND_TARGET.eq(address)]
        else:
            asked = [network, *_ARP_REQUEST, fields.ARP_TPA.eq(address)]
            # A request for the sender's own address announces that the address has moved.
            announced = [*asked, fields.ARP_SPA.eq(address)]
            yield self.flood.flow(announced, Goto(self.everyone), priority=300)
        yield self.flood.flow(
            asked, *self._copies(holders.slots), Goto(self.unchecked), priority=200
        )

    def flood_flows(self, flood: Flood) -> Iterator[Flow]:
        network, chunks = NETWORK.eq(flood.network), flood.chunks
        if flood.unchecked is None:
            yield self.flood.flow([network], Goto(self.everyone), priority=300)
        elif flood.unchecked:
            yield self.unchecked.flow([network], *self._copies(flood.unchecked))
        if len(chunks) == 1:
            actions: tuple[object, ...] = Set(self.chunk, chunks[0]), Goto(self.chunks)
        else:
            # A select group recirculates the packet to hash it, which renews its lookup budget.
            renew = Spread(((Goto(self.chunks),),))
            actions = (Fan(tuple((Set(self.chunk, chunk), renew) for chunk in chunks)),)
        yield self.everyone.flow([network], *actions)

    def _copies(self, slots: Sequence[int]) -> Iterator[Fork]:
        for slot in slots:
            chunk, seat = divmod(slot, CHUNK)
            yield Fork((Set(self.chunk, chunk), Set(self.seat, seat), Goto(self.seats)))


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
