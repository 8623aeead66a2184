"""What the fixed stages have in common."""

from collections.abc import Iterable

from portwright.pipeline.batch import Attachment, FeaturePort, FloodBucket, Segment, Tunnel, Uplink
from portwright.pipeline.function import Function
from portwright.pipeline.tables import (
    Flow,
)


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
