"""Compares the switch with a fresh compile of the state.

The compile shares nothing with the agent's own but the state's objects and the allocated numbers,
so it also finds a fault in the agent's incremental work, which drift repair cannot.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.tunnels import TunnelEntry
from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError
from portwright.agent.features.watchdog import WATCHDOG
from portwright.agent.switch.compare import compare_flows
from portwright.agent.switch.connection import NO_ANSWER
from portwright.agent.switch.drift import describe_flow
from portwright.agent.watch.functions import Watchpoint
from portwright.model import StateObject
from portwright.openflow import Connection, FlowEntry
from portwright.ovsdb import Interface
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.manager.quarantine import Failure

_ATTEMPTS = 20
_LISTED = 50
_PORTS_AT_ONCE = 10


@dataclass(frozen=True, slots=True)
class _Snapshot:
    """The agent's inputs and the switch's contents, taken at one quiet moment."""

    objects: tuple[StateObject, ...]
    interfaces: dict[str, Interface]
    tunnels: list[TunnelEntry]
    allotments: dict[tuple[str, str], int]
    failures: list[Failure]
    watchpoints: frozenset[Watchpoint]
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
        "pending": engine.dataplane.pending,
        "quarantined": [*map(str, engine.manager.quarantine), *engine.dataplane.features.failures],
    }


async def _quiet_snapshot(engine: Engine) -> _Snapshot | None:
    for _ in range(_ATTEMPTS):
        if not engine.switch_answers:
            raise AgentError(NO_ANSWER)
        await engine.settled(())
        async with engine.writing:
            if engine.dataplane.has_queued:
                return None
            if engine.reconciler.is_idle and engine.connection is not None:
                return await _snapshot(engine, engine.connection)
    return None


async def _snapshot(engine: Engine, connection: Connection) -> _Snapshot:
    # The state is taken before the first `await`: it may move on, though the switch cannot.
    return _Snapshot(
        tuple(engine.state),
        dict(engine.switch.devices.interfaces),
        list(engine.tunnel_entries),
        dict(engine.store_writer.allotments),
        engine.manager.notification_failures(),
        engine.dataplane.watchpoints,
        await connection.dump_flows(),
        await connection.dump_groups(),
        await connection.dump_meters(),
    )


async def _compile(engine: Engine, snapshot: _Snapshot) -> Manager:
    """In small steps, so that ports are bound meanwhile."""
    policy_index, interfaces = (
        engine.config.policy_index(snapshot.objects),
        list(snapshot.interfaces.items()),
    )
    with WATCHDOG.watching():
        dataplane = Dataplane(
            engine.config, engine.loaded, policy_index, snapshot.tunnels, snapshot.allotments
        )
    dataplane.watchpoints = snapshot.watchpoints
    await _settle(dataplane)
    for start in range(0, len(interfaces), _PORTS_AT_ONCE):
        dataplane.set_interfaces(dict(interfaces[start : start + _PORTS_AT_ONCE]))
        await _settle(dataplane)
    manager = dataplane.manager
    manager.quarantine_all(snapshot.failures)
    manager.restored()
    manager.confirm()
    return manager


async def _settle(dataplane: Dataplane) -> None:
    while dataplane.has_urgent or dataplane.has_queued:
        with WATCHDOG.watching():
            dataplane.step()
        await asyncio.sleep(0)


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
