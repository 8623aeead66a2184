"""Follows sets of packets through a function's tables, with no switch.

A set of packets is a mask and a value over one long row of bits, which holds every header field and
register. The search errs towards finding a path: it forgets what a `Move` or a lookup wrote, and
knows that flows hide a path only if a single one hides all of it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from portwright.openflow.fields import Field
from portwright.pipeline.actions import Call, Goto, Learn, Place, Pop, Push, Set, Track
from portwright.pipeline.tables import NEXT, AnyTable, Flow, Label, Register, Table, Term

from .action_types import flattened, type_of
from .layout import Layout


class Packets(NamedTuple):
    """The packets whose bits under `mask` equal `value`."""

    mask: int = 0
    value: int = 0


class Path(NamedTuple):
    """The flows that some packets hit, one after another.

    Each of the `hits` has the packets as they reached that flow. `packets` is how they leave,
    `rewritten` has the bits that differ from their arrival, and `changes` names the flow that
    wrote each header field. `taken` is a verb, if the last flow keeps them from later functions.
    """

    packets: Packets = Packets()
    rewritten: int = 0
    hits: tuple[tuple[Flow, Packets], ...] = ()
    changes: tuple[tuple[Field, Flow], ...] = ()
    taken: str | None = None


class PathFinder:
    """The paths through the given flows, which must include the tables' misses."""

    def __init__(self, layout: Layout, flows: Iterable[Flow]) -> None:
        self._layout = layout
        self._offsets: dict[Place, int] = {}
        self._labels: dict[Hashable, int] = {None: 0}
        self._tables: dict[AnyTable, list[tuple[int, int, Flow]]] = defaultdict(list)
        for flow in sorted(flows, key=lambda flow: -flow.priority):
            self._tables[flow.table].append((*self._matching(flow.match), flow))
        self._lookup_writes: dict[AnyTable, set[Place]] = {}

    def may_write(self, function: str) -> set[Field]:
        tables = self._layout.functions[function].declared(Table)
        return {p for table in tables for p in self._written_in(table) if isinstance(p, Field)}

    def may_take(self, function: str) -> bool:
        tables = self._layout.functions[function].declared(Table)
        flows = (flow for table in tables for *_, flow in self._tables[table])
        return any(type_of(a).takes(a) for flow in flows for a in flattened(flow.actions))

    def through(self, function: str, before: Path = Path()) -> Iterator[Path]:  # noqa: B008
        """Each way through the function for the packets that have come by `before`."""
        owner = self._layout.functions[function]
        path = before._replace(changes=(), taken=None)
        for register in owner.declared(Register):
            path = self._write(path, register, self._matching([register.eq(None)]))
        for table in owner.declared(Table)[:1]:
            yield from self._enter(table, path)

    def is_hidden(self, path: Path) -> bool:
        """Whether a flow of higher priority gets all these packets first, in some table."""
        kept = path.packets.mask & ~path.rewritten
        for flow, packets in path.hits:
            mask, value = packets.mask | kept, packets.value | path.packets.value & kept
            for other_mask, other_value, other in self._tables[flow.table]:
                if other.priority <= flow.priority:
                    break
                if not other_mask & ~mask and value & other_mask == other_value:
                    return True
        return False

    def _enter(self, table: AnyTable, path: Path) -> Iterator[Path]:
        known, given = path.packets
        for mask, value, flow in self._tables[table]:
            if not (value ^ given) & mask & known:
                packets = Packets(mask | known, value | given)
                hit = path._replace(packets=packets, hits=(*path.hits, (flow, packets)))
                yield from self._run(flow, flow.actions, hit)

    def _run(self, flow: Flow, actions: Sequence[object], path: Path) -> Iterator[Path]:
        saved: list[tuple[Place, Path]] = []
        for action in actions:
            kind = type_of(action)
            written: Iterable[Place] = kind.writes(action)
            if isinstance(action, Push):
                saved.append((action.place, path))
            elif isinstance(action, Call):
                written = self._written_in(action.table)
            elif isinstance(action, Pop):
                place, earlier = saved.pop()
                if place is action.place:
                    path = self._restore(path, place, earlier)
                    continue
            for place in written:
                now = Packets()
                if isinstance(action, Set):
                    now = self._matching([(place, action.value, (1 << place.bits) - 1)])
                path = self._write(path, place, now)
                if isinstance(place, Field):
                    path = path._replace(changes=(*path.changes, (place, flow)))
        ending = actions[-1]
        kind = type_of(ending)
        if branches := kind.branches(ending):
            for branch in branches:
                yield from self._run(flow, branch, path)
        elif isinstance(ending, Goto | Track):
            yield from self._enter(ending.table, path)
        elif ending is NEXT and (table := self._next_table(flow.table)):
            yield from self._enter(table, path)
        else:
            yield path._replace(taken=kind.takes(ending))

    def _next_table(self, table: AnyTable) -> Table | None:
        following = self._layout.following(table, NEXT)
        return None if following is self._layout.exits[table.owner] else following

    def _write(self, path: Path, place: Place, now: Packets) -> Path:
        bits, (mask, value) = self._bits(place), path.packets
        packets = Packets(mask & ~bits | now.mask, value & ~bits | now.value)
        return path._replace(packets=packets, rewritten=path.rewritten | bits)

    def _restore(self, path: Path, place: Place, earlier: Path) -> Path:
        bits, (mask, value) = self._bits(place), earlier.packets
        changes = [change for change in path.changes if change[0] is not place]
        changes += (change for change in earlier.changes if change[0] is place)
        restored = self._write(path, place, Packets(mask & bits, value & bits))
        return restored._replace(changes=tuple(changes))

    def _written_in(self, table: AnyTable) -> set[Place]:
        """All that the table's flows may write, with the lookups that they call."""
        if table not in self._lookup_writes:
            written = self._lookup_writes[table] = set()
            for action in self._actions_in([table]):
                written.update(type_of(action).writes(action))
                if isinstance(action, Call):
                    written |= self._written_in(action.table)
            owner = self._layout.functions[table.owner]
            if not isinstance(table, Table):
                # Its rules and members are not among the flows, and learned flows never are.
                written.update(owner.declared(Register))
                for action in self._actions_in(owner.declared(AnyTable)):
                    if isinstance(action, Learn) and action.table is table:
                        written.update(place for place, _ in action.load)
        return self._lookup_writes[table]

    def _actions_in(self, tables: Iterable[AnyTable]) -> Iterator[object]:
        for table in tables:
            for *_, flow in self._tables[table]:
                yield from flattened(flow.actions)

    def _matching(self, terms: Iterable[Term]) -> Packets:
        masks = values = 0
        for place, value, mask in terms:
            if isinstance(place, Label):
                value = self._labels.setdefault(value, len(self._labels))
            elif isinstance(value, AnyTable):
                value = self._layout.numbers[value]
            assert value is None or isinstance(value, int)
            offset = self._offset(place)
            masks |= self._bits(place) if isinstance(place, Register) else mask << offset
            values |= (value or 0) << offset
        return Packets(masks, values)

    def _bits(self, place: Place) -> int:
        return (1 << _width(place)) - 1 << self._offset(place)

    def _offset(self, place: Place) -> int:
        if place not in self._offsets:
            self._offsets[place] = sum(map(_width, self._offsets))
        return self._offsets[place]


def _width(place: Place) -> int:
    """All labels share one numbering here, which a narrow label could not hold."""
    return 32 if isinstance(place, Label) else place.bits
