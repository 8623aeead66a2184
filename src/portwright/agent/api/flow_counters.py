"""Fetches chosen flows from the switch, without the others that share their tables."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from portwright.openflow import Connection, FlowEntry, Term, decode_match, split_key
from portwright.openflow.fields import XREGS

# The switch walks a table once for each request, so with more than these one whole dump is cheaper.
_REQUESTS_PER_TABLE = 16
_KEYS_AT_ONCE = 200


async def fetch_flows(connection: Connection, keys: Iterable[bytes]) -> dict[bytes, FlowEntry]:
    """Those of these flows that the switch has, by key.

    It asks by the flows' registers, which name the port or the rule set that they belong to.
    """
    wanted: set[bytes] = set()
    requests: dict[int, set[tuple[Term, ...]]] = defaultdict(set)
    for count, key in enumerate(keys, 1):
        wanted.add(key)
        table, _, match = split_key(key)
        if () not in requests[table]:
            requests[table].add(tuple(term for term in decode_match(match) if term[0] in XREGS))
            if () in requests[table] or len(requests[table]) > _REQUESTS_PER_TABLE:
                requests[table] = {()}
        if count % _KEYS_AT_ONCE == 0:
            await asyncio.sleep(0)
    found: dict[bytes, FlowEntry] = {}
    for table, matches in requests.items():
        for registers in matches:
            entries = await connection.dump_flows(table, registers)
            found |= {entry.key: entry for entry in entries if entry.key in wanted}
    return found
