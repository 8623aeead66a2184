"""Says in words what Open vSwitch means when it refuses a flow as inconsistent.

Nearly every flow is in order, so this is asked only about those that the switch has refused.
"""

from typing import Any

from portwright.openflow import missing_prerequisite
from portwright.openflow.fields import IP_FRAG, Field
from portwright.pipeline.tables import Flow

from .action_types import type_of


def unmet_prerequisite(flow: Flow) -> str | None:
    """What the flow's match lacks for a field that it matches, reads or writes."""
    terms: list[Any] = [term for term in flow.match if isinstance(term[0], Field)]
    used = [term[0] for term in terms]
    for action in flow.actions:
        kind = type_of(action)
        used += *kind.reads(action), *kind.writes(action)
    for place in used:
        if isinstance(place, Field) and (unmet := missing_prerequisite(terms, place)):
            return unmet
    tracks = any(type_of(action).tracks for action in flow.actions)
    if tracks and missing_prerequisite(terms, IP_FRAG):
        return "conntrack needs a match on IPv4 or IPv6 (eth_type)"
    return None
