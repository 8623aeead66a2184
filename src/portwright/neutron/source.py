"""Neutron as the engine's source of state.

Nothing reaches the engine until the cache has once been in sync, so a start without the server, or
with half an answer, removes nothing. From then on every change follows at once.
"""

import asyncio
import logging
import random
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from portwright.agent.errors import AgentError
from portwright.agent.health import SourceLink
from portwright.agent.retry import retry
from portwright.agent.sources import StateSink
from portwright.model import Change, StateObject, key_of

from .adapter import Adapter, PortChanged, Push
from .adapter.registry import Adapters
from .adapter.task import AdapterTask
from .config.stock import Settings
from .errors import Refused, Unreachable
from .l2pop.tunnels import Tunnels
from .lookup import NeutronLookup
from .report.agent_state import AGENT_TYPE, Heartbeat
from .report.port_status import Reporter
from .rpc.objects import OF_GROUP, PORT, RULE, Fields, Resource
from .rpc.subscriptions import Subscriptions
from .sync.desired_state import DesiredState
from .sync.fetcher import Fetcher
from .sync.pacing import await_turn

if TYPE_CHECKING:
    from .rpc.client import Server

log = logging.getLogger(__name__)

_TUNNEL_TOPICS = {
    "q-agent-notifier-tunnel-update": ("tunnel_update",),
    "q-agent-notifier-tunnel-delete": ("tunnel_delete",),
    "q-agent-notifier-l2population-update": (
        "add_fdb_entries",
        "remove_fdb_entries",
        "update_fdb_entries",
    ),
}
# Each queue reconnects by itself, and one resync should serve for all.
_BEFORE_RESYNC = 1.0
_RETRY_REFUSED = 30.0
# A push can be lost without any sign, so everything is fetched again about this often.
_RESYNC_EVERY = 3600.0
_ADOPTION_WAITS_FOR_FEATURES = 30.0


