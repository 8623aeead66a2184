"""Reads single values in the spellings that people use, or raises ValueError with the cause.

The field decides a value's type, never its look: `007` is text in an id and seven in a port.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .errors import quote
from .limits import MAX_BINDING_VALUES, MAX_ID_LENGTH, MAX_NESTING, MAX_TEXT_LENGTH

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DECIMAL = re.compile(r"([-+]?[0-9]{1,18})(?:\.0+)?")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Unquoted(str):
    """A YAML scalar that is text to a text field, and a boolean, fraction or null elsewhere."""

    __slots__ = ()

    def resolve(self) -> bool | float | None:
        return _BOOLEANS[self.lower()] if self.isalpha() else float(self) if self else None


# `key:` with nothing after it. It is not null, because that is also how a template's unset
# variable comes out, and null is a rule's wildcard.
BLANK = Unquoted("")


def suggestion(given: str, known: Iterable[str]) -> str:
    """The end of a message that names the nearest known word, if one is near."""
    from difflib import get_close_matches

    by_lower_case = {word.lower(): word for word in known}
    nearest = get_close_matches(given[:MAX_ID_LENGTH].lower(), by_lower_case, n=1)
    return f"; did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def text(raw: object) -> str:
    if type(raw) is int:
        return str(raw)
    if not isinstance(raw, str):
        raise ValueError(f"expected text, not {quote(raw)}")
    if len(raw) > MAX_TEXT_LENGTH:
        raise ValueError(f"longer than the limit of {MAX_TEXT_LENGTH:,} characters")
    if not raw.isprintable() and _UNSTORABLE.search(raw):
        raise ValueError(f"{quote(raw)} contains a NUL or half a surrogate pair")
    return str(raw)


def identifier(raw: object) -> str:
    value = text(raw)
    if not value:
        raise ValueError("is empty")
    if len(value) > MAX_ID_LENGTH:
        raise ValueError(f"longer than the limit of {MAX_ID_LENGTH} characters")
    return value


def word(raw: object, words: Iterable[str]) -> str:
    given = raw.strip().lower() if isinstance(raw, str) else None
    for candidate in words:
        if candidate.lower() == given:
            return candidate
    raise ValueError(f"{quote(raw)} is not one of {', '.join(words)}")


def boolean(raw: object) -> bool:
    if isinstance(raw, bool):
        return raw
    if isinstance(raw, str) and (value := _BOOLEANS.get(raw.strip().lower())) is not None:
        return value
    raise ValueError(f"expected true or false, not {quote(raw)}")


def integer(raw: object, lowest: int, highest: int) -> int:
    if isinstance(raw, str) and (digits := _DECIMAL.fullmatch(raw.strip())):
        value = int(digits[1])
    elif type(raw) is int or (type(raw) is float and raw.is_integer()):
        value = int(raw)
    else:
        raise ValueError(f"expected a whole decimal number, not {quote(raw)}")
    if not lowest <= value <= highest:
        raise ValueError(f"{quote(value)} is not between {lowest} and {highest}")
    return value


def free_form(raw: object) -> dict[str, Any]:
    """A copy of a mapping whose keys are a driver's business, fit to be stored as JSON."""
    if not isinstance(raw, Mapping):
        raise ValueError(f"expected a mapping, not {quote(raw)}")
    budget = MAX_BINDING_VALUES

    def copy(value: object, depth: int) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise ValueError(f"holds more than the limit of {MAX_BINDING_VALUES:,} values")
        if isinstance(value, Mapping | list | tuple) and depth > MAX_NESTING:
            raise ValueError(f"nested deeper than the limit of {MAX_NESTING} levels")
        if isinstance(value, Mapping):
            return {text(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        return _json_scalar(value.resolve() if isinstance(value, Unquoted) else value)

    # The file, its list of ports and the port are the first three levels.
    return {text(key): copy(value, depth=5) for key, value in raw.items()}


def plain(raw: object) -> object:
    """The same copy, of a value of any type."""
    return free_form({"": raw})[""]


def _json_scalar(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("holds a number that is not finite")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("holds a number of more than 64 bits")
    return value if value is None or isinstance(value, int | float) else text(value)
