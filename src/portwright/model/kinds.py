"""The registry of kinds of object: the core's, and those that installed features bring.

Features are imported only when a kind is asked for that is not known yet, or when all kinds are
listed. So a command that reads only ports and groups does not pay for them.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TypeVar

from .objects import AddressGroup, Key, Kind, Network, Port, SecurityGroup, StateObject, Subnet

log = logging.getLogger(__name__)

_T = TypeVar("_T")

CORE: dict[Kind, type[StateObject]] = {
    cls.section: cls for cls in (Network, Subnet, AddressGroup, SecurityGroup, Port)
}
_registered = dict(CORE)


def key_of(value: StateObject) -> Key:
    return value.section, value.id


def register_kind(cls: type[StateObject]) -> None:
    """Makes a kind known to files, the store and commands. Registering it again does nothing."""
    if not re.fullmatch("[a-z][a-z0-9_]*", getattr(cls, "section", "")):
        raise ValueError(f"{cls.__name__} needs a `section` in lower case, such as 'tap_flows'")
    if not getattr(cls, "noun", ""):
        raise ValueError(f"{cls.__name__} needs a `noun`, such as 'tap flow'")
    if (holder := _registered.setdefault(cls.section, cls)) is not cls:
        raise ValueError(f"the section '{cls.section}' belongs to {holder.__qualname__}")


def file_order(kind: Kind) -> tuple[int, str]:
    """A sort key: the core's kinds come first, then the features', and the many ports last."""
    if kind == Port.section:
        return len(CORE) + 1, kind
    return list(CORE).index(kind) if kind in CORE else len(CORE), kind


@cache
def _register_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group="portwright.features"):
        try:
            for cls in getattr(entry.load(), "kinds", ()):
                register_kind(cls)
        except Exception as error:
            log.warning("the objects of feature %s cannot be read: %r", entry.name, error)


class _ByKind(Mapping[Kind, _T]):
    """A live view of the registry, with one fact about each kind."""

    def __init__(self, fact: Callable[[type[StateObject]], _T]) -> None:
        self._fact = fact

    def __getitem__(self, kind: Kind) -> _T:
        if kind not in _registered:
            _register_installed()
        return self._fact(_registered[kind])

    def __iter__(self) -> Iterator[Kind]:
        _register_installed()
        return iter(sorted(_registered, key=file_order))

    def __len__(self) -> int:
        _register_installed()
        return len(_registered)


TYPES: Mapping[Kind, type[StateObject]] = _ByKind(lambda cls: cls)
NOUNS: Mapping[Kind, str] = _ByKind(lambda cls: cls.noun)


def file_sections() -> list[Kind]:
    """The kinds that a state file may hold."""
    return [kind for kind, cls in TYPES.items() if cls.in_files]
