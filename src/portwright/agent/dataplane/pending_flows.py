"""The difference between what the switch should have of something and what it was sent."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Generic, TypeVar

from portwright.pipeline.batch import Batch, ValueOwner
from portwright.policy import Clause

_Item = TypeVar("_Item")


class PendingFlows(Generic[_Item]):
    """One entry of the deferred queue: `missing` items to add, and `stale` ones to remove."""

    def __init__(self, project: str) -> None:
        self.project = project
        self.missing: dict[_Item, None] = {}
        self.stale: dict[_Item, None] = {}

    def __len__(self) -> int:
        return len(self.missing) + len(self.stale)

    @property
    def awaited(self) -> bool:
        """Whether a port that has its device needs this."""
        raise NotImplementedError

    def want(self, items: Collection[_Item]) -> None:
        _move(items, cancelling=self.stale, into=self.missing)
        self._moved(items)

    def unwant(self, items: Collection[_Item]) -> None:
        _move(items, cancelling=self.missing, into=self.stale)
        self._moved(items)

    def take_stale(self, batch: Batch, limit: int | None = None) -> int:
        items = list(islice(self.stale, limit))
        self._take_removals(batch, items)
        return len(items)

    def take_missing(self, batch: Batch, flows: float, only: Iterable[_Item] | None = None) -> int:
        """Takes items until they make `flows` flows, and returns how many they make."""
        taken, size = [], 0
        for item in self.missing if only is None else only:
            if size >= flows:
                break
            taken.append(item)
            if (subject := self._subject(item)) is not None:
                batch.add.append(subject)
                size += subject.size if isinstance(subject, Clause) else 1
        if len(taken) == len(self.missing):
            self.missing = {}  # An emptied dictionary would keep its size.
        else:
            for item in taken:
                del self.missing[item]
        self._moved(taken)
        return size

    def _take_removals(self, batch: Batch, items: list[_Item]) -> None:
        for item in items:
            del self.stale[item]
        batch.remove.extend(filter(None, map(self._subject, items)))
        self._moved(items)

    def _subject(self, item: _Item) -> ValueOwner | None:
        """What the flow manager is given for an item, if anything."""
        raise NotImplementedError

    def _moved(self, items: Iterable[_Item]) -> None:
        """Tells a subclass that these items have entered or left `missing` or `stale`."""


def _move(items: Iterable[_Item], cancelling: dict[_Item, None], into: dict[_Item, None]) -> None:
    if not cancelling:
        into.update(dict.fromkeys(items))
        return
    for item in items:
        if item in cancelling:
            del cancelling[item]
        else:
            into[item] = None
