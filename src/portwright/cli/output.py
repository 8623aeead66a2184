"""Printing. Whatever came from a user is escaped here, so it stays text on any terminal."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

_COLOURS = {"red": "31", "green": "32", "yellow": "33", "dim": "2", "bold": "1"}


def safe(value: object) -> str:
    text = str(value)
    if text.isprintable():
        return text
    from portwright.model import printable

    return printable(text)


def paint(text: str, colour: str | None) -> str:
    if colour is None or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def print_line(text: object = "", colour: str | None = None) -> None:
    print(paint(_encodable(safe(text)), colour))


def print_error(text: object) -> None:
    print(f"portwright: {safe(text)}", file=sys.stderr)


def print_warning(text: object) -> None:
    print_error(f"warning: {text}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], colours: dict[str, str] | None = None
) -> None:
    """Plain columns that are never cut, for `grep` as much as for reading. `colours` is by cell."""
    cells = [
        ["-" if cell in (None, "") else _encodable(safe(cell)) for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    widths[-1] = 0
    print(paint("  ".join(map(str.ljust, map(str.upper, headings), widths)), "bold"))
    for row in cells:
        padded = zip(row, map(str.ljust, row, widths), strict=True)
        print("  ".join(paint(text, (colours or {}).get(cell)) for cell, text in padded))


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "ascii"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)
