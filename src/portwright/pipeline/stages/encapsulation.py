"""How a network's frames look on an uplink."""

from msgspec import Struct

from portwright.network_types import IdField
from portwright.openflow import actions as wire
from portwright.openflow.fields import (
    TUN_DST,
    TUN_ID,
    TUN_IPV6_DST,
    TUN_IPV6_SRC,
    TUN_SRC,
    VLAN_PRESENT,
    VLAN_VID,
)
from portwright.pipeline.actions import Set
from portwright.pipeline.batch import Segment
from portwright.pipeline.matches import UNTAGGED
from portwright.pipeline.tables import (
    Term,
)

TUNNEL_SOURCE = {4: TUN_SRC, 6: TUN_IPV6_SRC}
TUNNEL_DESTINATION = {4: TUN_DST, 6: TUN_IPV6_DST}


class Encapsulation(Struct, frozen=True):
    """How a segment's frames are recognised and unwrapped, and which may leave and how."""

    arriving: tuple[Term, ...]
    unwrap: tuple[object, ...] = ()
    leaving: tuple[Term, ...] = ()
    wrap: tuple[object, ...] = ()


def encapsulation(segment: Segment) -> Encapsulation:
    number = segment.network.segmentation_id or 0
    match segment.id_field:
        case IdField.TUNNEL_KEY:
            return Encapsulation((TUN_ID.eq(number),), wrap=(Set(TUN_ID, number),))
        case IdField.VLAN_TAG:
            tag = VLAN_PRESENT | number
            push = wire.PushVlan(), Set(VLAN_VID, tag)
            return Encapsulation((VLAN_VID.eq(tag),), unwrap=(wire.PopVlan(),), wrap=push)
        case IdField.NONE:
            # A tagged frame would enter one of the VLAN networks on the same wire.
            return Encapsulation((UNTAGGED,), leaving=(UNTAGGED,))
