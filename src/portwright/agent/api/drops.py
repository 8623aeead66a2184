"""Reads the drop counters from the switch."""

import asyncio
from typing import cast

from msgspec import Struct

from portwright.agent.watch.counters import DROP_COUNTERS
from portwright.model import Direction
from portwright.openflow import Term, decode_match, split_key
from portwright.pipeline import PORT

from .view import View

# A status or a scrape must still be answered while the switch hangs.
_TIMEOUT = 2.0


class DropCount(Struct, frozen=True):
    """How many packets one port has lost for one reason, since its flows were added."""

    port: str
    direction: Direction
    reason: str
    packets: int


async def drop_counts(agent: View, port: str | None = None) -> list[DropCount] | None:
    """The counts that are not zero, of one port or all. `None` if the switch does not answer."""
    connection, manager = agent.connection, agent.manager
    if connection is None or not (agent.switch_answers and agent.in_control.is_set()):
        return None
    match: list[Term] = []
    if port is not None:
        if (number := manager.port_number(port)) is None:
            return []
        bits = manager.layout.bits[PORT]
        match.append(bits.field.eq(number << bits.offset, (1 << bits.width) - 1 << bits.offset))
    tables = (manager.layout.numbers[counter.counts] for counter in DROP_COUNTERS)
    try:
        async with asyncio.timeout(_TIMEOUT):
            dumps = await asyncio.gather(*(connection.dump_flows(t, match) for t in tables))
    except (TimeoutError, ConnectionError):
        return None
    counts = []
    for counter, entries in zip(DROP_COUNTERS, dumps, strict=True):
        for entry in filter(lambda entry: entry.packets, entries):
            found = manager.read_registers(decode_match(split_key(entry.key)[2]))
            # The port may have left meanwhile, or another program may have put a flow here.
            if found.get(PORT) in manager.ports and counter.reason in found:
                reason = list(counter.reasons)[cast(int, found[counter.reason])]
                counts.append(DropCount(str(found[PORT]), counter.direction, reason, entry.packets))
    return sorted(counts, key=lambda count: (count.port, count.direction, count.reason))
