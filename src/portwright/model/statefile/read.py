"""Reads state files as one, and writes the canonical one.

Reading keeps no line numbers. A line is looked up in the text only for a problem, so a good
file pays nothing for the errors of a bad one.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from portwright.model import limits
from portwright.model.errors import InvalidState, Problem, quote
from portwright.model.kinds import NOUNS, TYPES, file_sections
from portwright.model.objects import Key, Kind, StateObject
from portwright.model.scalars import BLANK, identifier, suggestion

from . import json_text
from .sections import read_object, section_of
from .shapes import FieldError, Path, Reading, TooManyErrors, path_text
from .syntax import BadText, to_utf8

_LOOKS_LIKE_JSON = re.compile(rb"\s*([\[{]|/[/*])")
_FIELD_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")
_EMPTY = "the file is empty; to describe no objects on purpose, write {}"
# For a kind of object: its bulky list, what that holds, and the limit over all files.
_BULK = {
    "security_groups": ("security_group_rules", "rules", limits.MAX_RULES),
    "address_groups": ("addresses", "addresses", limits.MAX_ADDRESSES),
}


class _File:
    """One source. A path in it starts with the index of a document."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self._data = data
        self._is_json = False

    def load(self) -> list[Any]:
        self._data = to_utf8(self._data)
        if _LOOKS_LIKE_JSON.match(self._data):
            try:
                tree = json_text.load(self._data)
            except json_text.NotJson:
                if self.name.lower().endswith(".json"):
                    raise
            else:
                self._is_json = True
                return [tree]
        from . import yaml_text

        return yaml_text.load(self._data)

    @cached_property
    def line_of(self) -> Callable[[Path], int]:
        if self._is_json:
            lines = json_text.Lines(self._data.decode())
            return lambda path: lines.line_of(path[1:])
        from . import yaml_text

        return yaml_text.Lines(self._data).line_of


class Document:
    """The objects of some state files, and where each of them stands."""

    def __init__(
        self, objects: tuple[StateObject, ...], places: dict[Key, tuple[_File, Path]]
    ) -> None:
        self.objects = objects
        self._places = places

    def locate(self, problem: Problem) -> Problem:
        """Adds the file and line to a problem, if it is about one of these objects."""
        if problem.kind is None or problem.id is None:
            return problem
        if (place := self._places.get((problem.kind, problem.id))) is None:
            return problem
        file, path = place
        steps = (key or int(index) for index, key in _FIELD_STEP.findall(problem.field or ""))
        return replace(problem, file=file.name, line=file.line_of((*path, *steps)))


class _Reader:
    """The objects and problems of the files that have been read so far."""

    def __init__(self) -> None:
        self.objects: list[StateObject] = []
        self.places: dict[Key, tuple[_File, Path]] = {}
        self.problems: list[Problem] = []
        self._totals: Counter[str] = Counter()

    def read_file(self, name: str, data: bytes) -> None:
        file, reading = _File(name, data), Reading(strict=True)
        try:
            self._count("bytes", len(data), limits.MAX_INPUT_BYTES)
            trees = file.load()
            if all(tree is None or tree is BLANK for tree in trees):
                raise BadText(_EMPTY)
            with suppress(TooManyErrors):
                # Listed first, so that a state past a limit is refused before any of it is read.
                for kind, raw, path in list(self._entries(trees, reading)):
                    self._read_object(file, kind, raw, path, reading)
        except BadText as error:
            self.problems.append(Problem(error.cause, file=name, line=error.line))
        else:
            problems = [_problem(error, file, trees) for error in reading.errors]
            self.problems += sorted(problems, key=lambda problem: problem.line or 0)

    def _count(self, what: str, more: int, limit: int) -> None:
        self._totals[what] += more
        if self._totals[what] > limit:
            raise BadText(f"the input has more than the limit of {limit:,} {what}")

    def _entries(self, trees: list[Any], reading: Reading) -> Iterator[tuple[Kind, object, Path]]:
        for number, tree in enumerate(trees):
            if not isinstance(tree, dict):
                if tree is not None and tree is not BLANK:
                    cause = f"expected a mapping with keys such as 'ports', not {quote(tree)}"
                    reading.error((number,), cause)
                continue
            for key, section in tree.items():
                if key.startswith("x-") or key == "$schema":
                    continue
                if key in TYPES and TYPES[key].in_files:
                    entries = section_of(key).entries(section, (number, key), reading)
                    self._count_entries(key, entries)
                    yield from ((key, raw, (number, key, i)) for i, raw in enumerate(entries))
                else:
                    known = file_sections()
                    hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
                    reading.error((number, key), f"unknown key{hint}")

    def _count_entries(self, kind: Kind, entries: list[Any]) -> None:
        self._count(kind, len(entries), limits.MAX_OBJECTS)
        if kind in _BULK:
            key, what, limit = _BULK[kind]
            lists = (raw.get(key) for raw in entries if isinstance(raw, dict))
            self._count(what, sum(len(each) for each in lists if isinstance(each, list)), limit)

    def _read_object(
        self, file: _File, kind: Kind, raw: object, path: Path, reading: Reading
    ) -> None:
        if (value := read_object(kind, raw, path, reading)) is None:
            return
        if (kind, value.id) in self.places:
            other, other_path = self.places[kind, value.id]
            place = f"{other.name}:{other.line_of((*other_path, 'id'))}"
            reading.error((*path, "id"), f"is also the id of the {NOUNS[kind]} at {place}")
        else:
            self.places[kind, value.id] = file, path
            self.objects.append(value)


def _problem(error: FieldError, file: _File, trees: list[Any]) -> Problem:
    path: Any = error.path
    problem = Problem(
        error.cause, field=path_text(path[1:]) or None, file=file.name, line=file.line_of(path)
    )
    if len(path) > 3:
        with suppress(ValueError):
            id_ = identifier(trees[path[0]][path[1]][path[2]].get("id"))
            return replace(problem, kind=path[1], id=id_, field=path_text(path[3:]))
    return problem


def read_documents(sources: Iterable[tuple[str, bytes]]) -> Document:
    """Reads (name, content) pairs of YAML or JSON as one state, or raises InvalidState.

    References between objects are left to `check_change`, as they may lead to stored ones.
    """
    reader = _Reader()
    for name, data in sources:
        reader.read_file(name, data)
        if len(reader.problems) >= limits.MAX_PROBLEMS:
            break
    if reader.problems:
        raise InvalidState(reader.problems)
    return Document(tuple(reader.objects), reader.places)


def encode_document(objects: Iterable[StateObject]) -> bytes:
    """A JSON state file of those objects that a file can hold, each kind in the order given."""
    sections: dict[Kind, list[StateObject]] = {}
    for value in objects:
        if value.in_files:
            sections.setdefault(value.section, []).append(value)
    return msgspec.json.encode(sections)
