"""Writes the manager's updates to the switch."""

import asyncio
from collections.abc import Awaitable, Sequence

from portwright import openflow
from portwright.openflow import Connection, Rejected
from portwright.pipeline.manager.layout import Layout
from portwright.pipeline.manager.manager import Refusal, Update


class Refused(Exception):
    """Open vSwitch has refused a part of an update. `refusal` says which."""

    def __init__(self, refusal: Refusal, cause: Exception) -> None:
        super().__init__(str(cause))
        self.refusal = refusal


async def write(
    connection: Connection, update: Update, layout: Layout, emptied: Sequence[int] = ()
) -> None:
    """Flows and groups go in one bundle, which starts by emptying the tables `emptied`. Meters
    cannot, so they come before it and go after."""
    meters = {id_: body for id_, body in update.meters.items() if body is not None}
    # A round trip costs a turn of the switch's main loop, so the meters share the bundle's first.
    putting = asyncio.create_task(_put_meters(connection, meters))
    try:
        await _commit(connection, update, layout, emptied, putting)
        await putting
    except Refused as refused:
        await putting
        # Only another's flow can be beyond deleting. Drift repair empties its table.
        kept = {key for key in refused.refusal.flows if update.flows[key] is None}
        if not kept:
            raise
        flows = {key: value for key, value in update.flows.items() if key not in kept}
        await _commit(connection, Update(flows, update.groups), layout, emptied, putting)
    finally:
        putting.cancel()
    leftovers = [openflow.delete_meter(id_) for id_ in update.meters if id_ not in meters]
    leftovers += map(openflow.flush_zone, update.zones)
    if leftovers:
        await connection.send(leftovers)


async def _commit(
    connection: Connection,
    update: Update,
    layout: Layout,
    emptied: Sequence[int],
    after: Awaitable[None],
) -> None:
    groups = [id_ for id_, body in update.groups.items() if body is not None]
    # Deletions lead: a flow that the switch spells differently may be the same as a new one.
    keys = [key for key, instructions in update.flows.items() if instructions is None]
    messages = [openflow.delete_flows(table) for table in emptied]
    messages += (openflow.put_group(id_, update.groups[id_] or b"") for id_ in groups)
    first_flow = len(messages)
    messages += map(openflow.delete_flow, keys)
    cookies, timeout, add_flow = layout.cookies, layout.hard_timeout, openflow.add_flow
    try:
        for key, instructions in update.flows.items():
            if instructions is not None:
                keys.append(key)
                messages.append(add_flow(key, cookies[key[0]], instructions, timeout(key)))
    except ValueError as error:
        raise Refused(Refusal(flows={keys[-1]: str(error)}), error) from None
    messages += (openflow.delete_group(id_) for id_, body in update.groups.items() if body is None)
    try:
        await connection.commit(messages, after)
    except Rejected as rejected:
        refusal = Refusal()
        for index, cause in rejected.errors:
            if len(emptied) <= index < first_flow:
                refusal.groups[groups[index - len(emptied)]] = cause
            elif 0 <= index - first_flow < len(keys):
                refusal.flows[keys[index - first_flow]] = cause
        raise Refused(refusal, rejected) from None


async def _put_meters(connection: Connection, meters: dict[int, bytes]) -> None:
    for build in (openflow.add_meter, openflow.modify_meter) if meters else ():
        ids = list(meters)
        try:
            await connection.send([build(id_, meters[id_]) for id_ in ids])
        except Rejected as rejected:
            errors = {ids[index]: error for index, error in rejected.errors}
            if refused := {id_: e for id_, e in errors.items() if "METER_EXISTS" not in e}:
                raise Refused(Refusal(meters=refused), rejected) from None
            meters = {id_: meters[id_] for id_ in errors}
        else:
            return
