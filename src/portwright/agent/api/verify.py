"""Compares the switch with a fresh compile of the state.

The compile shares nothing with the agent's own but the state's objects and the allotted numbers,
so it also finds a fault in the agent's incremental work, which drift repair cannot.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.dataplane.devices import Devices
from portwright.agent.dataplane.planner import Planner
from portwright.agent.dataplane.uplinks import Fabric, Overlay
from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError
from portwright.agent.switch.compare import compare_flows
from portwright.agent.switch.connection import NO_ANSWER
from portwright.agent.switch.drift import describe_flow
from portwright.model import StateObject
from portwright.openflow import Connection, FlowEntry
from portwright.ovsdb import Interface
from portwright.pipeline.manager.manager import Manager
from portwright.policy import Directory, ProviderChooser

_ATTEMPTS = 20
_LISTED = 50
_PORTS_AT_ONCE = 10


@dataclass(frozen=True, slots=True)
class _Snapshot:
    objects: tuple[StateObject, ...]
    interfaces: dict[str, Interface]
    overlays: dict[str, Overlay]
    allotments: dict[tuple[str, str], int]
    flows: list[FlowEntry]
    groups: dict[int, bytes]
    meters: dict[int, bytes]


async def verify(engine: Engine) -> dict[str, Any]:
    """`verdict` is `equal`, `different`, or `loading` if the agent still has work before it."""
    report: dict[str, Any] = {"verdict": "loading", "flows": None, "count": 0, "differences": []}
    if (snapshot := await _quiet_snapshot(engine)) is not None:
        found = list(_differences(await _compile(engine, snapshot), snapshot))
        report = {
            "verdict": "different" if found else "equal",
            "flows": len(snapshot.flows),
            "count": len(found),
            "differences": [
                {"kind": kind, "problem": problem, "what": what}
                for kind, problem, what in found[:_LISTED]
            ],
        }
        if found:
            engine.drift.suspect({entry.key[0] for entry in snapshot.flows})
            engine.drift.suspect(engine.manager.layout.tables)
    return report | {
        "pending": sum(map(len, engine.planner.loads.queue)),
        "quarantined": list(map(str, engine.manager.quarantine)),
    }


async def _quiet_snapshot(engine: Engine) -> _Snapshot | None:
    for _ in range(_ATTEMPTS):
        if not engine.switch_answers:
            raise AgentError(NO_ANSWER)
        await engine.settled(())
        async with engine.writing:
            if engine.planner.loads.queue:
                return None
            if engine.reconciler.is_idle and engine.connection is not None:
                return await _snapshot(engine, engine.connection)
    return None


async def _snapshot(engine: Engine, connection: Connection) -> _Snapshot:
    # The state is taken before the first `await`: it may move on, though the switch cannot.
    return _Snapshot(
        tuple(engine.state),
        dict(engine.switch.devices.interfaces),
        engine.fabric.copy_overlays(),
        dict(engine.keeper.allotments),
        await connection.dump_flows(),
        await connection.dump_groups(),
        await connection.dump_meters(),
    )


async def _compile(engine: Engine, snapshot: _Snapshot) -> Manager:
    """In small steps, so that ports are bound meanwhile."""
    config, directory, devices = engine.config, Directory(snapshot.objects), Devices()
    manager = Manager(engine.functions(), snapshot.allotments)
    planner = Planner(directory, ProviderChooser(), config.is_local)
    fabric = Fabric(config, directory.state, snapshot.overlays)
    fabric.set_interfaces(snapshot.interfaces)
    batch = planner.urgent()
    fabric.fill(batch)
    manager.update(batch)
    while planner.loads.queue:
        manager.update(planner.chunk(CHUNK)[0])
        await asyncio.sleep(0)
    for count, (id_, device) in enumerate(devices.update(snapshot.interfaces).items(), 1):
        planner.set_device(id_, device.ofport if device else None)
        if count % _PORTS_AT_ONCE == 0:
            manager.update(planner.urgent())
            await asyncio.sleep(0)
    manager.update(planner.urgent())
    manager.restored()
    manager.confirm()
    return manager


def _differences(manager: Manager, snapshot: _Snapshot) -> Iterator[tuple[str, str, str]]:
    layout = manager.layout
    cookies = {entry.key: entry.cookie for entry in snapshot.flows}
    flows = compare_flows(dict(manager.compiler.flows), snapshot.flows, layout).update.flows
    for key, instructions in flows.items():
        problem = "extra" if instructions is None else "changed" if key in cookies else "missing"
        yield "flow", problem, describe_flow(key, cookies.get(key, layout.cookies.get(key[0], 0)))
    for kind, wanted, present in (
        ("group", manager.groups(), snapshot.groups),
        ("meter", manager.meters(), snapshot.meters),
    ):
        for id_ in sorted(wanted.keys() | present.keys()):
            if wanted.get(id_) != present.get(id_):
                known = "changed" if id_ in present else "missing"
                yield kind, known if id_ in wanted else "extra", str(id_)
    for (pool, name), number in manager.take_journal().items():
        if number != snapshot.allotments.get((pool, name)):
            yield "number", "extra" if number is None else "missing", f"{pool} {name}"
