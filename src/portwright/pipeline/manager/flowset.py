"""The flows that the switch should hold, and how they differ from what it was last sent.

Equal flows are counted, so that two rules may share one. Two flows that can match one packet at one
priority with different actions have no defined result in OpenFlow, and are refused.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

from portwright.openflow import decode_match, format_match, split_key
from portwright.openflow.fields import Field
from portwright.pipeline.errors import Overlap

_LEVEL = 3  # A key starts with its table and priority.
_offsets: dict[Field, int] = {}


class FlowSet:
    """The wanted flows by key, with the changes that the switch has not confirmed."""

    def __init__(self) -> None:
        self._levels: dict[bytes, _Level] = {}
        self._repeats: Counter[bytes] = Counter()
        # How many priorities above that of the miss are in use, by table.
        self._priorities: Counter[int] = Counter()
        # For each key touched since the last confirmation: what the switch has, and what it needs.
        self._sent: dict[bytes, bytes | None] = {}
        self._wanted: dict[bytes, bytes | None] = {}
        self._recordings: dict[object, dict[bytes, bytes | None]] = {}

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        for level in self._levels.values():
            yield from level.flows.items()

    def copy(self) -> dict[bytes, bytes]:
        return _merged(level.flows for level in self._levels.values())

    def in_table(self, table: int) -> dict[bytes, bytes]:
        return _merged(self._levels_of(table))

    def sample(self, table: int, count: int) -> list[bytes]:
        """About so many of a table's keys, evenly spread."""
        levels = self._levels_of(table)
        return list(islice(chain(*levels), 0, None, sum(map(len, levels)) // count + 1))

    def _levels_of(self, table: int) -> list[dict[bytes, bytes]]:
        return [level.flows for start, level in self._levels.items() if start[0] == table]

    def sizes(self) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for start, level in self._levels.items():
            sizes[start[0]] += len(level.flows)
        return sizes

    def has_only_a_miss(self, table: int) -> bool:
        return not self._priorities[table]

    def tables_in_use(self) -> set[int]:
        """Those that have more than a miss."""
        return {table for table, count in self._priorities.items() if count}

    def add(self, key: bytes, instructions: bytes) -> None:
        level = self._levels.get(key[:_LEVEL])
        if level is None:
            level = self._levels[key[:_LEVEL]] = _Level(instructions)
            self._count_priority(key, 1)
        if level.flows.get(key) == instructions:
            self._repeats[key] += 1
            return
        if level.index is not None or instructions != level.first:
            level.admit(key, instructions)
        level.flows[key] = instructions
        self._sent.setdefault(key, None)
        self._wanted[key] = instructions

    def remove(self, key: bytes) -> None:
        if key in self._repeats:
            self._repeats[key] -= 1
            if not self._repeats[key]:
                del self._repeats[key]
            return
        level = self._levels[key[:_LEVEL]]
        instructions = level.flows.pop(key)
        self._sent.setdefault(key, instructions)
        self._wanted[key] = None
        if not level.flows:
            del self._levels[key[:_LEVEL]]
            self._count_priority(key, -1)
        elif level.index is not None:
            level.index.remove(*as_bits(key), instructions)

    def _count_priority(self, key: bytes, step: int) -> None:
        table, priority, _ = split_key(key)
        if priority:
            self._priorities[table] += step

    def changes(self) -> dict[bytes, bytes | None]:
        """New instructions by key, with `None` for a flow to delete."""
        return {key: now for key, now in self._wanted.items() if now != self._sent[key]}

    def confirm(self) -> None:
        for recording in self._recordings.values():
            recording |= self.changes()
        self._sent, self._wanted = {}, {}

    @contextmanager
    def recording(self) -> Iterator[dict[bytes, bytes | None]]:
        """Collects the changes that are confirmed while the block runs."""
        token = object()
        try:
            yield self._recordings.setdefault(token, {})
        finally:
            del self._recordings[token]


class _Level:
    """The flows at one priority of one table.

    While they all act alike, as a firewall's many rules do, overlaps are harmless and go unchecked.
    """

    __slots__ = ("first", "flows", "index")

    def __init__(self, first: bytes) -> None:
        self.flows: dict[bytes, bytes] = {}
        self.first = first
        self.index: _OverlapIndex | None = None

    def admit(self, key: bytes, instructions: bytes) -> None:
        if self.index is None:
            self.index = _OverlapIndex()
            for other, acts in self.flows.items():
                self.index.add(*as_bits(other), acts)
        mask, value = as_bits(key)
        if self.index.clashes(mask, value, instructions):
            others = {
                other
                for other, acts in self.flows.items()
                if acts != instructions and _overlap(key, other)
            }
            _, priority, match = split_key(min(others))
            headers = [term for term in decode_match(match) if "reg" not in term[0].name]
            raise Overlap(
                f"it overlaps another flow at priority {priority} that has different actions"
                + (f" and matches {format_match(headers)}" if headers else ""),
                others,
            )
        self.index.add(mask, value, instructions)


class _OverlapIndex:
    """An index that finds overlapping matches without comparing every pair.

    Two matches overlap if they agree on the bits that both look at. So the flows of each mask are
    hashed once for each set of bits that it shares with another mask.
    """

    def __init__(self) -> None:
        self._shapes: dict[int, dict[int, bytes]] = {}
        self._views: dict[int, dict[int, dict[int, Counter[bytes]]]] = {}

    def clashes(self, mask: int, value: int, instructions: bytes) -> bool:
        for other in self._shapes:
            shared = mask & other
            found = self._view(other, shared).get(value & shared)
            if found and (len(found) > 1 or instructions not in found):
                return True
        return False

    def add(self, mask: int, value: int, instructions: bytes) -> None:
        self._shapes.setdefault(mask, {})[value] = instructions
        for shared, view in self._views.setdefault(mask, {}).items():
            view.setdefault(value & shared, Counter())[instructions] += 1

    def remove(self, mask: int, value: int, instructions: bytes) -> None:
        del self._shapes[mask][value]
        for shared, view in self._views[mask].items():
            found = view[value & shared]
            found[instructions] -= 1
            if not found[instructions]:
                del found[instructions]
            if not found:
                del view[value & shared]
        if not self._shapes[mask]:
            del self._shapes[mask], self._views[mask]

    def _view(self, mask: int, shared: int) -> dict[int, Counter[bytes]]:
        view = self._views[mask].get(shared)
        if view is None:
            view = self._views[mask][shared] = {}
            for value, instructions in self._shapes[mask].items():
                view.setdefault(value & shared, Counter())[instructions] += 1
        return view


def _merged(levels: Iterable[dict[bytes, bytes]]) -> dict[bytes, bytes]:
    flows: dict[bytes, bytes] = {}
    for level in levels:
        flows |= level
    return flows


def _overlap(key: bytes, other: bytes) -> bool:
    (mask, value), (other_mask, other_value) = as_bits(key), as_bits(other)
    return not (value ^ other_value) & mask & other_mask


def as_bits(key: bytes) -> tuple[int, int]:
    """A flow's match as one long mask and value."""
    masks = values = 0
    for field, value, mask in decode_match(key[_LEVEL:]):
        if field not in _offsets:
            _offsets[field] = sum(known.bits for known in _offsets)
        masks |= mask << _offsets[field]
        values |= value << _offsets[field]
    return masks, values