class Source:
    """Joins the parts that follow Neutron, and runs their tasks.

    `known` is set once the engine has the whole state. `listeners` are told the ids of the local
    ports that have changed, or None at first, when any may have.
    """

    def __init__(
        self,
        engine: StateSink,
        server: "Server",
        settings: Settings,
        adapters: Adapters,
        report: Fields,
    ) -> None:
        self.known = asyncio.Event()
        self.listeners: list[Callable[[Collection[str] | None], None]] = []
        self._engine = engine
        self._server = server
        self._settings = settings
        self._wake, self._gap, self._in_sync = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._full_fetch_asked = asyncio.Event()
        self._health = SourceLink("Neutron", lambda: self._reporter.unsent)
        engine.attach(self._health, NeutronLookup(server, self._health))
        self._desired = desired = DesiredState(engine.config, settings, adapters)
        self._cache = desired.cache
        self._fetcher = Fetcher(server, self._cache, desired.ports, engine.config, self._wake.set)
        self._tunnels = Tunnels(engine, server)
        self._heartbeat = Heartbeat(engine, server, report, self._health, self._after_gap)
        self._subscriptions = Subscriptions(
            server, self._on_push, self._heartbeat.register, self._after_gap, self._fetch_types
        )
        self._reporter = Reporter(engine, server, self._tunnels, desired, settings.report_batch)
        self._tasks = [
            AdapterTask(name, adapter, engine, server, desired, self._wake.set)
            for name, adapter in adapters.enabled.items()
            if type(adapter).run is not Adapter.run
        ]
        engine.records.listeners.append(lambda id_, _: self._tell_tasks(PortChanged(id_)))

    def resync(self) -> None:
        """Fetches everything again. Meanwhile the old answers stand."""
        self._full_fetch_asked.set()
        self._gap.set()

    async def impose(self, objects: tuple[StateObject, ...]) -> None:
        """Replaces the operator's own groups. New ones do not wait for the server."""
        self._desired.impose(objects)
        if not self.known.is_set():
            await self._engine.put(objects, check=False)
        self._wake.set()

    def devices_changed(self, devices: Mapping[str, bool]) -> None:
        for port_id, present in devices.items():
            self._desired.set_device(port_id, present=present)
        self._wake.set()

    async def ready_for_adoption(self) -> None:
        await self.known.wait()
        await self._reporter.ask_for_tables(self._desired.devices)
        with suppress(TimeoutError):
            async with asyncio.timeout(_ADOPTION_WAITS_FOR_FEATURES):
                for task in self._tasks:
                    await task.started.wait()

    async def run(self) -> None:
        # Listen, then register, then ask: whatever changes after an answer is then heard.
        await self._read_registered_versions()
        await self._listen()
        await self._subscriptions.subscribe()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._heartbeat.run(self._settings.report_interval))
            await self._tunnels.synchronise()
            jobs = self._subscriptions.run, self._tunnels.run, self._reporter.run
            for job in (*jobs, self._resync_after_gaps, self._resync_at_intervals):
                tasks.create_task(job())
            for task in self._tasks:
                tasks.create_task(self._supervise(task))
            while True:
                self._wake.clear()
                await self._step(tasks)
                await self._wake.wait()

    async def _read_registered_versions(self) -> None:
        async def pull() -> list[Resource]:
            with self._health.asking():
                return await self._server.pull("Agent", host=[host], agent_type=[AGENT_TYPE])

        host = self._engine.config.host
        with suppress(Refused):
            for agent in await retry(pull, (Unreachable,)):
                if isinstance(versions := agent.fields.get("resource_versions"), dict):
                    self._server.versions.saw_registered(versions)

    async def _listen(self) -> None:
        server, notice = self._server, self._tunnels.notice
        server.on_reconnection(self._after_gap)
        tunnels = (
            server.listen(topic, {method: partial(notice, method) for method in methods})
            for topic, methods in _TUNNEL_TOPICS.items()
        )
        await asyncio.gather(*tunnels, *(task.listen() for task in self._tasks))

    async def _supervise(self, task: AdapterTask) -> None:
        await self.known.wait()
        await task.supervise()

    async def _step(self, tasks: asyncio.TaskGroup) -> None:
        self._desired.update()
        self._fetcher.start_due(tasks, starting=not self.known.is_set())
        if not self._cache.in_sync and not self.known.is_set():
            return
        change = await retry(self._submit, (AgentError,))
        keys = (*change.remove, *map(key_of, change.put))
        if not self.known.is_set() or any(kind == "networks" for kind, _ in keys):
            self._tunnels.follow()
        ports = self._desired.take_changed_ports()
        self._reporter.follow(ports)
        for id_ in ports:
            self._tell_tasks(PortChanged(id_))
        for listener in self.listeners:
            listener(ports if self.known.is_set() else None)
        if not self.known.is_set():
            self._engine.caught_up()
        self.known.set()
        if self._desired.has_work:
            self._wake.set()
        elif self._cache.in_sync and not self._in_sync.is_set():
            log.info("in step with Neutron: %d ports here", len(self._desired.ports))
            self._in_sync.set()
            self._health.set_in_sync(not self._gap.is_set())

    async def _submit(self) -> Change:
        if not (change := self._desired.change(self._engine.state)):
            await asyncio.sleep(0)  # The next step may follow at once.
            return change
        try:
            return await self._engine.submit(lambda _: change, check=False)
        except AgentError:
            self._desired.resend_all()
            raise

    def _on_push(self, resources: list[Resource], deleted: bool) -> None:
        cache = self._cache
        for resource in resources:
            if resource.id:
                self._desired.push(resource, deleted=deleted)
            for task in self._tasks:
                if resource.type in task.adapter.object_types:
                    task.tell(Push(resource, deleted))
            if deleted and resource.type == RULE:
                # It may be the rule that the server could not read.
                cache.invalidate(query for query in cache.failed if query.column == OF_GROUP)
            elif resource.type == PORT and not self._server.versions.is_known(PORT):
                # Only a pull shows the server's own version, and ports usually come by push.
                cache.invalidate_object(PORT, resource.id)
        if self._desired.has_work or not cache.in_sync:
            self._wake.set()

    def _tell_tasks(self, event: PortChanged) -> None:
        for task in self._tasks:
            task.tell(event)

    def _fetch_types(self, types: Collection[str]) -> None:
        self._cache.invalidate_types(types)
        self._wake.set()

    def _after_gap(self) -> None:
        self._health.set_in_sync(False)
        self._gap.set()

    async def _resync_after_gaps(self) -> None:
        while True:
            await _wait(self._gap, _RETRY_REFUSED)
            if not self._gap.is_set():
                self._cache.invalidate(self._cache.failed)
                self._wake.set()
                if self._tunnels.refused:
                    await self._tunnels.announce()
                continue
            await asyncio.sleep(_BEFORE_RESYNC)
            asked = self._full_fetch_asked
            await await_turn(self._server, self._settings.report_interval / 2, unless=asked)
            self._fetch_again(full=asked.is_set())
            self._gap.clear()
            asked.clear()
            await self._tunnels.synchronise()
            for task in self._tasks:
                task.resync()
            # This needs the ports' statuses, but must not wait for a group that never arrives.
            await _wait(self._in_sync, _RETRY_REFUSED)
            self._reporter.repeat()

    async def _resync_at_intervals(self) -> None:
        while True:
            await asyncio.sleep(_RESYNC_EVERY * random.uniform(0.5, 1.5))
            await await_turn(self._server, 0, unless=self._full_fetch_asked)
            self._fetch_again(full=True)

    def _fetch_again(self, *, full: bool) -> None:
        log.info("fetching %s", "everything from Neutron again" if full else "what was missed")
        self._in_sync.clear()
        self._health.set_in_sync(False)
        self._fetcher.resync(full=full)
        self._wake.set()


async def _wait(event: asyncio.Event, timeout: float) -> None:
    """Python 3.11's `wait_for` can swallow a cancellation, and the agent would then never stop."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
