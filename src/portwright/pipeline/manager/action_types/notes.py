"""The action that says, in the flow itself, why the flow is there."""

from collections.abc import Sequence

from portwright.openflow import actions as wire
from portwright.pipeline.actions import Note
from portwright.pipeline.manager.resolver import Resolver

from .base import ActionType

_MAX_BYTES = 500


class _Note(ActionType[Note]):
    """The handling of `Note`."""

    def link(self, action: Note, resolver: Resolver) -> Sequence[wire.Action]:
        return [wire.Note(action.text.encode()[:_MAX_BYTES])]

    def text(self, action: Note) -> str:
        return f"note {action.text!r}"
