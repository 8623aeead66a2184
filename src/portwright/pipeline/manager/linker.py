"""Turns a function's symbolic flow into the bytes that the switch gets."""

from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from msgspec import Struct

from portwright import openflow
from portwright.openflow.actions import Meter
from portwright.openflow.fields import ALL_FIELDS, IN_PORT, TUN_ID, XREGS
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.registers import PORT_POOL
from portwright.pipeline.stages import Input, Stage
from portwright.pipeline.tables import AnyTable, Flow, Learned, Register, Term, Unclaimed

from .action_types import check_actions, link_actions
from .ids import Allocation, IdAllocator
from .layout import Layout
from .resolver import GROUPS, LIMITING, METERS, QUEUES, Resolver
from .validate import MANAGED, check_read

# A port's number is its conntrack zone. Neutron's own drivers count theirs up from 1 and 4097.
_PORT_NUMBERS = range(0x8000, 0x10000)
_CACHE_SIZE = 4096
_LONGEST_INSTRUCTIONS = 64_000  # of 65,535 bytes, which leaves room for any match
_CLAIMS = attrgetter("claims")  # An allocation that has none may have lost its number.
# In a match these come before all registers, so the two parts can be encoded apart.
_HEADERS = frozenset(field for field in ALL_FIELDS if field.rank < XREGS[0].rank)
_OPEN_HEADERS = _HEADERS - frozenset(MANAGED)
_READABLE: dict[type, frozenset[object]] = {Unclaimed: _OPEN_HEADERS | {TUN_ID}}


class _Linked(Struct):
    """The register terms of the last flow that was linked, with their encoding and their ids."""

    function: Function | None
    terms: list[Term]
    encoded: bytes
    allocations: list[Allocation]


class Linker:
    """Checks flows and encodes them, with caches for what a large group's rules have in common."""

    def __init__(self, layout: Layout, allocator: IdAllocator) -> None:
        self._layout = layout
        self._allocator = allocator
        self.ports = allocator.pool(PORT_POOL, _PORT_NUMBERS)
        self.meters = allocator.pool(*METERS)
        self.queues = allocator.pool(*QUEUES)
        self.groups = allocator.pool(*GROUPS)
        self._last = _Linked(None, [], b"", [])
        # Only lists of actions that claim nothing are kept; a large group's rules share a few.
        self._instructions: dict[tuple[AnyTable, tuple[object, ...]], bytes] = {}

    def link(
        self, function: Function, flow: Flow, owner: Hashable, claims: list[Allocation]
    ) -> tuple[bytes, bytes]:
        """The flow's key and instructions. Every number that it uses joins `claims`."""
        table, name, trusted = flow.table, function.name, isinstance(function, Stage)
        if table.owner != name or not 0 < flow.priority <= 0xFFFF or type(table) is Learned:
            self._check_placement(function, flow)
        headers: list[Any] = []
        registers = []
        readable = _HEADERS if trusted else _READABLE.get(type(table), _OPEN_HEADERS)
        for term in flow.match:
            if term[0] in readable:
                headers.append(term)
            else:
                registers.append(term)
        match = openflow.encode_match(headers) + self._in_registers(
            function, table, registers, claims
        )
        key = openflow.flow_key(self._layout.numbers[table], flow.priority, match)
        instructions = self._instructions.get((table, flow.actions))
        if instructions is None:
            if not trusted:
                check_actions(function, table, flow.actions)
            resolver = Resolver(self._layout, self._allocator, function, table, owner, claims)
            linked = link_actions(flow.actions, resolver)
            instructions = openflow.encode_instructions(linked)
            if len(instructions) > _LONGEST_INSTRUCTIONS:
                raise FlowError(f"its {len(linked)} actions do not fit in an OpenFlow message")
            if resolver.reusable:
                if len(self._instructions) >= _CACHE_SIZE:
                    self._instructions.clear()
                self._instructions[table, flow.actions] = instructions
        return key, instructions

    def meter_flows(self, claims: Iterable[Allocation]) -> Iterator[tuple[bytes, bytes]]:
        """The key and instructions of the flow that applies each `Limit` meter among `claims`."""
        for claim in claims:
            name = claim.name
            if claim.pool is self.meters and isinstance(name, tuple) and name[2] == LIMITING:
                match = openflow.encode_match([IN_PORT.eq(claim.number)])
                key = openflow.flow_key(self._layout.numbers[Input.meters], 1, match)
                yield key, openflow.encode_instructions([Meter(claim.number)])

    def _check_placement(self, function: Function, flow: Flow) -> None:
        table = flow.table
        if isinstance(function, Stage):
            return
        if not table.owner:
            raise FlowError("its table is not a class attribute of a function")
        if table.owner != function.name:
            raise FlowError(f"it may not put a flow into {table}, a table of {table.owner}")
        if isinstance(table, Learned):
            raise FlowError(f"{table} is filled by Learn actions only")
        raise FlowError(f"a priority is 1 to 65535, not {flow.priority}")

    def _in_registers(
        self, function: Function, table: AnyTable, terms: list[Term], claims: list[Allocation]
    ) -> bytes:
        """Encodes the terms that are not plain headers. A group's many rules all have the same."""
        last = self._last
        if (
            terms == last.terms
            and function is last.function
            and all(map(_CLAIMS, last.allocations))
        ):
            for allocation in last.allocations:
                allocation.claims += 1
            claims += last.allocations
            return last.encoded
        held = len(claims)
        resolver = Resolver(self._layout, self._allocator, function, table, None, claims)
        words: list[Any] = []
        for term in terms:
            place, value, _ = term
            if not isinstance(function, Stage):
                check_read(function, place)
            if isinstance(place, Register):
                words.append(resolver.register_term(place, value))
            else:
                words.append(term)
        self._last = _Linked(function, terms, openflow.encode_match(words), claims[held:])
        return self._last.encoded
