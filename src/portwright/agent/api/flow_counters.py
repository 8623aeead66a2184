"""Fetches flows from the switch for a command, without holding up a new port."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import aclosing

from portwright.agent.switch.dumps import dump_table
from portwright.agent.turns import in_turns
from portwright.openflow import Connection, FlowEntry, Term, decode_match, split_key
from portwright.openflow.fields import XREGS
from portwright.pipeline.manager.flowset import FlowSet

# The switch walks a table once for each request, so with more than these it is read whole.
_REQUESTS_PER_TABLE = 16


async def fetch_tables(
    connection: Connection, flows: FlowSet, tables: Iterable[int] | None = None
) -> list[list[FlowEntry]]:
    """The flows of these tables, or of all, in parts."""
    sizes = await connection.table_sizes()
    found: list[list[FlowEntry]] = []
    for table in sizes.keys() & (sizes if tables is None else tables):
        async with aclosing(dump_table(connection, flows, table, sizes[table])) as parts:
            found += [part async for part in parts]
    return found


async def fetch_flows(
    connection: Connection, flows: FlowSet, keys: Iterable[bytes]
) -> dict[bytes, FlowEntry]:
    """Those of these flows that the switch has, by key, and perhaps others of their tables.

    It asks by the flows' registers, which name the port or the rule set that they belong to.
    """
    requests: dict[int, set[tuple[Term, ...]]] = defaultdict(set)
    whole: set[int] = set()
    async for key in in_turns(keys):
        if key[0] not in whole:
            table, _, match = split_key(key)
            requests[table].add(tuple(term for term in decode_match(match) if term[0] in XREGS))
            if () in requests[table] or len(requests[table]) > _REQUESTS_PER_TABLE:
                whole.add(table)
                del requests[table]
    parts = await fetch_tables(connection, flows, whole) if whole else []
    for table, matches in requests.items():
        parts += [await connection.dump_flows(table, registers) for registers in matches]
    return await by_key(parts)


async def by_key(parts: Iterable[list[FlowEntry]]) -> dict[bytes, FlowEntry]:
    return {entry.key: entry async for part in in_turns(parts) for entry in part}
