"""The first stage: it finds each packet's port and network."""

from collections.abc import Iterator

from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    IN_PORT,
    PORT_CONTROLLER,
)
from portwright.pipeline.actions import Goto, Set
from portwright.pipeline.batch import Attachment, Segment, Uplink
from portwright.pipeline.events import uplink_label
from portwright.pipeline.function import EGRESS
from portwright.pipeline.registers import (
    FROM_UPLINK,
    NETWORK,
    PORT,
    SOURCE,
)
from portwright.pipeline.tables import (
    DONE,
    DROP,
    Flow,
    Table,
)

from .base import Stage
from .encapsulation import TUNNEL_SOURCE, encapsulation
from .local_delivery import Deflector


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
        peer = [] if uplink.vtep is None else [TUNNEL_SOURCE[uplink.ip_version].eq(uplink.vtep)]
        yield self.ports.flow(
            [IN_PORT.eq(uplink.ofport), *peer],
            wire.CtClear(),
            Set(SOURCE, uplink_label(uplink.name)),
            Set(FROM_UPLINK, 1),
            Goto(self.segments),
        )

    def segment_flows(self, segment: Segment) -> Iterator[Flow]:
        carried = encapsulation(segment)
        yield self.segments.flow(
            [IN_PORT.eq(segment.ofport), *carried.arriving],
            *carried.unwrap,
            Set(NETWORK, segment.network.id),
            Goto(self.onward),
        )
