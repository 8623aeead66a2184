"""Says in words what Open vSwitch means when it refuses a flow as inconsistent.

Nearly every flow is in order, so this is asked only about those that the switch has refused.
"""

from typing import Any

from portwright.openflow.fields import Field
from portwright.pipeline.tables import Flow

from .action_types import first_unmet, type_of


def unmet_prerequisite(flow: Flow) -> str | None:
    """What the flow's match lacks for a field that it matches, reads or writes."""
    terms: list[Any] = [term for term in flow.match if isinstance(term[0], Field)]
    of_actions = (type_of(action).unmet(action, terms) for action in flow.actions)
    return first_unmet(terms, (term[0] for term in terms)) or next(filter(None, of_actions), None)
