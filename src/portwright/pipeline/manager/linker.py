"""Turns a function's symbolic flow into the bytes that the switch gets."""

from collections.abc import Hashable, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct

from portwright import openflow
from portwright.openflow import Bits, GroupSpec, MeterSpec
from portwright.openflow import actions as wire
from portwright.openflow.fields import ALL_FIELDS, CT_MARK, XREGS, Field
from portwright.pipeline.actions import (
    Call,
    Commit,
    Copy,
    Fan,
    Fork,
    Goto,
    Learn,
    Limit,
    Move,
    Place,
    Pop,
    Push,
    Redirect,
    Reflect,
    SendToAgent,
    Set,
    Spread,
    Track,
    View,
)
from portwright.pipeline.errors import FlowError
from portwright.pipeline.function import Function
from portwright.pipeline.registers import (
    DESTINATION,
    DROPPED_IN,
    PORT,
    PORT_POOL,
    READDRESS,
    SOURCE,
)
from portwright.pipeline.stages import DISCARD, Deflector, Stage
from portwright.pipeline.tables import DROP, AnyTable, Exit, Flow, Label, Learned, Register, Term

from .ids import Allotments, Holding, Pool
from .layout import COOKIE_PREFIX, Layout
from .validate import MANAGED, check_actions, check_read

# A port's number is its conntrack zone. Neutron's own drivers count theirs up from 1 and 4097.
_PORT_NUMBERS = range(0x8000, 0x10000)
_CACHE_SIZE = 4096
_LONGEST_INSTRUCTIONS = 64_000  # of 65,535 bytes, which leaves room for any match
_CLAIMS = attrgetter("claims")  # A holding that has none may have lost its number.
# In a match these come before all registers, so the two parts can be encoded apart.
_HEADERS = frozenset(field for field in ALL_FIELDS if field.rank < XREGS[0].rank)
_OPEN_HEADERS = _HEADERS - frozenset(MANAGED)


class _Linked(Struct):
    function: Function | None
    terms: list[Term]
    encoded: bytes
    holdings: list[Holding]


class Linker:
    """`owner` names what a flow is for. Every number that the flow uses joins `claims`."""

    def __init__(self, layout: Layout, allotments: Allotments) -> None:
        self._layout = layout
        self._allotments = allotments
        self.ports = allotments.pool(PORT_POOL, _PORT_NUMBERS)
        self.meters = allotments.pool("meter", range(1, 0x10000))
        self.groups = allotments.pool("group", range(1, 0x1000000))
        self._last = _Linked(None, [], b"", [])
        # Only lists of actions that claim nothing are kept; a large group's rules share a few.
        self._instructions: dict[tuple[AnyTable, tuple[object, ...]], bytes] = {}

    def link(
        self, function: Function, flow: Flow, owner: Hashable, claims: list[Holding]
    ) -> tuple[bytes, bytes]:
        """The flow's key and instructions."""
        table, name, trusted = flow.table, function.name, isinstance(function, Stage)
        if table.owner != name or not 0 < flow.priority <= 0xFFFF or type(table) is Learned:
            self._check_placement(function, flow)
        headers: list[Any] = []
        registers = []
        readable = _HEADERS if trusted else _OPEN_HEADERS
        for term in flow.match:
            if term[0] in readable:
                headers.append(term)
            else:
                registers.append(term)
        match = openflow.encode_match(headers) + self._in_registers(function, registers, claims)
        key = openflow.flow_key(self._layout.numbers[table], flow.priority, match)
        instructions = self._instructions.get((table, flow.actions))
        if instructions is None:
            if not trusted:
                check_actions(function, table, flow.actions)
            held = len(claims)
            linked = _Translation(self, function, table, owner, claims).actions(flow.actions)
            instructions = openflow.encode_instructions(linked)
            if len(instructions) > _LONGEST_INSTRUCTIONS:
                raise FlowError(f"its {len(linked)} actions do not fit in an OpenFlow message")
            if len(claims) == held and not any(isinstance(a, Learn) for a in flow.actions):
                if len(self._instructions) >= _CACHE_SIZE:
                    self._instructions.clear()
                self._instructions[table, flow.actions] = instructions
        return key, instructions

    def claim(self, pool: Pool, name: Hashable, claims: list[Holding], body: bytes = b"") -> int:
        holding = self._allotments.claim(pool, name)
        holding.body = body
        claims.append(holding)
        return holding.number

    def register_term(
        self, register: Register, value: Hashable, claims: list[Holding]
    ) -> openflow.Term:
        bits, number = self._layout.bits[register], value
        largest = (1 << bits.width) - 1
        if value is None:
            number = 0
        elif isinstance(register, Label):
            pool = self._allotments.pool(register.pool, range(1, 1 << min(register.bits, 32)))
            number = self.claim(pool, value, claims)
        if not isinstance(number, int) or not 0 <= number <= largest:
            raise FlowError(f"{value!r} does not fit the {register.bits} bits of {register}")
        return bits.field, number << bits.offset, largest << bits.offset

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

    def _in_registers(self, function: Function, terms: list[Term], claims: list[Holding]) -> bytes:
        """Encodes the terms that are not plain headers. A group's many rules all have the same."""
        last = self._last
        if terms == last.terms and function is last.function and all(map(_CLAIMS, last.holdings)):
            for holding in last.holdings:
                holding.claims += 1
            claims += last.holdings
            return last.encoded
        held = len(claims)
        words: list[Any] = []
        for term in terms:
            place, value, _ = term
            if not isinstance(function, Stage):
                check_read(function, place)
            if isinstance(place, Register):
                words.append(self.register_term(place, value, claims))
            else:
                words.append(term)
        self._last = _Linked(function, terms, openflow.encode_match(words), claims[held:])
        return self._last.encoded

    @property
    def layout(self) -> Layout:
        return self._layout


