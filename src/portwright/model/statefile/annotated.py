"""Derives how a feature's objects are read, and their schema, from the annotations of its class.

Each field is read as the core reads one of that type, so `"007"` is seven to an `int`, and a
`Literal` takes any letter case. `msgspec.Meta` adds bounds, and the types below add a syntax.
"""

from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from portwright.model import limits, scalars
from portwright.model.errors import quote
from portwright.model.objects import StateObject

from . import fields
from .shapes import (
    UNREADABLE,
    ListOf,
    Nullable,
    OnlyNull,
    Path,
    Reading,
    Record,
    Scalar,
    Schema,
    Shape,
    Values,
    readable,
)

Id: TypeAlias = Annotated[str, fields.ID]
IpAddress: TypeAlias = Annotated[str, fields.HOST_ADDRESS]
IpPrefix: TypeAlias = Annotated[str, fields.PREFIX]
MacAddress: TypeAlias = Annotated[str, fields.MAC_ADDRESS]
# A name or a number becomes the number, and `any` becomes None.
IpProtocol: TypeAlias = Annotated[int | None, fields.PROTOCOL]

_LARGEST = 2**63 - 1
_EMPTY: dict[object, object] = {str: "", int: 0, float: 0.0, bool: False, tuple: ()}


def object_record(cls: type[StateObject]) -> Record:
    """An object that is partly unreadable is still made, with a fault and empty required fields."""
    declared = [f for f in msgspec.structs.fields(cls) if f.name != "fault"]
    stand_ins = {f.encode_name: _stand_in(f.type) for f in declared if f.required}

    def build(values: Values, path: Path, reading: Reading) -> Any:
        whole = UNREADABLE not in values.values()
        values = stand_ins | fields.settle_project(readable(values), path, reading)
        if whole and (value := _checked(cls, values, path, reading)) is not UNREADABLE:
            return value
        # An object with a fault skips its own checks. The caller puts the real cause here.
        return fields.make(cls, values | {"fault": "unreadable"})

    own = {f.encode_name: _field_shape(f) for f in declared if f.name not in fields.COMMON}
    ignored = [*fields.STANDARD_KEYS, *cls.ignored]
    return Record(fields.COMMON | own, build, required=stand_ins, ignored=set(ignored) - own.keys())


def _part_record(cls: type[Struct]) -> Record:
    """A value within an object, which is left out unless all of it is readable."""

    def build(values: Values, path: Path, reading: Reading) -> Any:
        return UNREADABLE if UNREADABLE in values.values() else _checked(cls, values, path, reading)

    declared, config = msgspec.structs.fields(cls), cls.__struct_config__
    shapes = {f.encode_name: _field_shape(f) for f in declared}
    if config.tag_field is not None:
        shapes = {config.tag_field: fields.one_of(str(config.tag)), **shapes}
    required = [f.encode_name for f in declared if f.required]
    return Record(shapes, build, required=required, ignored=getattr(cls, "ignored", ()))


def _checked(cls: type[Struct], values: Values, path: Path, reading: Reading) -> Any:
    """Makes the value, which runs its `__post_init__`. An error there may start with a field."""
    try:
        value: Any = fields.make(cls, values)
        # If this is going to fail, it must do so now and not while the state changes.
        getattr(value, "references", dict)()
    except ValueError as error:
        key, _, cause = str(error).partition(": ")
        if cause and key in cls.__struct_encode_fields__:
            return reading.error((*path, key), cause)
        return reading.error(path, str(error))
    except Exception as error:
        return reading.error(path, f"{cls.__name__} failed to check it: {error!r}")
    return value


def _field_shape(field: msgspec.structs.FieldInfo) -> Shape:
    shape = _shape(field.type)
    if field.required or isinstance(shape, ListOf):
        return shape
    return Nullable(shape) if field.default == "" else OnlyNull(shape)


def _shape(annotation: Any) -> Shape:
    notes: list[Any] = []
    bare = annotation
    if get_origin(annotation) is Annotated:
        bare, *notes = get_args(annotation)
    origin, arguments = get_origin(bare), get_args(bare)
    metas = [note for note in notes if isinstance(note, Meta)]
    if shapes := [note for note in notes if isinstance(note, Scalar)]:
        return shapes[0]
    if origin in (Union, UnionType):
        members = [member for member in arguments if member is not NoneType]
        if len(members) == 1:
            return _shape(members[0])
        if all(_is_struct(member) for member in members):
            return _Tagged(members)
    if origin is tuple and arguments[1:] == (...,):
        limit = next((m.max_length for m in metas if m.max_length), limits.MAX_LIST_ENTRIES)
        if not any(meta.min_length for meta in metas):
            return ListOf(_shape(arguments[0]), limit, distinct=False)
    if origin is Literal and all(isinstance(word, str) for word in arguments):
        return fields.one_of(*arguments)
    if origin is Literal and all(type(number) is int for number in arguments):
        return fields.one_of_numbers(*arguments)
    if _is_struct(bare):
        return _part_record(bare)
    if bare is bool:
        return fields.BOOLEAN
    if bare is int:
        lowest = next((int(m.ge) for m in metas if m.ge is not None), -_LARGEST)
        highest = next((int(m.le) for m in metas if m.le is not None), _LARGEST)
        number = fields.number(lowest, highest)
        return _converted(annotation, number.parse, number.schema())
    return _converted(
        annotation, scalars.text if bare is str else scalars.plain, msgspec.json.schema(annotation)
    )


def _converted(annotation: Any, parse: Callable[[object], object], schema: Schema) -> Scalar:
    return Scalar(lambda raw: msgspec.convert(parse(raw), annotation, strict=False), **schema)


def _is_struct(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def _stand_in(annotation: Any) -> object:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _stand_in(get_args(annotation)[0])
    return get_args(annotation)[0] if origin is Literal else _EMPTY.get(origin or annotation)


class _Tagged:
    """One of several records, told apart by a key such as `type`."""

    def __init__(self, members: list[type[Struct]]) -> None:
        self._key = str(members[0].__struct_config__.tag_field)
        self._records = {str(cls.__struct_config__.tag): _part_record(cls) for cls in members}

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        if not isinstance(raw, Mapping):
            return reading.error(path, f"expected a mapping with '{self._key}', not {quote(raw)}")
        try:
            tag = scalars.word(raw.get(self._key), self._records)
        except ValueError as error:
            return reading.error((*path, self._key), str(error))
        return self._records[tag].read(raw, path, reading)

    def schema(self) -> Schema:
        return {"required": [self._key], "anyOf": [r.schema() for r in self._records.values()]}
