"""Reads objects from a source that cannot be refused, such as a Neutron server.

Unknown keys are ignored. What is invalid becomes the `fault` of the smallest part around it.
"""

from collections.abc import Mapping

from portwright.model.errors import InvalidState, Problem, quote
from portwright.model.objects import Rule, StateObject
from portwright.model.state import TYPES, Kind

from . import json_text
from .rules import read_rule
from .sections import read_object
from .shapes import Reading, path_text
from .syntax import BadText, to_utf8


def salvage(kind: Kind, raw: Mapping[str, object]) -> StateObject:
    """Raises InvalidState only if the object has no usable id."""
    reading = Reading(strict=False)
    if (value := read_object(kind, raw, (), reading)) is None:
        raise InvalidState(
            Problem(flaw.cause, kind, field=path_text(flaw.path) or None)
            for flaw in reading.flaws
            if flaw.path in ((), ("id",))
        )
    return value


def salvage_rule(raw: Mapping[str, object]) -> Rule:
    """One rule on its own. An unreadable direction or ethertype becomes ingress or IPv4.

    Within a group, `salvage` repeats such a rule for each possibility if it is a deny.
    """
    return read_rule(raw, None, (), Reading(strict=False))[0]


def salvage_document(data: bytes) -> tuple[StateObject, ...]:
    """Raises InvalidState if `data` is not a JSON mapping of lists of objects with ids."""
    try:
        tree = json_text.load(to_utf8(data), strict=False)
    except BadText as error:
        raise InvalidState([Problem(error.cause, line=error.line)]) from None
    if not isinstance(tree, dict):
        raise InvalidState([Problem(f"expected a mapping, not {quote(tree)}")])
    objects: list[StateObject] = []
    for kind in TYPES:
        section = [] if tree.get(kind) is None else tree[kind]
        if not isinstance(section, list):
            raise InvalidState([Problem(f"expected a list, not {quote(section)}", field=kind)])
        objects += (salvage(kind, raw) for raw in section)
    return tuple(objects)