class _Translation:
    """The actions of one flow."""

    def __init__(
        self,
        linker: Linker,
        function: Function,
        table: AnyTable,
        owner: Hashable,
        claims: list[Holding],
    ) -> None:
        self._linker = linker
        self._layout = linker.layout
        self._function = function
        self._table = table
        self._owner = owner
        self._claims = claims

    def actions(self, actions: Sequence[object]) -> tuple[Any, ...]:
        linked: list[Any] = []
        for index, action in enumerate(actions):
            if isinstance(action, Limit):
                # A meter's drop would end the whole packet, and with it the rest of a flood.
                meter = self._meter(MeterSpec(action.rate, action.burst, action.packets), "")
                rest = self.actions(actions[index + 1 :])
                return *linked, wire.Clone((wire.Meter(meter), *rest))
            linked += self._action(action)
        return tuple(linked)

    def _action(self, action: object) -> Sequence[Any]:
        numbers = self._layout.numbers
        match action:
            case Set(Register() as register, value):
                return [wire.SetField(*self._linker.register_term(register, value, self._claims))]
            case Set(Field() as field, int(value)):
                return [wire.SetField(field, field.eq(value)[1])]
            case Set(place, value):
                raise FlowError(f"{place.name} takes a number, not {value!r}")
            case Exit() if action is DROP:
                discard = DISCARD[self._layout.functions[self._table.owner].direction]
                mark = self._action(Set(DROPPED_IN, numbers[self._table]))
                return [*mark, wire.Resubmit(numbers[discard])]
            case Exit():
                return [wire.Resubmit(numbers[self._layout.following(self._table, action)])]
            case Goto(table):
                return [wire.Resubmit(numbers[table])]
            case Call(table, view):
                return [wire.Resubmit(numbers[table], ct=view is View.ORIGINAL)]
            case Move(source, target):
                return [wire.Move(self._bits(source), self._bits(target))]
            case Push(place):
                return [wire.Push(self._bits(place))]
            case Pop(place):
                return [wire.Pop(self._bits(place))]
            case Track(table):
                return [wire.Conntrack(self._bits(PORT), table=numbers[table])]
            case Commit(mark):
                marking = (wire.SetField(CT_MARK, mark, mark),) if mark else ()
                return [wire.Conntrack(self._bits(PORT), commit=True, actions=marking)]
            case Redirect(port_id, readdress):
                return self._retag(port_id, readdress, Goto(Deflector.redirects))
            case Reflect():
                back = Move(SOURCE, DESTINATION), Set(READDRESS, 0), Goto(Deflector.redirects)
                return self.actions(back)
            case Copy(port_id, readdress):
                return [wire.Clone(self._retag(port_id, readdress, Goto(Deflector.copies)))]
            case Fork(actions):
                return [wire.Clone(self.actions(actions))]
            case Spread(branches):
                return [self._group("select", branches)]
            case Fan(branches):
                return [self._group("all", branches)]
            case Learn():
                return [self._learn(action)]
            case SendToAgent(topic, rate, burst):
                meter = self._meter(MeterSpec(rate, burst, True), f"agent:{topic}")
                return [wire.Controller(f"{self._function.name}:{topic}".encode(), meter=meter)]
        return [action]  # Only a stage gets this far with an action of the switch's own.

    def _bits(self, place: Place) -> Bits:
        if isinstance(place, Register):
            return self._layout.bits[place]
        return Bits(place, 0, place.bits)

    def _retag(self, port_id: str, readdress: bool, jump: Goto) -> tuple[Any, ...]:
        return self.actions((Set(DESTINATION, port_id), Set(READDRESS, int(readdress)), jump))

    def _meter(self, spec: MeterSpec, purpose: str) -> int:
        body = spec.encode()
        name = self._function.name, self._owner, purpose, body.hex()
        return self._linker.claim(self._linker.meters, name, self._claims, body)

    def _group(
        self, kind: Literal["all", "select"], branches: Sequence[Sequence[object]]
    ) -> wire.Group:
        body = GroupSpec(kind, tuple(map(self.actions, branches))).encode()
        name = self._function.name, blake2b(body, digest_size=12).hexdigest()
        return wire.Group(self._linker.claim(self._linker.groups, name, self._claims, body))

    def _learn(self, learn: Learn) -> wire.Learn:
        def source(value: Place | int) -> Bits | int:
            return value if isinstance(value, int) else self._bits(value)

        # OVS counts learned flows, and deletes them with their teacher, by cookie.
        teacher = blake2b(repr((self._function.name, self._owner)).encode(), digest_size=6)
        return wire.Learn(
            table=self._layout.numbers[learn.table],
            priority=100,
            cookie=COOKIE_PREFIX | int.from_bytes(teacher.digest()),
            specs=(
                *(wire.LearnMatch(self._bits(p), source(s)) for p, s in learn.match),
                *(wire.LearnLoad(self._bits(p), source(s)) for p, s in learn.load),
            ),
            hard_timeout=learn.seconds,
            limit=learn.limit,
        )
