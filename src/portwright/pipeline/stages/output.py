"""The last stage of egress: it sends packets to other hosts, or on to local delivery."""

from collections.abc import Iterator
from itertools import chain

from portwright.openflow import actions as wire
from portwright.pipeline.actions import Call, Fork, Goto, Set
from portwright.pipeline.batch import (
    FeaturePort,
    FloodBucket,
    Segment,
    Tunnel,
    Uplink,
    switch_port_label,
)
from portwright.pipeline.events import uplink_label
from portwright.pipeline.function import EGRESS
from portwright.pipeline.registers import (
    DESTINATION,
    FROM_UPLINK,
    NETWORK,
)
from portwright.pipeline.tables import (
    DONE,
    DROP,
    Flow,
    Label,
    Lookup,
    Register,
    Table,
)

from .base import Stage
from .encapsulation import TUNNEL_DESTINATION, encapsulation
from .local_delivery import Deflector

# A prime, so that the peers of a flood list spread evenly whatever the plan of their addresses.
FLOOD_BUCKETS = 31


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
        field = TUNNEL_DESTINATION[uplink.ip_version]
        peer = () if uplink.vtep is None else (Set(field, uplink.vtep),)
        yield self.route.flow(match, *peer, Goto(self.send))

    def segment_flows(self, segment: Segment) -> Iterator[Flow]:
        here, carried = NETWORK.eq(segment.network.id), encapsulation(segment)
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
        field, out = TUNNEL_DESTINATION[bucket.ip_version], wire.Output(bucket.ofport)
        yield self.peers.flow(
            [self.flood_list.eq(bucket.flood_list), self.bucket.eq(bucket.number)],
            *chain.from_iterable((wire.SetField(field, vtep), out) for vtep in bucket.vteps),
        )

    def tunnel_flows(self, tunnel: Tunnel) -> Iterator[Flow]:
        """What `CopyToPeer` sends is on no network, and has its key already."""
        copy = NETWORK.eq(None)
        yield self.send.flow([copy], wire.Output(tunnel.ofport))
        to_all = Set(self.flood_list, tunnel.flood_list), Call(self.buckets)
        yield self.route.flow([copy, DESTINATION.eq(None)], *to_all, priority=200)

    def feature_port_flows(self, port: FeaturePort) -> Iterator[Flow]:
        addressed = DESTINATION.eq(switch_port_label(port.name))
        yield self.route.flow([addressed], wire.Output(port.ofport))
