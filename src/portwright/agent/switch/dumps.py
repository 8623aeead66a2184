"""Reads a large table in parts, because the switch does nothing else while it answers a request.

A request for a match returns the flows that are at least as narrow. The flows of a large table
nearly always name their rule set or remote in a register, so a few of its bits divide them. A flow
that does not match on those bits is in no part. The table's size shows whether there is one, and
the table is then read whole.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping
from itertools import product

from portwright.openflow import Connection, FlowEntry, Term, decode_match, split_key
from portwright.openflow.fields import XREGS, Field
from portwright.pipeline.manager.flowset import FlowSet

PART = 1000
# The switch walks the whole table for each part, which bounds their number.
_MOST_BITS = 6
_SAMPLES = 100
# A bundle that is under way makes a table's size disagree for a moment.
_COUNTS, _PAUSE = 5, 0.005


async def dump_table(
    connection: Connection, flows: FlowSet, table: int, size: int
) -> AsyncGenerator[list[FlowEntry], None]:
    """The flows of a table that has about `size`, where `flows` are those that the agent wants.

    A flow that the agent writes meanwhile may be left out, or come as it was before.
    """
    parts = partition(flows.sample(table, _SAMPLES), size) if size > 2 * PART else [()]
    if parts == [()]:
        yield await connection.dump_flows(table)
        return
    seen: set[bytes] = set()
    with flows.recording() as written:
        for match in parts:
            entries = await connection.dump_flows(table, match)
            seen.update(entry.key for entry in entries)
            yield entries
        for _ in range(_COUNTS):
            if (await connection.table_sizes()).get(table, 0) == _size(table, seen, written):
                return
            await asyncio.sleep(_PAUSE)
    yield [entry for entry in await connection.dump_flows(table) if entry.key not in seen]


def partition(sample: Collection[bytes], size: int) -> list[tuple[Term, ...]]:
    """Matches that divide `size` flows like these into parts of about `PART`, as far as can be."""
    flows = [_registers(key) for key in sample]
    chosen: list[tuple[Field, int]] = []
    candidates = list(_shared_bits(flows))
    largest = len(flows)
    while len(chosen) < _MOST_BITS and largest * size > PART * len(flows) and candidates:
        best = min(candidates, key=lambda bit: _largest_part(flows, [*chosen, bit]))
        candidates.remove(best)
        chosen.append(best)
        largest = _largest_part(flows, chosen)
    return list(product(*([(field, 0, bit), (field, bit, bit)] for field, bit in chosen)))


def _registers(key: bytes) -> dict[Field, tuple[int, int]]:
    terms = decode_match(split_key(key)[2])
    return {field: (value, mask) for field, value, mask in terms if field in XREGS}


def _shared_bits(flows: list[dict[Field, tuple[int, int]]]) -> Iterable[tuple[Field, int]]:
    """The register bits on which all these flows match, and do not all agree."""
    for field in flows[0] if flows else ():
        shared, differing = field.full_mask, 0
        for flow in flows:
            value, mask = flow.get(field, (0, 0))
            shared &= mask
            differing |= value ^ flows[0][field][0]
        yield from ((field, 1 << n) for n in range(field.bits) if (shared & differing) >> n & 1)


def _largest_part(flows: list[dict[Field, tuple[int, int]]], bits: list[tuple[Field, int]]) -> int:
    return max(Counter(tuple(flow[f][0] & bit for f, bit in bits) for flow in flows).values())


def _size(table: int, seen: set[bytes], written: Mapping[bytes, bytes | None]) -> int:
    """How many flows the table has now, if the parts held them all."""
    changes = ((now is not None) - (key in seen) for key, now in written.items() if key[0] == table)
    return len(seen) + sum(changes)
