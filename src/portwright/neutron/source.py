"""Neutron as the engine's source of state.

Nothing reaches the engine until the mirror has once been in step, so a start without the server, or
with half an answer, removes nothing. From then on every change follows at once.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError
from portwright.model import StateObject

from .config.stock import Settings
from .l2pop.tunnels import Tunnels
from .report.agent_state import Heartbeat
from .report.port_status import Reporter
from .rpc.objects import RULE, RULES, Fields, Resource
from .rpc.retry import persist
from .rpc.versions import installed_versions
from .sync.desired_state import Projection
from .sync.fetcher import Fetcher

if TYPE_CHECKING:
    from .rpc.client import Server

log = logging.getLogger(__name__)

# Each queue reconnects by itself, and one pass should serve for all.
_BEFORE_RESYNC = 1.0
_RETRY_REFUSED = 30.0


class Source:
    """`known` is set once the engine has the whole state. `listeners` are told of each change."""

    def __init__(
        self, engine: Engine, server: "Server", settings: Settings, report: Fields
    ) -> None:
        self.known = asyncio.Event()
        self.listeners: list[Callable[[], None]] = []
        self._engine = engine
        self._server = server
        self._settings = settings
        self._wake, self._gap = asyncio.Event(), asyncio.Event()
        self._catching_up = True
        self._projection = projection = Projection(engine.config, settings)
        self._mirror = projection.mirror
        self._fetcher = Fetcher(server, self._mirror, engine.config, self._wake.set)
        self._tunnels = Tunnels(engine, server)
        self._heartbeat = Heartbeat(engine, server, report, self.resync)
        self._reporter = Reporter(
            engine, server, self._tunnels, projection.shown, settings.report_batch
        )

    def resync(self) -> None:
        """Fetches everything again. Meanwhile the old answers stand."""
        self._gap.set()

    async def impose(self, objects: tuple[StateObject, ...]) -> None:
        """Replaces the operator's own groups. New ones do not wait for the server."""
        self._projection.imposed = objects
        if not self.known.is_set():
            await self._engine.put(objects, check=False)
        self._wake.set()

    def devices_changed(self, devices: Mapping[str, bool]) -> None:
        for port_id, present in devices.items():
            self._projection.set_device(port_id, present=present)
        self._wake.set()

    async def ready_for_adoption(self) -> None:
        await self.known.wait()
        await self._reporter.ask_for_tables(self._projection.devices)

    async def run(self) -> None:
        self._server.versions = await installed_versions(self._engine.config.state_dir)
        # Listen, then register, then ask: whatever changes after an answer is then heard.
        await self._server.listen(self._pushed, self._tunnels.notice, self.resync)
        await self._heartbeat.register()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._heartbeat.run(self._settings.report_interval))
            await self._tunnels.synchronise()
            for job in (self._tunnels.run, self._reporter.run, self._mend_gaps):
                tasks.create_task(job())
            while True:
                self._wake.clear()
                await self._step(tasks)
                await self._wake.wait()

    async def _step(self, tasks: asyncio.TaskGroup) -> None:
        self._projection.refresh()
        self._fetcher.start_due(tasks)
        in_step = self._mirror.in_step
        if not in_step and not self.known.is_set():
            return
        shown = dict(self._projection.shown)
        await persist(self._submit, (AgentError,))
        if any(self._projection.shown.get(id_) is not old for id_, old in shown.items()):
            self._wake.set()  # What only their old forms needed can go now.
        self._tunnels.follow()
        self._reporter.follow()
        for listener in self.listeners:
            listener()
        if in_step and self._catching_up:
            self._catching_up = False
            log.info("in step with Neutron: %d ports here", len(self._projection.shown))
        self.known.set()

    async def _submit(self) -> None:
        try:
            await self._engine.submit(self._projection.change, check=False)
        except AgentError:
            self._projection.start_over()
            raise

    def _pushed(self, resources: list[Resource], deleted: bool) -> None:
        mirror = self._mirror
        for resource in resources:
            mirror.push(resource, deleted=deleted)
            if deleted and resource.type == RULE and mirror.refused:
                # It may be the rule that the server could not read.
                mirror.doubt(query for query in mirror.refused if query.subject == RULES)
                self._wake.set()
        if mirror.changed or any(resource.id in self._projection.kept for resource in resources):
            self._wake.set()

    async def _mend_gaps(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gap.wait(), _RETRY_REFUSED)
            if self._gap.is_set():
                await asyncio.sleep(_BEFORE_RESYNC)
                self._gap.clear()
                log.info("fetching everything from Neutron again")
                self._catching_up = True
                self._mirror.doubt(self._mirror.wanted)
                self._wake.set()
                await self._tunnels.synchronise()
                self._reporter.repeat()
                continue
            if self._mirror.failed:
                self._mirror.doubt(self._mirror.failed)
                self._wake.set()
            if self._tunnels.refused:
                await self._tunnels.announce()
