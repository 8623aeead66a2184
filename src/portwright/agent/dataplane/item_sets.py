"""A feature's large set on its way into the switch.

A new version is listed first, a slice at a time, and the switch does not change until the listing
is whole. So a feature that fails half-way keeps its last good flows. Then the new items are added,
and only then are the old ones removed.
"""

from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from itertools import islice

from portwright.feature import Version
from portwright.pipeline import FlowError

MAX_ITEMS = 1_000_000


class Progress(Enum):
    """What a set needs next."""

    LISTING = auto()
    ADDING = auto()
    REMOVING = auto()
    DONE = auto()


class ItemSet:
    """The items of one object that are in the switch, and the way to its latest version."""

    def __init__(self) -> None:
        self.progress = Progress.DONE
        self._sent: set[Hashable] = set()
        self._source: Iterator[Hashable] = iter(())
        self._version: object = None
        self.listed = 0
        self._missing: dict[Hashable, None] = {}
        self._stale: set[Hashable] = set()

    def __len__(self) -> int:
        """How much is known to be left."""
        if self.progress is Progress.DONE:
            return 0
        stale = 0 if self.progress is Progress.LISTING else len(self._stale)
        return max(1, len(self._missing) + stale)

    @property
    def is_loading(self) -> bool:
        return self.progress in (Progress.LISTING, Progress.ADDING)

    @property
    def missing(self) -> int:
        return len(self._missing)

    @property
    def version(self) -> object:
        """What the latest listing says of itself, if it is whole and in the switch."""
        return None if self.is_loading else self._version

    def replace(self, items: Iterable[Hashable]) -> None:
        self.progress, self._source, self.listed = Progress.LISTING, iter(items), 0
        self._missing, self._stale, self._version = {}, set(self._sent), None

    def abandon(self) -> None:
        """Leaves the switch as it is."""
        if self.is_loading:
            self._version = None
        self.progress, self._source = Progress.DONE, iter(())
        self._missing, self._stale = {}, set()

    def list_some(self, count: int) -> None:
        """Raises whatever the feature raises."""
        some, before = list[Hashable](), self.listed
        for item in islice(self._source, count):
            self.listed += 1
            if isinstance(item, Version):
                self._version = item.value
                if item.empty:
                    some, self._missing, self._stale = [], {}, set(self._sent)
            else:
                some.append(item)
        if self.listed > MAX_ITEMS:
            raise FlowError(f"it yielded more than {MAX_ITEMS:,} items")
        self._stale.difference_update(some)
        self._missing.update((item, None) for item in some if item not in self._sent)
        if self.listed - before < count:
            self.progress = Progress.ADDING

    def take_missing(self, count: int) -> list[Hashable]:
        some = [self._missing.popitem()[0] for _ in range(min(count, len(self._missing)))]
        self._sent.update(some)
        if not self._missing:
            self.progress = Progress.REMOVING
        return some

    def take_stale(self, count: int) -> list[Hashable]:
        some = [self._stale.pop() for _ in range(min(count, len(self._stale)))]
        self._sent.difference_update(some)
        if not self._stale:
            self.abandon()
        return some
