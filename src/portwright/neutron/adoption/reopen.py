"""The last step of the way back: getting the stock agent to open a released bridge."""

import asyncio
import time

from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.ovsdb.notation import as_map, as_set, mutate, named

from .host import PROVISIONAL_COOKIE, bridge_of, database_of, survey

_NUDGE = "portwright-release"
_NUDGE_EVERY = 1.0


async def reopen(config: Config, timeout: float) -> None:
    """Returns once the stock agent has opened the bridge that `release` closed.

    That agent removes stale flows only in a pass after its first, and makes a pass only when
    something has changed. On a quiet host nothing does, so this changes an interface's notes.
    """
    if not (await survey(config)).interfaces:
        return  # It removes no stale flow until it has a port, and none is waiting.
    deadline = time.monotonic() + timeout
    while True:
        async with bridge_of(config, config.bridge) as connection:
            if all(flow.cookie != PROVISIONAL_COOKIE for flow in await connection.dump_flows(0)):
                return
        if time.monotonic() > deadline:
            raise AgentError(
                f"{config.bridge} is still closed after {timeout:g} s; "
                "see whether neutron-openvswitch-agent runs, and what its log says"
            )
        async with database_of(config) as database:
            for verb, keys in (("insert", as_map({_NUDGE: "1"})), ("delete", as_set([_NUDGE]))):
                change = ["external_ids", verb, keys]
                await database.transact(mutate("Interface", named(config.bridge), change))
                await asyncio.sleep(_NUDGE_EVERY / 2)
