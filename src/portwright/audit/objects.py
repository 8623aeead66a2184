"""What a change does to each object, field by field."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from portwright.model import Change, Kind, Rule, State, StateObject, key_of

from .words import rule_in_words


class ObjectChange(Struct, frozen=True):
    """What a change does to one object."""

    kind: Kind
    id: str
    action: Literal["add", "change", "remove"]
    details: list[str]


def object_changes(state: State, change: Change) -> list[ObjectChange]:
    """`state` does not have the change yet."""
    changes = []
    for new in change.put:
        if (old := state.get(key_of(new))) is None:
            changes.append(ObjectChange(*key_of(new), "add", []))
        else:
            changes.append(ObjectChange(*key_of(new), "change", list(_details(old, new))))
    return changes + [ObjectChange(*key, "remove", []) for key in change.remove]


def _details(old: StateObject, new: StateObject) -> Iterator[str]:
    for field in msgspec.structs.fields(new):
        before, after = getattr(old, field.name), getattr(new, field.name)
        name = field.encode_name
        if before == after:
            continue
        if not isinstance(after, tuple):
            yield f"{name}: {_text(before)} -> {_text(after)}"
            continue
        gone, come = Counter(before) - Counter(after), Counter(after) - Counter(before)
        for sign, entries in (("-", gone), ("+", come)):
            yield from (f"{sign} {_entry(name, entry)}" for entry in entries.elements())
        if not gone and not come:
            yield f"{name}: in another order"


def _entry(field: str, entry: object) -> str:
    if not isinstance(entry, Rule):
        return f"{field}: {_text(entry)}"
    marks = filter(None, (entry.id, entry.provider and "provider"))
    return f"{rule_in_words(entry)}{''.join(f' ({mark})' for mark in marks)}"


def _text(value: object) -> str:
    return value if isinstance(value, str) and value else msgspec.json.encode(value).decode()
