"""Records who needs what, so that a change reruns only the work that depends on it. No I/O."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, TypeVar

_Owner = TypeVar("_Owner", bound=Hashable)
_Item = TypeVar("_Item", bound=Hashable)


class Needs(Generic[_Owner, _Item]):
    """A two-way index of owners and the items that they need.

    `on_first` is called when an item gains its first owner, and `on_last` when it loses its last.
    """

    def __init__(
        self, on_first: Callable[[_Item], object], on_last: Callable[[_Item], object]
    ) -> None:
        self._on_first = on_first
        self._on_last = on_last
        self._items: dict[_Owner, frozenset[_Item]] = {}
        self._owners: dict[_Item, set[_Owner]] = {}

    def owners(self, item: _Item) -> Collection[_Owner]:
        return self._owners.get(item, ())

    def items(self, owner: _Owner) -> Collection[_Item]:
        return self._items.get(owner, ())

    def replace(self, owner: _Owner, items: Iterable[_Item]) -> None:
        old, new = self._items.pop(owner, frozenset()), frozenset(items)
        if new:
            self._items[owner] = new
        for item in new - old:
            is_first = item not in self._owners
            self._owners.setdefault(item, set()).add(owner)
            if is_first:
                self._on_first(item)
        for item in old - new:
            self._owners[item].remove(owner)
            if not self._owners[item]:
                del self._owners[item]
                self._on_last(item)
