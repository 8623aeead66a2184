"""Lets `ovs-ctl restart`, which package upgrades run, put the bridges' flows back.

That script saves flows and groups as text, sets `flow-restore-wait`, starts the new switch, loads
each bridge's flows in one bundle, and lifts the wait. Two things defeat it:

- It saves no meters, and one flow that names a missing meter fails its bridge's whole bundle.
- The switch ignores controllers during the wait. Afterwards it takes one for newly added, and
  deletes all the flows of that bridge.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from portwright import openflow
from portwright.openflow import Connection, ProtocolError, Rejected
from portwright.ovsdb import Database
from portwright.ovsdb.changes import ROOT
from portwright.ovsdb.notation import mutate, named, select

log = logging.getLogger(__name__)

# A script that was interrupted never lifts the wait.
_TIMEOUT = 60.0
_POLL = 0.02
# The script needs three commands after the switch has started, and the meters must be in by then.
_METER_POLL = 0.005
# neutron-openvswitch-agent is the controller of its bridges, and listens on the loopback address.
_STOCK_TARGETS = ("tcp:127.", "tcp:[::1]")


@asynccontextmanager
async def restoring_meters(socket: Path, meters: Mapping[int, bytes]) -> AsyncIterator[None]:
    """Gives a bridge these meters as soon as it answers, while the block connects to it.

    They cannot wait for the agent's own connection, which first needs the database.
    """
    task = asyncio.create_task(_add_meters(socket, meters))
    try:
        yield
        await asyncio.wait([task], timeout=1)
    finally:
        task.cancel()


async def _add_meters(socket: Path, meters: Mapping[int, bytes]) -> None:
    messages = [openflow.add_meter(id_, body) for id_, body in meters.items()]
    while messages:
        with suppress(OSError, ProtocolError), closing(await _answering(socket)) as connection:
            # A switch that has not restarted still has them.
            with suppress(Rejected):
                await connection.send(messages)
            return


async def _answering(socket: Path) -> Connection:
    while True:
        with suppress(OSError, ProtocolError):
            return await Connection.open(socket)
        await asyncio.sleep(_METER_POLL)


async def wait_for_restore(database: Database, bridges: Iterable[str]) -> None:
    """Returns once nobody is restoring flows."""
    if not await _is_restoring(database):
        return
    log.info("Open vSwitch is restoring its flows; waiting for flow-restore-wait to be lifted")
    # This is the only time at which a controller can go without the flows going too.
    await remove_stock_controllers(database, bridges)
    deadline = time.monotonic() + _TIMEOUT
    while await _is_restoring(database):
        if time.monotonic() > deadline:
            log.error(
                "flow-restore-wait has been set for %d s, and a switch that started under it "
                "handles no new traffic. If no restart is under way, run "
                "`ovs-vsctl remove Open_vSwitch . other_config flow-restore-wait`",
                _TIMEOUT,
            )
            break
        await asyncio.sleep(_POLL)
    await database.settle()


async def _is_restoring(database: Database) -> bool:
    (result,) = await database.transact(select(ROOT, [], "other_config"))
    return any(["flow-restore-wait", "true"] in row["other_config"][1] for row in result["rows"])


async def remove_stock_controllers(database: Database, bridges: Iterable[str]) -> bool:
    """Says whether there was one. Outside a restore, its bridge then loses all its flows."""
    (controllers,) = await database.transact(select("Controller", [], "_uuid", "target"))
    removals = [
        mutate(
            "Bridge",
            [*named(bridge), ["controller", "includes", row["_uuid"]]],
            ["controller", "delete", row["_uuid"]],
        )
        for bridge in bridges
        for row in controllers["rows"]
        if row["target"].startswith(_STOCK_TARGETS)
    ]
    if not removals or not any(result["count"] for result in await database.transact(*removals)):
        return False
    await database.settle()
    return True
