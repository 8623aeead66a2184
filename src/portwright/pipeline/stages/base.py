"""What the fixed stages have in common."""

from collections.abc import Iterable

from msgspec import Struct

from portwright.pipeline.batch import FeaturePort, FloodBucket, Segment, Tunnel, Uplink
from portwright.pipeline.events import BoundPort
from portwright.pipeline.function import Function
from portwright.pipeline.tables import (
    Flow,
)


class Attachment(Struct, frozen=True):
    """An open port, as the stages see it.

    `flood_slot` is its place among the receivers of its network's floods. Its packets skip the
    `bypassed` functions, which have failed for it.
    """

    port: BoundPort
    ofport: int
    flood_slot: int
    bypassed: frozenset[str]


class Stage(Function):
    """A fixed part of the pipeline. Its flows are not checked, and may name OpenFlow ports."""

    def attachment_flows(self, attachment: Attachment) -> Iterable[Flow]:
        return ()

    def uplink_flows(self, uplink: Uplink) -> Iterable[Flow]:
        return ()

    def segment_flows(self, segment: Segment) -> Iterable[Flow]:
        return ()

    def bucket_flows(self, bucket: FloodBucket) -> Iterable[Flow]:
        return ()

    def tunnel_flows(self, tunnel: Tunnel) -> Iterable[Flow]:
        return ()

    def feature_port_flows(self, port: FeaturePort) -> Iterable[Flow]:
        return ()
