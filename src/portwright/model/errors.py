"""What is wrong with a state, in a form that is safe to print."""

from collections.abc import Iterable

from msgspec import Struct

from .kinds import NOUNS
from .limits import MAX_PROBLEMS
from .objects import Kind

_LONGEST_QUOTE = 80


def printable(text: str) -> str:
    """Escapes what a terminal would obey or hide: controls, bidi marks, lone surrogates."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def quote(value: object) -> str:
    """Names a value in a message, in bounded space however large the value is."""
    if isinstance(value, str):
        return f"'{shorten(value)}'"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value) if not abs(value) > 2**64 else "a huge number"
    return "a list" if isinstance(value, list | tuple) else "a mapping"


class Problem(Struct, frozen=True, omit_defaults=True):
    """One reason to refuse a state. `field` is a path in the object, such as `fixed_ips[0]`."""

    cause: str
    kind: Kind | None = None
    id: str | None = None
    field: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        subject = NOUNS.get(self.kind, self.kind) if self.kind else ""
        if self.id is not None:
            subject = f"{subject} {quote(self.id)}".lstrip()
        subject = ", ".join(filter(None, (subject, self.field)))
        return printable(": ".join(filter(None, (place, subject, self.cause))))


class InvalidState(Exception):
    """A state was refused whole. `problems` holds the first reasons."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)[:MAX_PROBLEMS]
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
