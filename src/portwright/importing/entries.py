"""Splits a file of JSON, YAML, CSV or the client's table into one mapping for each object."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from operator import add
from typing import Any, NamedTuple, TypeAlias

from portwright.model import InvalidState, Problem, limits
from portwright.model.scalars import BLANK
from portwright.model.statefile import json_text, yaml_text
from portwright.model.statefile.shapes import Path
from portwright.model.statefile.syntax import TOO_DEEP, BadText, check_value_count, to_utf8

_WRAPPERS = {
    name: kind
    for kind, singular in (
        ("networks", "network"),
        ("subnets", "subnet"),
        ("address_groups", "address_group"),
        ("security_groups", "security_group"),
        ("security_group_rules", "security_group_rule"),
        ("qos_policies", "policy"),
        ("ports", "port"),
    )
    for name in (kind, singular)
} | {"policies": "qos_policies"}
_HEADINGS = re.compile(r"ip[ _]protocol|ip[ _]range|mac address|^\W*id\W+name\b", re.IGNORECASE)
_TITLE_LINES = 10
# The client's table, perhaps below the command that printed it.
_TABLE = re.compile(rf"(?:.*\n){{0,{_TITLE_LINES}}}?[ \t\xa0]*(?:\+-+\+|\|[^|\n]*\|.*\|)")
_FORMS = "give what `openstack ... -f json` prints; `-f shell` and `-f value` lose facts"
_SPACE = re.compile(r"\s*")

# The number of a line, and its cells.
_Row: TypeAlias = tuple[int, list[str]]


class Entry(NamedTuple):
    """One object's fields as the input gives them, and their place.

    `kind` is known only if the API's own wrapper was around the object.
    """

    fields: dict[str, Any]
    kind: str | None
    file: str
    line: Callable[[], int]

    def refuse(self, cause: str) -> InvalidState:
        return InvalidState([Problem(cause, file=self.file, line=self.line())])


def read_entries(name: str, data: bytes) -> list[Entry]:
    """Raises `InvalidState`."""
    try:
        if len(data) > limits.MAX_INPUT_BYTES:
            raise BadText(f"it is over the limit of {limits.MAX_INPUT_BYTES:,} bytes")
        text = re.sub(r"\r\n?", "\n", to_utf8(data).decode())
        return list(_entries(name, text))
    except BadText as error:
        raise InvalidState([Problem(error.cause, file=name, line=error.line)]) from None


def _entries(name: str, text: str) -> Iterator[Entry]:
    start = text.lstrip()
    if not start:
        raise BadText("it is empty; did the command that made it fail?")
    if start.startswith(("{", "[", "//", "/*")):
        yield from _json_entries(name, text)
    elif _TABLE.match(text):
        yield from _listed(name, _table_rows(text))
    elif (heading := _heading_line(text)) is not None:
        yield from _listed(name, _csv_rows(text, heading))
    else:
        yield from _yaml_entries(name, text.encode())


def _json_entries(name: str, text: str) -> Iterator[Entry]:
    """Several values may follow each other, as a shell loop leaves them."""
    check_value_count(text.encode(), (b",", b"[", b"{"))
    decoder, end = json.JSONDecoder(object_pairs_hook=_mapping), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            tree, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadText(f"not valid JSON: {error.msg}", error.lineno) from None
        except RecursionError:
            raise BadText(TOO_DEEP) from None
        except ValueError as error:
            raise BadText(str(error), text.count("\n", 0, start) + 1) from None
        yield from _unwrap(tree, name, partial(_json_line, text, start, end))


def _json_line(text: str, start: int, end: int, path: Path) -> int:
    return text.count("\n", 0, start) + json_text.Lines(text[start:end]).line_of(path)


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key '{key}' is given twice in the value that starts here")
        mapping[key] = value
    return mapping


def _yaml_entries(name: str, data: bytes) -> Iterator[Entry]:
    try:
        trees = yaml_text.load(data)
    except BadText as error:
        hint = (
            "; put a line of --- between two outputs" if "twice" in error.cause else f"; {_FORMS}"
        )
        raise BadText(error.cause + hint, error.line) from None
    lines = cache(lambda: yaml_text.Lines(data))

    def line_of(document: int, path: Path) -> int:
        return lines().line_of((document, *path))

    if not (documents := [pair for pair in enumerate(trees) if pair[1] not in (None, BLANK)]):
        raise BadText("it is empty; did the command that made it fail?")
    for number, tree in documents:
        yield from _unwrap(tree, name, partial(line_of, number))


def _unwrap(tree: object, name: str, line_of: Callable[[Path], int]) -> Iterator[Entry]:
    parts: list[tuple[str | None, Path, object]] = [(None, (), tree)]
    if isinstance(tree, dict) and "id" not in tree and tree.keys() & _WRAPPERS:
        parts = [(_WRAPPERS[key], (key,), tree[key]) for key in tree if key in _WRAPPERS]
    for kind, path, value in parts:
        listed = isinstance(value, list)
        for index, fields in enumerate(value if isinstance(value, list) else [value]):
            line = partial(line_of, (*path, index) if listed else path)
            if not isinstance(fields, dict):
                cause = "this is not the JSON, YAML or CSV of an OpenStack object"
                raise BadText(f"{cause}; {_FORMS}", line())
            yield Entry(fields, kind, name, line)


def _heading_line(text: str) -> int | None:
    """The index of a table's row of headings, which a spreadsheet may have put a title above."""
    for index, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        if ": " not in line and re.search("[,;\t|]", line) and _HEADINGS.search(line):
            return index
    return None


def _csv_rows(text: str, skipped: int) -> Iterator[_Row]:
    table = text.split("\n", skipped)[skipped]
    delimiter = max(",;\t|", key=table.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(table), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield skipped + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise BadText(f"not valid CSV: {error}", skipped + reader.line_num) from None


def _table_rows(text: str) -> list[_Row]:
    """Borders, prompts and other lines without cells are passed over."""
    rows: list[_Row] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line.strip("+-|: ") or not (line.startswith("|") or line.endswith("|")):
            continue
        if not (line.startswith("|") and line.endswith("|")):
            raise BadText("this row is cut off; run the command again with `-f json`", number)
        cells = [cell.strip() for cell in line[1:-1].split("|")]
        headings = rows[0][1] if rows else []
        if cells == ["Field", "Value"]:
            cause = "this table prints lists as text; run the command again with `-f json`"
            raise BadText(cause, number)
        # In a narrow terminal a row goes on in the next line. Every rule has a direction.
        goes_on = dict(zip(headings, cells, strict=False)).get("Direction") == ""
        if goes_on and len(rows) > 1 and len(cells) == len(rows[-1][1]):
            rows[-1][1][:] = map(add, rows[-1][1], cells)
        else:
            rows.append((number, cells))
    if len(rows) < 2:
        raise BadText("this table has no rows; run the command again with `-f json`")
    return rows


def _listed(name: str, rows: Iterable[_Row]) -> Iterator[Entry]:
    (first, headings), *body = rows
    if twice := [h for h in headings if h and headings.count(h) > 1]:
        raise BadText(f"the column '{twice[0]}' is given twice", first)
    for line, cells in body:
        if not any(cells) or cells == headings:
            continue
        # A missing cell would be read as a wildcard.
        if len(cells) < len(headings) or any(cells[len(headings) :]):
            cause = f"this row has {len(cells)} cells, and there are {len(headings)} columns"
            raise BadText(cause, line)
        yield Entry(dict(zip(headings, cells, strict=False)), None, name, partial(int, line))
