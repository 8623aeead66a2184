"""The kinds of single value that objects share, each with its reader and its schema."""

import re
from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from portwright.model import addresses, scalars
from portwright.model.limits import MAX_ID_LENGTH, MAX_TEXT_LENGTH
from portwright.model.protocols import PROTOCOLS, protocol_number

from .shapes import Nullable, Path, Reading, Scalar, Schema, Shape, Values

_S = TypeVar("_S", bound=Struct)

# What Neutron adds to every resource.
STANDARD_KEYS = (
    "created_at",
    "description",
    "revision_number",
    "standard_attr_id",
    "tags",
    "updated_at",
)
DIGITS: Schema = {"type": "string", "pattern": "^[0-9]+$"}


def any_case(words: Iterable[str]) -> list[Schema]:
    """An enum for editors to complete from, and a pattern that admits every letter case."""
    words = list(words)
    pattern = re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", "|".join(words).lower())
    return [{"enum": words}, {"type": "string", "pattern": f"^({pattern})$"}]


def one_of(*words: str) -> Scalar:
    return Scalar(lambda raw: scalars.word(raw, words), anyOf=any_case(words))


def one_of_numbers(*numbers: int) -> Scalar:
    def parse(raw: object) -> int:
        if (given := scalars.integer(raw, min(numbers), max(numbers))) not in numbers:
            raise ValueError(f"{given} is not one of {', '.join(map(str, numbers))}")
        return given

    return Scalar(parse, enum=[*numbers, *map(str, numbers)])


def number(lowest: int, highest: int) -> Scalar:
    return Scalar(
        lambda raw: scalars.integer(raw, lowest, highest),
        anyOf=[{"type": "integer", "minimum": lowest, "maximum": highest}, DIGITS],
    )


ID = Scalar(scalars.identifier, type=["string", "integer"], minLength=1, maxLength=MAX_ID_LENGTH)
TEXT = Nullable(Scalar(scalars.text, type=["string", "integer"], maxLength=MAX_TEXT_LENGTH))
BOOLEAN = Scalar(
    scalars.boolean,
    anyOf=[{"type": "boolean"}, any_case(["true", "false", "yes", "no", "on", "off"])[1]],
)
FREE_FORM = Nullable(Scalar(scalars.free_form, type="object"))
DIRECTION = one_of("ingress", "egress")
MAC_ADDRESS = Scalar(addresses.mac_address, type="string", pattern="^[0-9A-Fa-f:.-]{12,17}$")
HOST_ADDRESS = Scalar(addresses.host_address, type="string", pattern="^[0-9A-Fa-f:.]+$")
PREFIX = Scalar(addresses.prefix, type="string", pattern="^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$")
PROTOCOL = Scalar(
    protocol_number, anyOf=[*any_case([*PROTOCOLS, "any"]), *number(0, 255).schema()["anyOf"]]
)

# The fields that every object has.
COMMON: dict[str, Shape] = {
    "id": ID,
    "name": TEXT,
    "project_id": Nullable(ID),
    "tenant_id": Nullable(ID),
}


def settle_project(values: Values, path: Path, reading: Reading) -> Values:
    """Takes `tenant_id` as the old name of `project_id`."""
    tenant = values.get("tenant_id", "")
    if values.setdefault("project_id", tenant) != tenant and tenant:
        reading.error((*path, "tenant_id"), "differs from project_id, which it stands for")
    return values


def make(cls: type[_S], values: Values) -> _S:
    """Makes a value from fields that go by their names in a file."""
    names = zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
    return cls(**{name: values[key] for name, key in names if key in values})
