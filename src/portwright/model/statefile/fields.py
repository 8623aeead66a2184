"""The kinds of single value that objects share, each with its reader and its schema."""

import re
from collections.abc import Iterable

from portwright.model import addresses, scalars
from portwright.model.limits import MAX_ID_LENGTH, MAX_TEXT_LENGTH

from .shapes import Nullable, Scalar, Schema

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
