"""Sends what the dataplane has compiled, and records what the switch has confirmed."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.dataplane.planner import Phase
from portwright.agent.state.store_writer import StoreWriter
from portwright.openflow import Connection, FlowEntry
from portwright.pipeline.manager.manager import Update
from portwright.pipeline.manager.quarantine import Failure

from .compare import compare_flows, compare_resources, flows_to_rebind
from .conntrack_limits import ZoneLimits
from .drift import Drift
from .pace import Pace
from .port_status import PortStatuses
from .waiters import release
from .writer import Refused, write

log = logging.getLogger(__name__)


class _InFlight(NamedTuple):
    """A bundle that is under way, and whom to tell once it is in."""

    writing: asyncio.Task[None]
    ports: set[str]
    phases: dict[str, Phase]
    waiters: list[asyncio.Future[None]]


class BundleWriter:
    """The one writer of the dataplane's updates. At most one bundle is under way at a time.

    Allocated ids are saved before a bundle is sent, since a restart must find every number that
    the switch has. A port's phase is recorded only after the switch has confirmed the bundle.
    """

    def __init__(
        self,
        dataplane: Dataplane,
        store: StoreWriter,
        records: PortStatuses,
        zones: ZoneLimits,
        drift: Drift,
    ) -> None:
        self._dataplane = dataplane
        self._store = store
        self._records = records
        self._zones = zones
        self._drift = drift
        self._in_flight: _InFlight | None = None
        self._reported: set[Failure] = set()

    @property
    def in_flight(self) -> bool:
        return self._in_flight is not None

    async def commit(
        self, connection: Connection, present: Sequence[FlowEntry] | None = None
    ) -> int:
        """Writes what is pending, less what OVS refuses, and returns the size of the bundle.

        Given the flows that are `present` in the switch, it writes the difference to those.
        """
        manager = self._dataplane.manager
        changed, phases = self._take_changed()
        retrying = False
        while True:
            update = manager.pending()
            if retrying or present is not None:
                resources = await compare_resources(connection, manager)
                update.groups, update.meters = resources.groups, resources.meters
            if present is not None:
                found = compare_flows(manager.compiler.flows.copy(), present, manager.layout)
                self._drift.check_deleted(found.foreign)
                update.flows = found.update.flows | flows_to_rebind(update, manager)
            try:
                await write(connection, self._prepared(update), manager.layout)
                break
            except Refused as refused:
                # The first time, the cause may be a group or meter that someone has deleted.
                if retrying and not manager.reject(refused.refusal):
                    raise
                retrying = True
        self._record(changed | manager.confirm(), phases)
        return len(update)

    def start(
        self, connection: Connection, pace: Pace, waiters: list[asyncio.Future[None]]
    ) -> None:
        """Starts on what is pending, so that the next chunk is compiled while OVS takes it."""
        manager = self._dataplane.manager
        changed, phases = self._take_changed()
        update, start = self._prepared(manager.pending()), time.monotonic()
        writing = asyncio.create_task(write(connection, update, manager.layout))
        writing.add_done_callback(lambda _: pace.took(len(update), time.monotonic() - start))
        self._in_flight = _InFlight(writing, changed | manager.confirm(), phases, waiters)

    async def finish(self, connection: Connection) -> None:
        """Waits for the bundle that is in flight, if there is one."""
        bundle, self._in_flight = self._in_flight, None
        if bundle is None:
            return
        try:
            await bundle.writing
        except Refused:
            # The manager has taken it for done, so only a comparison can tell what is missing.
            await self.commit(connection, await connection.dump_flows())
        self._record(bundle.ports, bundle.phases)
        release(bundle.waiters)

    async def abandon(self) -> None:
        """The connection is lost. The next take-over records these ports."""
        bundle, self._in_flight = self._in_flight, None
        if bundle is not None:
            await asyncio.gather(bundle.writing, return_exceptions=True)

    def _prepared(self, update: Update) -> Update:
        self._store.note(self._dataplane.manager.take_journal(), {})
        self._zones.remove(update.zones)
        return update

    def _take_changed(self) -> tuple[set[str], dict[str, Phase]]:
        planner = self._dataplane.planner
        changed = planner.take_changed()
        return changed, {id_: planner.ports[id_].phase for id_ in changed if id_ in planner.ports}

    def _record(self, ports: set[str], phases: dict[str, Phase]) -> None:
        """`phases` are those that the bundle brought about; the state may have moved on since."""
        manager, established = self._dataplane.manager, {}
        for id_ in ports:
            local = self._dataplane.planner.ports.get(id_)
            if (zone := manager.port_number(id_)) is not None:
                self._zones.add(zone)
            if local is None:
                self._records.remove(id_)
                established[id_] = False
            elif closed_by := manager.quarantine_effect(id_).closed_by:
                self._records.set(id_, "error", str(closed_by))
            else:
                phase = phases.get(id_, local.phase)
                self._records.set(id_, phase, local.error if phase == "error" else None)
                if phase == "complete":
                    established[id_] = True
        self._store.note(manager.take_journal(), established)
        if manager.quarantine or self._reported:
            failures = set(manager.quarantine)
            for failure in failures - self._reported:
                log.error("%s", failure, extra={"function": failure.function})
            self._reported = failures
