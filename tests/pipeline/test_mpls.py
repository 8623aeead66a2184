"""What comes out of an MPLS label meets the receiver's filters."""

import struct

from portwright.pipeline import (
    INGRESS,
    NEXT,
    Function,
    PopMpls,
    Slot,
    Table,
    fields,
)
from portwright.testing import frames
from tests.pipeline.lab import FAR, OPEN, REFUSED, TAP, lab


class Unwrap(Function):
    name = "unwrap"
    direction = INGRESS
    slot = Slot.PREFILTER
    labels = Table(miss=NEXT)

    def flows(self):
        match = [fields.ETH_TYPE.eq(0x8847), fields.MPLS_LABEL.eq(511)]
        yield self.labels.flow(match, PopMpls(0x0800), NEXT)


def labelled(frame, label):
    return frame[:12] + struct.pack("!HI", 0x8847, label << 12 | 0x1FF) + frame[14:]


def test_an_unwrapped_packet_is_judged_by_the_receivers_rules():
    with lab(Unwrap) as host:
        allowed, refused = (frames.udp(TAP, FAR, number) for number in (OPEN, REFUSED))
        assert host.exchange("tap", labelled(allowed, 511)) == {"far": [allowed]}
        assert host.exchange("tap", labelled(refused, 511)) == {}
        assert host.exchange("tap", labelled(allowed, 512)) == {}
