"""Compares the switch with a fresh compile of the state.

The compile shares nothing with the agent's own but the state's objects and the allocated numbers,
so it also finds a fault in the agent's incremental work, which drift repair cannot.
"""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.tunnels import TunnelEntry
from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError
from portwright.agent.features.watchdog import WATCHDOG
from portwright.agent.switch.compare import Comparison
from portwright.agent.switch.connection import NO_ANSWER
from portwright.agent.switch.drift import describe_flow
from portwright.agent.turns import FLOWS_AT_ONCE, in_turns
from portwright.agent.watch.functions import Watchpoint
from portwright.model import StateObject
from portwright.openflow import Connection, FlowEntry
from portwright.ovsdb import Interface
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.manager.quarantine import Failure

from .flow_counters import fetch_tables

_ATTEMPTS = 20
_LISTED = 50


@dataclass(frozen=True, slots=True)
class _Snapshot:
    """The agent's inputs and the switch's contents, taken at one quiet moment.

    The flows are too many for a moment, and are read after it. Those that the agent has `written`
    by then are not compared.
    """

    objects: tuple[StateObject, ...]
    interfaces: dict[str, Interface]
    tunnels: list[TunnelEntry]
    allocations: dict[tuple[str, str], int]
    failures: list[Failure]
    watchpoints: frozenset[Watchpoint]
    groups: dict[int, bytes]
    meters: dict[int, bytes]
    written: Collection[bytes]
    parts: list[list[FlowEntry]] = field(default_factory=list)


async def verify(engine: Engine) -> dict[str, Any]:
    """`verdict` is `equal`, `different`, or `loading` if the agent still has work before it."""
    report: dict[str, Any] = {"verdict": "loading", "flows": None, "count": 0, "differences": []}
    if (snapshot := await _quiet_snapshot(engine)) is not None:
        manager = await _compile(engine, snapshot)
        found = [*await _flow_differences(manager, snapshot), *_differences(manager, snapshot)]
        report = {
            "verdict": "different" if found else "equal",
            "flows": sum(map(len, snapshot.parts)),
            "count": len(found),
            "differences": [
                {"kind": kind, "problem": problem, "what": what}
                for kind, problem, what in found[:_LISTED]
            ],
        }
        if found:
            engine.drift.suspect(part[0].key[0] for part in snapshot.parts if part)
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
        with ExitStack() as stack:
            async with engine.writing:
                if engine.dataplane.has_queued:
                    return None
                if not engine.reconciler.is_idle or (connection := engine.connection) is None:
                    continue
                flows = engine.manager.compiler.flows
                written = stack.enter_context(flows.recording())
                snapshot = await _snapshot(engine, connection, written)
            snapshot.parts.extend(await fetch_tables(connection, flows))
            async with engine.writing:  # A bundle that the parts have seen is recorded by now.
                return snapshot
    return None


async def _snapshot(
    engine: Engine, connection: Connection, written: Collection[bytes]
) -> _Snapshot:
    # The state is taken before the first `await`: it may move on, though the switch cannot.
    return _Snapshot(
        tuple(engine.state),
        dict(engine.switch.devices.interfaces),
        list(engine.tunnel_entries),
        dict(engine.store_writer.allocations),
        engine.manager.notification_failures(),
        engine.dataplane.watchpoints,
        await connection.dump_groups(),
        await connection.dump_meters(),
        written,
    )


async def _compile(engine: Engine, snapshot: _Snapshot) -> Manager:
    """In small steps, so that ports are bound meanwhile."""
    policy_index = engine.config.policy_index(snapshot.objects)
    async for group in in_turns(policy_index.state.security_groups.values()):
        policy_index.analysis(group)
    with WATCHDOG.watching():
        dataplane = Dataplane(
            engine.config, engine.loaded, policy_index, snapshot.tunnels, snapshot.allocations
        )
    dataplane.watchpoints = snapshot.watchpoints
    await _settle(dataplane)
    for name, interface in snapshot.interfaces.items():
        dataplane.set_interfaces({name: interface})
        await _settle(dataplane)
    manager = dataplane.manager
    manager.quarantine_all(snapshot.failures)
    manager.restored()
    manager.confirm()
    return manager


async def _settle(dataplane: Dataplane) -> None:
    while dataplane.has_urgent or dataplane.has_queued:
        with WATCHDOG.watching():
            dataplane.step(FLOWS_AT_ONCE)
        await asyncio.sleep(0)


async def _flow_differences(manager: Manager, snapshot: _Snapshot) -> list[tuple[str, str, str]]:
    layout = manager.layout
    comparison = Comparison(manager.compiler.flows.copy(), snapshot.written, layout)
    async for part in in_turns(snapshot.parts):
        comparison.add(part)
    cookies = {entry.key: entry.cookie for entry in comparison.amiss}
    found = []
    async for key, instructions in in_turns(comparison.result().update.flows.items()):
        problem = "extra" if instructions is None else "changed" if key in cookies else "missing"
        cookie = cookies.get(key, layout.cookies.get(key[0], 0))
        found.append(("flow", problem, describe_flow(key, cookie)))
    return found


def _differences(manager: Manager, snapshot: _Snapshot) -> Iterator[tuple[str, str, str]]:
    for kind, wanted, present in (
        ("group", manager.groups(), snapshot.groups),
        ("meter", manager.meters(), snapshot.meters),
    ):
        for id_ in sorted(wanted.keys() | present.keys()):
            if wanted.get(id_) != present.get(id_):
                known = "changed" if id_ in present else "missing"
                yield kind, known if id_ in wanted else "extra", str(id_)
    for (pool, name), number in manager.take_journal().items():
        if number != snapshot.allocations.get((pool, name)):
            yield "number", "extra" if number is None else "missing", f"{pool} {name}"
