"""Reads objects from a source that cannot be refused, such as a Neutron server.

Unknown keys are ignored. What is invalid becomes the `fault` of the smallest part around it.
"""

from collections.abc import Mapping

import msgspec

from portwright.model.errors import InvalidState, Problem, quote
from portwright.model.kinds import CORE, TYPES, file_sections
from portwright.model.objects import Kind, Rule, StateObject

from . import json_text
from .rules import read_rule
from .sections import read_object
from .shapes import Reading, path_text
from .syntax import BadText, to_utf8


def parse_leniently(kind: Kind, raw: Mapping[str, object]) -> StateObject:
    """Raises InvalidState only if the object has no usable id."""
    reading = Reading(strict=False)
    if (value := read_object(kind, raw, (), reading)) is None:
        raise InvalidState(
            Problem(error.cause, kind, field=path_text(error.path) or None)
            for error in reading.errors
            if error.path in ((), ("id",))
        )
    return value


def decode_object(kind: Kind, body: bytes | msgspec.Raw) -> StateObject:
    """Reads back an object that was encoded as JSON.

    A feature may have changed its class since then, and that must cost only this object.
    """
    try:
        return msgspec.json.decode(body, type=TYPES[kind])
    except Exception:
        if kind in CORE:
            raise
        return parse_leniently(kind, msgspec.json.decode(body, type=dict))


def parse_rule_leniently(raw: Mapping[str, object]) -> Rule:
    """One rule on its own. An unreadable direction or ethertype becomes ingress or IPv4.

    Within a group, `parse_leniently` repeats such a rule for each possibility if it is a deny.
    """
    return read_rule(raw, None, (), Reading(strict=False))[0]


def parse_document_leniently(data: bytes) -> tuple[StateObject, ...]:
    """Raises InvalidState if `data` is not a JSON mapping of lists of objects with ids."""
    try:
        tree = json_text.load(to_utf8(data), strict=False)
    except BadText as error:
        raise InvalidState([Problem(error.cause, line=error.line)]) from None
    if not isinstance(tree, dict):
        raise InvalidState([Problem(f"expected a mapping, not {quote(tree)}")])
    objects: list[StateObject] = []
    for kind in file_sections():
        section = [] if tree.get(kind) is None else tree[kind]
        if not isinstance(section, list):
            raise InvalidState([Problem(f"expected a list, not {quote(section)}", field=kind)])
        objects += (parse_leniently(kind, raw) for raw in section)
    return tuple(objects)
