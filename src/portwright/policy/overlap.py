"""Finds the rules that can match the same packet as another, without comparing them all.

A first packet is a point in a plane. One axis is its service: the protocol, then the port or the
ICMP type and code. The other is the remote address. A rule is a rectangle in that plane.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from .clauses import Clause
from .prefixes import WIDTH, Prefix

_Item = TypeVar("_Item")
Span: TypeAlias = tuple[int, int]  # The first value, and the one after the last.

PER_PROTOCOL = 1 << 16
ALL_SERVICES = (0, 256 * PER_PROTOCOL)
_FIRST_ADDRESS = {4: 0, 6: 1 << 32}  # IPv6 follows IPv4 on the one axis.
ALL_ADDRESSES = (0, (1 << 32) + (1 << 128))
_SERIAL_BITS = 40


class Extent(NamedTuple):
    """The services and the remote addresses that something can match."""

    services: Span = ALL_SERVICES
    addresses: Span = ALL_ADDRESSES

    def overlaps(self, other: "Extent") -> bool:
        return meet(self.services, other.services) and meet(self.addresses, other.addresses)


def meet(a: Span, b: Span) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def services_of(clause: Clause) -> Span:
    if clause.protocol is None:
        return ALL_SERVICES
    base, low, high = clause.protocol * PER_PROTOCOL, clause.low, clause.high
    if low is None:
        return base, base + PER_PROTOCOL
    if not clause.is_icmp:
        return base + low, base + (high or low) + 1
    base += low * 256
    return (base, base + 256) if high is None else (base + high, base + high + 1)


def span_of(prefix: Prefix) -> Span:
    start = _FIRST_ADDRESS[prefix.version] + prefix.address
    return start, start + (1 << WIDTH[prefix.version] - prefix.length)


def extent_of(clause: Clause) -> Extent:
    """A clause that names a remote is taken to match every address of its IP version."""
    return Extent(services_of(clause), span_of(clause.prefix))


class OverlapIndex(Generic[_Item]):
    """A set of items with extents. A search walks the axis on which it meets fewer of them."""

    def __init__(self) -> None:
        self._serials: dict[_Item, int] = {}
        self._entries: dict[int, tuple[_Item, Extent]] = {}
        self._axes = _Axis(), _Axis()
        self._next_serial = count()

    def __len__(self) -> int:
        return len(self._entries)

    def add_all(self, entries: Iterable[tuple[_Item, Extent]]) -> None:
        added = {next(self._next_serial): entry for entry in entries}
        self._entries |= added
        self._serials.update((item, serial) for serial, (item, _) in added.items())
        for index, axis in enumerate(self._axes):
            axis.add_all((serial, extent[index]) for serial, (_, extent) in added.items())

    def discard(self, item: _Item) -> None:
        if (serial := self._serials.pop(item, None)) is not None:
            for axis, span in zip(self._axes, self._entries.pop(serial)[1], strict=True):
                axis.remove(serial, span)

    def overlapping(self, extent: Extent) -> Iterator[_Item]:
        """Do not change the index while this runs."""
        searches = (axis.near(span) for axis, span in zip(self._axes, extent, strict=True))
        for keys, places in min(searches, key=lambda runs: sum(len(run[1]) for run in runs)):
            for place in places:
                item, own = self._entries[keys[place] % (1 << _SERIAL_BITS)]
                if own.overlaps(extent):
                    yield item


class _Axis:
    """Spans sorted by their start, in one list for each power of two that their length reaches.

    A span that meets another starts at most its own length before it, which bounds the search.
    """

    def __init__(self) -> None:
        self._keys: dict[int, list[int]] = {}

    def add_all(self, spans: Iterable[tuple[int, Span]]) -> None:
        for serial, span in spans:
            self._keys.setdefault(_size_class(span), []).append(span[0] << _SERIAL_BITS | serial)
        for keys in self._keys.values():
            keys.sort()

    def remove(self, serial: int, span: Span) -> None:
        keys = self._keys[_size_class(span)]
        del keys[bisect_left(keys, span[0] << _SERIAL_BITS | serial)]

    def near(self, span: Span) -> list[tuple[list[int], range]]:
        """The places in each list of the spans that may meet this one."""
        runs = []
        for size, keys in self._keys.items():
            first = bisect_left(keys, span[0] - (1 << size) + 1 << _SERIAL_BITS)
            runs.append((keys, range(first, bisect_left(keys, span[1] << _SERIAL_BITS, first))))
        return runs


def _size_class(span: Span) -> int:
    return (span[1] - span[0] - 1).bit_length()
