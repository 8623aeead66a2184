"""Says in words what Open vSwitch means when it refuses a flow as inconsistent.

Nearly every flow is in order, so this is asked only about those that the switch has refused.
"""

from collections.abc import Iterator
from typing import Any

from portwright.openflow import missing_prerequisite
from portwright.openflow.fields import IP_FRAG, Field
from portwright.pipeline.actions import Commit, Learn, Move, Pop, Push, Set, Track
from portwright.pipeline.tables import Flow


def unmet_prerequisite(flow: Flow) -> str | None:
    """What the flow's match lacks for a field that it matches, reads or writes."""
    terms: list[Any] = [term for term in flow.match if isinstance(term[0], Field)]
    used = [term[0] for term in terms] + [p for action in flow.actions for p in _places(action)]
    for place in used:
        if isinstance(place, Field) and (unmet := missing_prerequisite(terms, place)):
            return unmet
    tracks = any(isinstance(action, Track | Commit) for action in flow.actions)
    if tracks and missing_prerequisite(terms, IP_FRAG):
        return "conntrack needs a match on IPv4 or IPv6 (eth_type)"
    return None


def _places(action: object) -> Iterator[object]:
    match action:
        case Set(place) | Push(place) | Pop(place):
            yield place
        case Move(source, target):
            yield from (source, target)
        case Learn(match=terms, load=load):
            yield from (source for _, source in (*terms, *load))
