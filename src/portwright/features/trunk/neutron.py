"""Trunks under Neutron: claiming their ports, and giving each trunk a task."""

import asyncio
from collections.abc import Iterator

from portwright.model import StateObject, key_of, parse_leniently
from portwright.neutron.adapter import (
    Adapter,
    Context,
    HostBinding,
    LocalPort,
    Lookup,
    PortChanged,
    Push,
    Resource,
    Resync,
    active_binding,
    segment_on,
)

from .model import BRIDGE_PREFIX, SUBPORT_OWNER, Subport, Trunk
from .reporter import TrunkReporter


class TrunkAdapter(Adapter):
    """Claims the parents and subports of trunks. Its task stores the subports."""

    object_types = {"Trunk": "1.1", "SubPort": "1.0"}
    options = (("ovs", "trunk_enabled"),)
    kinds = (Trunk,)
    bridge_prefixes = (BRIDGE_PREFIX,)
    _has_run = False

    def enabled(self) -> bool:
        return bool(self.stock["ovs", "trunk_enabled"])

    def bind(self, port: Resource, usual: HostBinding | None, plugged: bool) -> HostBinding | None:
        if port.fields.get("device_owner") != SUBPORT_OWNER:
            return usual if usual and _is_parent(usual) else None
        if usual is not None or not plugged:
            return usual
        # A subport has one binding, so during a migration one of the two hosts is not named. It
        # is open wherever its parent is.
        active = active_binding(port)
        if not (segment := segment_on(port, active.get("host", ""))):
            return None
        return HostBinding(dict(active), segment, active["host"], arriving=True)

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterator[StateObject]:
        if trunk := _trunk_of(port, neutron):
            yield parse_leniently(Trunk.section, trunk.pick("id", "port_id"))

    def reported_after(self, port: LocalPort, neutron: Lookup) -> list[str]:
        """Nova resumes the guest when its parent is up, and the guest may use a subport at once."""
        trunk = _trunk_of(port, neutron)
        return [sub["port_id"] for sub in trunk.fields.get("sub_ports") or ()] if trunk else []

    async def run(self, context: Context) -> None:
        # Pushes do not change a fetched trunk, so its list lacks what an earlier run has followed.
        stale = set(context.state.of_kind(Trunk.section) if self._has_run else ())
        self._has_run = True
        async with asyncio.TaskGroup() as tasks:
            trunks = _LocalTrunks(context, self.host, tasks, stale)
            while True:
                match await context.next_event():
                    case Resync():
                        await trunks.resync()
                    case PortChanged(id_):
                        await trunks.port_changed(id_)
                    case Push(pushed) if pushed.type == "SubPort":
                        trunks.subport_pushed(pushed)


class _LocalTrunks:
    """The trunks whose parents are on this host. Each has a task, so none delays another."""

    def __init__(
        self, context: Context, host: str, tasks: asyncio.TaskGroup, stale: set[str]
    ) -> None:
        self._stale = stale
        self._context = context
        self._host = host
        self._group = tasks
        self._by_id: dict[str, TrunkReporter] = {}
        self._by_parent: dict[str, tuple[TrunkReporter, asyncio.Task[None]]] = {}

    async def resync(self) -> None:
        """An adoption waits for this, as it removes the pairs of subports that are not stored."""
        for reporter in self._by_id.values():
            reporter.forget()
            # A task that has fallen behind has lost pushes, and nothing else fetches for it.
            self._context.refetch("Trunk", reporter.id)
        for id_ in [*self._context.ports, *self._by_parent]:
            await self.port_changed(id_)
        state = self._context.state
        trunks, subports = state.of_kind(Trunk.section), state.of_kind(Subport.section)
        orphans = [key_of(sub) for sub in subports.values() if sub.trunk_id not in trunks]
        await self._context.submit(remove=orphans)

    def subport_pushed(self, pushed: Resource) -> None:
        if reporter := self._by_id.get(str(pushed.fields.get("trunk_id"))):
            reporter.subport_pushed(str(pushed.fields.get("port_id")))

    async def port_changed(self, id_: str) -> None:
        context = self._context
        subport = context.state.of_kind(Subport.section).get(id_)
        if subport and (reporter := self._by_id.get(subport.trunk_id)):
            reporter.port_changed(id_)
        port = context.ports.get(id_)
        trunk = _trunk_of(port, context.neutron) if port else None
        if id_ in self._by_parent and (not trunk or trunk.id != self._by_parent[id_][0].id):
            await self._end(*self._by_parent.pop(id_))
        if trunk is None:
            return
        if (reporter := self._by_id.get(trunk.id)) is None:
            reporter = self._by_id[trunk.id] = TrunkReporter(context, self._host, trunk)
            await reporter.members.start(trunk, is_fresh=trunk.id not in self._stale)
            self._stale.discard(trunk.id)
            self._by_parent[id_] = reporter, self._group.create_task(reporter.run())
        reporter.members.compare(trunk)
        reporter.port_changed(id_)

    async def _end(self, reporter: TrunkReporter, task: asyncio.Task[None]) -> None:
        task.cancel()
        del self._by_id[reporter.id]
        await reporter.members.end()


def _is_parent(binding: HostBinding) -> bool:
    bridge = (binding.fields.get("vif_details") or {}).get("bridge_name")
    return str(bridge).startswith(BRIDGE_PREFIX)


def _trunk_of(port: LocalPort, neutron: Lookup) -> Resource | None:
    found = neutron.find("Trunk", "port_id", port.port.id) if _is_parent(port.binding) else ()
    return next(iter(found), None)
