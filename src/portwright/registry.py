"""Finds what installed packages offer under an entry point group.

Nothing is imported until it is asked for by name, so a broken package harms only its own users.
"""

from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


class Unavailable(LookupError):
    """Nothing usable is installed under a name."""


class Registry(Generic[T]):
    """The subclasses of `base` in one group. `noun` names them in messages."""

    def __init__(self, group: str, base: type[T], noun: str) -> None:
        self._group = group
        self._base = base
        self._noun = noun
        self._loaded: dict[str, type[T]] = {}

    @cached_property
    def _entries(self) -> dict[str, "EntryPoint"]:
        from importlib.metadata import entry_points

        return {entry.name: entry for entry in entry_points(group=self._group)}

    def names(self) -> list[str]:
        return sorted(self._entries)

    def load(self, name: str) -> type[T]:
        if name not in self._loaded:
            self._loaded[name] = self._import(name)
        return self._loaded[name]

    def _import(self, name: str) -> type[T]:
        if name not in self._entries:
            near = get_close_matches(name[:80], self._entries, n=1)
            hint = f"did you mean '{near[0]}'?" if near else f"there are {', '.join(self.names())}"
            raise Unavailable(f"unknown {self._noun} '{name[:80]}'; {hint}")
        try:
            loaded = self._entries[name].load()
        except Exception as error:
            raise Unavailable(f"the {self._noun} '{name}' does not load: {error!r}") from error
        if not (isinstance(loaded, type) and issubclass(loaded, self._base)):
            raise Unavailable(f"the {self._noun} '{name}' is not a {self._base.__name__}")
        return loaded
