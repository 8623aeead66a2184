"""The fixed stages, which alone know OpenFlow port numbers.

    tagging -> egress functions -> output -> deflector -> ingress functions -> input

A packet from an uplink is tagged too, and joins egress at the forwarding slot.

A port with no flows here is closed: nothing that it sends is tagged, and nothing is given to it.
"""

from collections.abc import Sequence

from portwright.pipeline.function import EGRESS, INGRESS, Function
from portwright.pipeline.tables import AnyTable

from .base import Stage
from .classifier import Tagging
from .local_delivery import CHUNK, Deflector, Input
from .output import FLOOD_BUCKETS, Output

__all__ = [
    "CHUNK",
    "DISCARD",
    "FLOOD_BUCKETS",
    "STAGES",
    "Deflector",
    "Input",
    "Output",
    "Stage",
    "Tagging",
    "with_stages",
]

STAGES = (Tagging, Output, Deflector, Input)
DISCARD: dict[str, AnyTable] = {EGRESS: Output.discard, INGRESS: Input.discard}


def with_stages(functions: Sequence[Function]) -> list[Function]:
    egress = [function for function in functions if function.direction == EGRESS]
    ingress = [function for function in functions if function.direction == INGRESS]
    return [Tagging(), *egress, Output(), Deflector(), *ingress, Input()]
