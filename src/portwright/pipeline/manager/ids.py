"""Numbers for names.

A name keeps its number while any flow uses it, across restarts too. A number is free again only
after the switch has confirmed that those flows are gone.
"""

import heapq
from collections.abc import Hashable, Mapping
from typing import TypeAlias

from portwright.pipeline.errors import FlowError

# Numbers by (pool, name). As a list of changes, `None` stands for a number that was given up.
Stored: TypeAlias = Mapping[tuple[str, str], int]
Journal: TypeAlias = dict[tuple[str, str], int | None]


class Allocation:
    """One name's number, and how many claims there are on it."""

    __slots__ = ("body", "claims", "fresh", "name", "number", "pool")

    def __init__(self, pool: "Pool", name: Hashable, number: int) -> None:
        self.pool = pool
        self.name = name
        self.number = number
        self.claims = 0
        self.fresh = True
        self.body = b""  # A meter's or a group's definition.


class Pool:
    """One range of numbers, such as the meters' ids."""

    def __init__(self, name: str, numbers: range, *, dense: bool) -> None:
        self.name = name
        self.held: dict[Hashable, Allocation] = {}
        self.names: dict[int, Hashable] = {}
        self._numbers = numbers
        self._dense = dense
        self._next = numbers.start
        # In a dense pool, a heap of the free numbers below `_next`.
        self._gaps: list[int] = []

    def free_number(self, reserved: Mapping[int, str]) -> int:
        """A dense pool gives its lowest free number. Others go round, so that nothing that
        lingers in the datapath under an old number meets a new owner."""
        if len(self.names) + len(reserved) >= len(self._numbers):
            raise FlowError(f"all {len(self._numbers)} values of {self.name} are in use")
        if self._gaps:
            return heapq.heappop(self._gaps)
        number = self._next
        while number in self.names or number in reserved or number not in self._numbers:
            number = number + 1 if number in self._numbers else self._numbers.start
        self._next = number + 1
        return number

    def give_back(self, number: int) -> None:
        """Call it when a number that was held or reserved becomes free."""
        if self._dense and self._numbers.start <= number < self._next:
            heapq.heappush(self._gaps, number)


class IdAllocator:
    """All pools, with a journal of the changes that the store must keep."""

    def __init__(self, stored: Stored) -> None:
        self._pools: dict[str, Pool] = {}
        # Stored numbers that nothing has claimed since the start, both ways round.
        self._unclaimed = dict(stored)
        self._reserved: dict[str, dict[int, str]] = {}
        for (pool, name), number in stored.items():
            self._reserved.setdefault(pool, {})[number] = name
        self._journal: Journal = {}
        self.touched: dict[Allocation, None] = {}

    def pool(self, name: str, numbers: range, *, dense: bool = False) -> Pool:
        if name not in self._pools:
            self._pools[name] = Pool(name, numbers, dense=dense)
        return self._pools[name]

    def claim(self, pool: Pool, name: Hashable) -> Allocation:
        allocation = pool.held.get(name)
        if allocation is None:
            reserved = self._reserved.get(pool.name, {})
            number = self._unclaimed.pop((pool.name, repr(name)), None)
            if number is None:
                number = self._journal[pool.name, repr(name)] = pool.free_number(reserved)
            reserved.pop(number, None)
            allocation = pool.held[name] = Allocation(pool, name, number)
            pool.names[number] = name
            self.touched[allocation] = None
        allocation.claims += 1
        return allocation

    def release(self, allocation: Allocation) -> None:
        allocation.claims -= 1
        if not allocation.claims:
            self.touched[allocation] = None

    def knows(self, pool: Pool, name: Hashable) -> bool:
        """Whether the name has a number, if only from before the start."""
        return name in pool.held or (pool.name, repr(name)) in self._unclaimed

    def name_of(self, pool: str, number: int) -> Hashable:
        return self._pools[pool].names.get(number) if pool in self._pools else None

    def take_fixed(self, pool: str) -> dict[str, int]:
        """The stored numbers of a pool that is allocated once, at the start."""
        names = self._reserved.pop(pool, {}).values()
        return {name: self._unclaimed.pop((pool, name)) for name in names}

    def record_fixed(self, pool: str, old: Mapping[str, int], new: Mapping[str, int]) -> None:
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                self._journal[pool, name] = new.get(name)

    def unclaimed(self, pool: str) -> list[int]:
        return list(self._reserved.get(pool, ()))

    def abandon_unclaimed(self) -> None:
        self._journal.update(dict.fromkeys(self._unclaimed))
        for (name, _), number in self._unclaimed.items():
            if name in self._pools:
                self._pools[name].give_back(number)
        self._unclaimed.clear()
        self._reserved.clear()

    def confirm(self) -> None:
        """The switch is up to date: frees the numbers that no flow uses."""
        for allocation in self.touched:
            allocation.fresh = False
            if not allocation.claims:
                pool = allocation.pool
                del pool.held[allocation.name], pool.names[allocation.number]
                pool.give_back(allocation.number)
                self._journal[pool.name, repr(allocation.name)] = None
                if not pool.held and pool.name.startswith("seat:"):
                    del self._pools[pool.name]
        self.touched.clear()

    def take_journal(self) -> Journal:
        journal, self._journal = self._journal, {}
        return journal
