"""The parts from which the file format is declared: scalars, lists and records.

One declaration serves three ends: strict reading, lenient reading and the JSON Schema. A shape
never raises on bad input. It notes an error and returns `UNREADABLE`, so that reading goes on.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from portwright.model.errors import printable, quote, shorten
from portwright.model.limits import MAX_PROBLEMS
from portwright.model.scalars import BLANK, suggestion

Path: TypeAlias = tuple[str | int, ...]
Schema: TypeAlias = dict[str, Any]
Values: TypeAlias = dict[str, Any]

UNREADABLE: Any = object()


def path_text(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shorten(step)}" for step in path)
    return "".join(steps).removeprefix(".")


class FieldError(NamedTuple):
    """An error at a path in a tree of values. It becomes a `Problem` once it has a line."""

    path: Path
    cause: str


class TooManyErrors(Exception):
    """Ends a strict reading that has found as many errors as are reported."""


class Reading:
    """The errors found so far. An unknown key is one only in a strict reading."""

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.errors: list[FieldError] = []

    def error(self, path: Path, cause: str) -> Any:
        self.errors.append(FieldError(path, cause))
        if self.strict and len(self.errors) >= MAX_PROBLEMS:
            raise TooManyErrors
        return UNREADABLE

    def take_fault(self, since: int, path: Path, raw: object) -> str | None:
        """A lenient reading turns the latest errors into the fault of the part at `path`."""
        if self.strict:
            return None
        errors = self.errors[since:]
        del self.errors[since:]
        # Such a part has wildcards where it was unreadable, so it must not lose its fault
        # by being stored and read again.
        if isinstance(raw, Mapping) and isinstance(fault := raw.get("fault"), str) and fault:
            return printable(fault)
        causes = [
            ": ".join(filter(None, (path_text(error.path[len(path) :]), error.cause)))
            for error in errors[:3]
        ]
        if len(errors) > len(causes):
            causes.append(f"and {len(errors) - len(causes)} more")
        return "; ".join(causes) or None


class Shape(Protocol):
    """How one kind of value is read, and its JSON Schema."""

    def read(self, raw: object, path: Path, reading: Reading) -> Any: ...

    def schema(self) -> Schema: ...


class Scalar:
    """A single value, read by a function that raises ValueError."""

    def __init__(self, parse: Callable[[object], object], **schema: object) -> None:
        self.parse = parse
        self._schema = schema

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        try:
            return self.parse(raw)
        except ValueError as error:
            return reading.error(path, str(error))

    def schema(self) -> Schema:
        return dict(self._schema)


class Nullable:
    """An optional value.

    Null, or an empty text, means that the field was not given.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        return None if raw is None or raw == "" else self._shape.read(raw, path, reading)

    def schema(self) -> Schema:
        return {"anyOf": [self._shape.schema(), {"enum": [None, ""]}]}


class OnlyNull:
    """An optional value that must not be blank.

    Null means that the field was not given, but an empty text is too likely an accident.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        if raw == "":
            return reading.error(path, "is empty; give a value, write null, or leave the key out")
        return None if raw is None else self._shape.read(raw, path, reading)

    def schema(self) -> Schema:
        return {"anyOf": [self._shape.schema(), {"type": "null"}]}


class IfReadable:
    """A field whose value is taken if it is readable, and ignored if it is not.

    It is for fields that an earlier release accepted with any value.
    """

    def __init__(self, shape: Shape, description: str) -> None:
        self._shape = shape
        self._description = description

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        value = self._shape.read(raw, path, Reading(strict=False))
        return None if value is UNREADABLE else value

    def schema(self) -> Schema:
        return {"description": self._description}


class ListOf:
    """A list of values of one shape.

    Reads as a tuple of the readable items. Repeats are dropped if it is `distinct`.
    """

    def __init__(self, item: Shape, limit: int, *, distinct: bool = True) -> None:
        self._item = item
        self._limit = limit
        self._distinct = distinct

    def entries(self, raw: object, path: Path, reading: Reading) -> list[Any]:
        if raw is None or raw is BLANK:
            return []
        if not isinstance(raw, list | tuple):
            reading.error(path, f"expected a list, not {quote(raw)}")
        elif len(raw) > self._limit:
            reading.error(path, f"{len(raw):,} entries are more than the limit of {self._limit:,}")
        else:
            return list(raw)
        return []

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        items = (
            self._item.read(entry, (*path, index), reading)
            for index, entry in enumerate(self.entries(raw, path, reading))
        )
        readable = (item for item in items if item is not UNREADABLE)
        return tuple(dict.fromkeys(readable) if self._distinct else readable)

    def schema(self) -> Schema:
        return {"type": ["array", "null"], "items": self._item.schema(), "maxItems": self._limit}


class Record:
    """A mapping with known keys. `build` makes the value, and checks field against field.

    It is given the fields that are present and not null; a required one is always present.
    """

    def __init__(
        self,
        fields: Mapping[str, Shape],
        build: Callable[[Values, Path, Reading], Any],
        *,
        required: Iterable[str] = (),
        ignored: Iterable[str] = (),
    ) -> None:
        self.fields = fields
        self.ignored = frozenset(ignored)
        self._build = build
        self._required = tuple(required)

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        if not isinstance(raw, Mapping):
            example = f" with '{self._required[0]}'" if self._required else ""
            return reading.error(path, f"expected a mapping{example}, not {quote(raw)}")
        values = {}
        for key, entry in raw.items():
            if (shape := self.fields.get(key)) is not None:
                if (value := shape.read(entry, (*path, key), reading)) is not None:
                    values[key] = value
            elif reading.strict and key not in self.ignored:
                reading.error((*path, key), self._unknown(key))
        for key in self._required:
            if key not in values:
                values[key] = reading.error((*path, key), "is required")
        return self._build(values, path, reading)

    def _unknown(self, key: str) -> str:
        hint = suggestion(key, self.fields) or suggestion(key, self.ignored)
        return "unknown key" + (hint or f"; the keys are {', '.join(self.fields)}")

    def schema(self) -> Schema:
        ignored = {"description": "Accepted and ignored."}
        return {
            "type": "object",
            "properties": {key: shape.schema() for key, shape in self.fields.items()}
            | dict.fromkeys(sorted(self.ignored), ignored),
            "required": list(self._required),
            "additionalProperties": False,
        }


def readable(values: Values) -> Values:
    return {key: value for key, value in values.items() if value is not UNREADABLE}
