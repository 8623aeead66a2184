"""Where everything stands: table numbers, register bits and cookies.

Stored numbers are kept, so adding or removing a function rewrites no other function's flows. Each
function ends in an exit table of its own, and only the one flow there knows who comes next.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from zlib import crc32

from portwright.openflow import Bits, split_key
from portwright.openflow.fields import XREGS
from portwright.pipeline.errors import PipelineError
from portwright.pipeline.function import Function
from portwright.pipeline.registers import FIXED_REGISTERS
from portwright.pipeline.tables import DONE, DROP, AnyTable, Drops, Register, Table
from portwright.pipeline.transient import HARD_TIMEOUT, Transient

from .ids import IdAllocator

TABLES = 254  # OVS keeps table 254 for itself.
COOKIE_PREFIX = 0x5057 << 48  # "PW"
COOKIE_PREFIX_MASK = 0xFFFF << 48
_WORD = 64


class Layout:
    """The number of each table and the place of each register, for one order of functions."""

    def __init__(self, functions: Sequence[Function], allocator: IdAllocator) -> None:
        self.functions = {function.name: function for function in functions}
        self.chain = [function for function in functions if function.declared(Table)]
        self.exits = {f.name: Table(miss=DROP).bound(f.name, "(exit)") for f in self.chain}
        tables = [table for function in functions for table in self.tables_of(function)]
        stored = allocator.take_fixed("table")
        self.numbers = _number_tables(tables, stored)
        allocator.record_fixed("table", stored, {str(t): n for t, n in self.numbers.items()})
        self._next: dict[AnyTable, Table] = {
            table: following for f in self.chain for table, following in pairwise(f.declared(Table))
        }
        self.drops = [table for table in tables if isinstance(table, Drops)]
        self.tables = {number: table for table, number in self.numbers.items()}

        registers = [*FIXED_REGISTERS, *(r for f in functions for r in f.declared(Register))]
        stored = allocator.take_fixed("bits")
        offsets = _pack_registers(registers, stored)
        allocator.record_fixed("bits", stored, {_sized(r): o for r, o in offsets.items()})
        self.bits = {r: Bits(XREGS[o // _WORD], o % _WORD, r.bits) for r, o in offsets.items()}

        self.cookies = {n: cookie_of(table.owner) for n, table in self.tables.items()}
        transient = (function for function in functions if isinstance(function, Transient))
        self.transient_tables = {self.numbers[t] for f in transient for t in f.declared(AnyTable)}

    def hard_timeout(self, key: bytes) -> int:
        """The seconds after which the switch removes a flow, or 0 for never."""
        return HARD_TIMEOUT if key[0] in self.transient_tables and split_key(key)[1] else 0

    def tables_of(self, function: Function) -> list[AnyTable]:
        exit_ = self.exits.get(function.name)
        return function.declared(AnyTable) + ([exit_] if exit_ else [])

    def following(self, table: AnyTable, how: object) -> Table:
        """The table that `NEXT` or `DONE` leads to from `table`."""
        if how is DONE or table not in self._next:
            return self.exits[table.owner]
        return self._next[table]


def cookie_of(function: str) -> int:
    return COOKIE_PREFIX | crc32(function.encode())


def _number_tables(tables: Sequence[AnyTable], stored: Mapping[str, int]) -> dict[AnyTable, int]:
    if len(tables) > TABLES:
        sizes = sorted((-len(list(own)), name) for name, own in groupby(t.owner for t in tables))
        largest = ", ".join(f"{name} has {-size}" for size, name in sizes[:3])
        raise PipelineError(f"{len(tables)} tables are declared and OVS has {TABLES}: {largest}")
    numbers = {table: stored[str(table)] for table in tables if str(table) in stored}
    numbers[tables[0]] = 0
    position = 0
    for known, group in groupby(tables, key=set(numbers).__contains__):
        run = list(group)
        position += len(run)
        if not known:
            low = numbers[tables[position - len(run) - 1]]
            high = numbers[tables[position]] if position < len(tables) else TABLES
            numbers.update(_spread(run, low, high, set(numbers.values())))
    return {table: numbers[table] for table in tables}


def _spread(run: list[AnyTable], low: int, high: int, used: set[int]) -> dict[AnyTable, int]:
    """Numbers between the neighbours', with equal gaps between functions for later arrivals.

    Where no gap is left any free number will do: OVS allows a packet 64 backward jumps.
    """
    free = [number for number in range(low + 1, high) if number not in used]
    if len(free) < len(run):
        anywhere = (number for number in range(1, TABLES) if number not in used)
        return dict(zip(run, anywhere, strict=False))
    owners = list(dict.fromkeys(table.owner for table in run))
    gap = (len(free) - len(run)) // (len(owners) + 1)
    skipped = 0 if low == 0 else gap
    return {t: free[i + skipped + gap * owners.index(t.owner)] for i, t in enumerate(run)}


def _sized(register: Register) -> str:
    return f"{register}:{register.bits}"


def _pack_registers(
    registers: Sequence[Register], stored: Mapping[str, int]
) -> dict[Register, int]:
    """First fit, widest first. No field straddles two of OVS's 64-bit registers."""
    offsets = {r: stored[_sized(r)] for r in registers if _sized(r) in stored}
    used = sum(((1 << r.bits) - 1) << offset for r, offset in offsets.items())
    for register in sorted(set(registers) - offsets.keys(), key=lambda r: (-r.bits, str(r))):
        mask = (1 << register.bits) - 1
        places = (
            word + shift
            for word in range(0, _WORD * len(XREGS), _WORD)
            for shift in range(_WORD - register.bits + 1)
        )
        offset = next((place for place in places if not used >> place & mask), None)
        if offset is None:
            owners = sorted({r.owner for r in registers})
            sizes = ", ".join(
                f"{owner} {sum(r.bits for r in registers if r.owner == owner)}" for owner in owners
            )
            raise PipelineError(
                f"no room for the {register.bits} bits of {register} among "
                f"{_WORD * len(XREGS)} register bits; declared: {sizes}"
            )
        offsets[register] = offset
        used |= mask << offset
    return offsets
