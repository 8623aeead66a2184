"""Turns JSON into a tree of values, and finds the line of a value again when asked.

msgspec reads the usual file, in which the rules are nearly all the bulk. The standard library
reads any other, and says what is wrong with it. Neither reports lines or repeated keys by itself.
"""

import json
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from portwright.model.errors import quote
from portwright.model.limits import MAX_NESTING

from .plain_rules import PlainRule, as_mapping
from .sections import record_of
from .shapes import Path
from .syntax import TOO_DEEP, BadText, check_value_count

_PUNCTUATION = re.compile(r"[\s,:]*")
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_RULES = "security_group_rules"


class NotJson(BadText):
    """An error in a text that was read as JSON.

    The text may yet be YAML.
    """


@cache
def _group_decoder() -> msgspec.json.Decoder[Any]:
    """Decodes rules straight into structs, which take far less time and memory than dicts."""
    record = record_of("security_groups")
    types = dict.fromkeys([*record.fields, *record.ignored], Any) | {_RULES: list[PlainRule]}
    fields: Any = [(key, type_, UNSET) for key, type_ in types.items()]
    group: Any = msgspec.defstruct("PlainGroup", fields, forbid_unknown_fields=True)
    return msgspec.json.Decoder(list[group])


def load(data: bytes, *, strict: bool = True) -> Any:
    """Unless `strict`, only malformed text is refused; the last of two equal keys counts."""
    check_value_count(data, (b",", b"[", b"{"))
    try:
        tree = _load_quickly(data)
        if tree is UNSET:
            tree = _load_carefully(data.decode(), strict)
    except RecursionError:
        raise BadText(TOO_DEEP) from None
    if strict:
        _check_nesting(tree)
    return tree


def _load_quickly(data: bytes) -> Any:
    """The tree of a file whose rules are all plainly spelt, or else UNSET."""
    try:
        tree = {
            key: list(map(as_mapping, _group_decoder().decode(section)))
            if key == "security_groups"
            else msgspec.json.decode(section)
            for key, section in msgspec.json.decode(data, type=dict[str, Raw]).items()
        }
    except msgspec.DecodeError:
        return UNSET
    # msgspec keeps the last of two equal keys. Every key has a colon, so one would be missing.
    if msgspec.json.encode(tree).count(b":") != data.count(b":"):
        return UNSET
    return UNSET if b"\\" in data and _ESCAPED_COLON.search(data) else tree


class _Repeating(dict[str, Any]):
    """A mapping that had two equal keys."""


def _load_carefully(text: str, strict: bool) -> Any:
    repeats = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        if len(result := dict(pairs)) == len(pairs):
            return result
        repeats = True
        return _Repeating(result)

    try:
        tree = json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        raise _explain(error) from None
    except ValueError:
        raise BadText("holds a number with thousands of digits") from None
    if repeats and strict:
        raise Lines(text).repeated_key(next(_paths_to_repeats(tree, ())))
    return tree


def _explain(error: json.JSONDecodeError) -> NotJson:
    cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if before.endswith(",") and found in ("]", "}"):
        return NotJson("not valid JSON: trailing comma", before.count("\n") + 1)
    hint = "" if found else "; the file ends too soon"
    if found in ("/", "#"):
        hint = "; JSON has no comments"
    return NotJson(f"not valid JSON: {cause} at column {error.colno}{hint}", error.lineno)


def _paths_to_repeats(value: object, path: Path) -> Iterator[Path]:
    if isinstance(value, _Repeating):
        yield path
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths_to_repeats(item, (*path, step))


def _check_nesting(tree: object) -> None:
    level: list[Any] = [[tree]]
    for _ in range(MAX_NESTING + 1):
        level = [
            item
            for parent in level
            if not (type(parent) is list and parent and type(parent[0]) is PlainRule)
            for item in (parent if type(parent) is list else parent.values())
            if type(item) is dict or type(item) is list
        ]
    if level:
        raise BadText(TOO_DEEP)


class Lines:
    """Finds values in well-formed JSON, looking only into the containers on the way to them."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._scan = json.JSONDecoder(object_pairs_hook=len).raw_decode
        self._members: dict[int, dict[str | int, tuple[int, int]]] = {}

    def line_of(self, path: Path) -> int:
        """The line of the value at `path`, or of the nearest one around it."""
        return self._line_at(self._find(path)[0])

    def repeated_key(self, path: Path) -> BadText:
        first: dict[str | int, int] = {}
        key, start = next(
            (key, start)
            for key, start, _ in self._walk(self._find(path)[1])
            if first.setdefault(key, start) != start
        )
        cause = f"the key {quote(key)} is given twice, first on line {self._line_at(first[key])}"
        return BadText(cause, self._line_at(start))

    def _line_at(self, position: int) -> int:
        return bisect_left(self._line_ends, position) + 1

    @cached_property
    def _line_ends(self) -> Sequence[int]:
        return array("Q", (found.start() for found in re.finditer("\n", self._text)))

    def _find(self, path: Path) -> tuple[int, int]:
        start = value = self._skip(0)
        for step in path:
            if value not in self._members:
                self._members[value] = {key: (a, b) for key, a, b in self._walk(value)}
            if step not in self._members[value]:
                break
            start, value = self._members[value][step]
        return start, value

    def _skip(self, position: int) -> int:
        match = _PUNCTUATION.match(self._text, position)
        return match.end() if match else position

    def _walk(self, position: int) -> Iterator[tuple[str | int, int, int]]:
        """The key or index of each member of a container, where it starts, and its value does."""
        opening, index = self._text[position], 0
        position = self._skip(position + 1)
        while opening in "[{" and self._text[position] not in "]}":
            key, start = index, position
            if opening == "{":
                key, end = self._scan(self._text, position)
                position = self._skip(end)
            yield key, start, position
            position, index = self._skip(self._scan(self._text, position)[1]), index + 1
