"""Keeps the hosts of a cloud from resyncing all at once, as they would after a broker's restart.

No host knows how many others there are, or how much the servers can take. So each waits a random
time, and then asks a question that costs the server next to nothing. A slow answer means that other
hosts' resyncs are queued, and the host tries again later. The servers thus stay busy but prompt.
"""

import asyncio
import logging
import random
from contextlib import suppress
from typing import TYPE_CHECKING

from portwright.agent.retry import retry
from portwright.neutron.errors import Unreachable

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_PROMPT = 1.0
_PAUSES = (2.0, 30.0)
# A server may always be slow, and a missed revocation must not wait for ever.
_LONGEST_WAIT = (300.0, 600.0)


async def await_turn(server: "Server", spread: float, *, unless: asyncio.Event) -> None:
    """Waits up to `spread` seconds, and then for a prompt server. `unless` ends the wait."""

    async def wait() -> None:
        await asyncio.sleep(random.uniform(0, spread))
        await retry(lambda: _probe(server), (Unreachable,), pauses=_PAUSES, on_failure=log.info)

    if unless.is_set():
        return
    async with asyncio.TaskGroup() as tasks:
        waits = tasks.create_task(wait()), tasks.create_task(unless.wait())
        longest = random.uniform(*_LONGEST_WAIT)
        await asyncio.wait(waits, timeout=longest, return_when=asyncio.FIRST_COMPLETED)
        for each in waits:
            each.cancel()


async def _probe(server: "Server") -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_PROMPT):
            if await server.is_well():
                return
    raise Unreachable("the server is busy or away, so this host's resync waits")
