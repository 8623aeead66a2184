"""Keeps the switch equal to the desired state, over one OpenFlow connection after another.

One task writes to the switch, a bundle at a time, and before each it looks at the provider lane
first. So a new port waits for at most two chunks: the one under way, and the one that was compiled
meanwhile.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from portwright.agent.config import Config
from portwright.agent.dataplane.deferred_queue import CHUNK
from portwright.agent.dataplane.planner import Phase, Planner
from portwright.agent.dataplane.uplinks import Fabric
from portwright.agent.state.store_writer import StoreKeeper
from portwright.model import Change
from portwright.openflow import Connection, FlowEntry, PacketIn, ProtocolError, Rejected
from portwright.ovsdb import Interface
from portwright.pipeline import Function
from portwright.pipeline.manager.manager import Manager, Update
from portwright.pipeline.manager.quarantine import Failure
from portwright.policy import Directory

from .compare import compare_flows, compare_resources, is_ours
from .connection import Switch
from .conntrack_limits import ZoneLimits
from .drift import Drift
from .pace import Pace
from .packet_in import PacketHandler
from .port_status import Records
from .uplink_bridges import PhysicalBridge
from .waiters import Waiters, release
from .writer import Refused, write

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAULT = 1.0
# The event loop gets a turn after this many flows are compiled, which takes under a millisecond.
_FLOWS_AT_ONCE = 100


class _Ahead(NamedTuple):
    """A bundle under way, and whom to tell once it is in."""

    writing: asyncio.Task[None]
    ports: set[str]
    phases: dict[str, Phase]
    waiters: list[asyncio.Future[None]]


class Reconciler:
    def __init__(
        self,
        config: Config,
        directory: Directory,
        fabric: Fabric,
        keeper: StoreKeeper,
        functions: Callable[[], list[Function]],
    ) -> None:
        self._config = config
        self._directory = directory
        self._fabric = fabric
        self._keeper = keeper
        self._functions = functions
        self._wake = asyncio.Event()
        self.switch = Switch(config, self._devices_changed)
        mapped = config.uplinks.bridge_mappings.values()
        self.physical = [PhysicalBridge(name, config, self.switch) for name in mapped]
        self.records = Records()
        self.waiters = Waiters()
        self.drift = Drift(self._wake.set)
        self.connection: Connection | None = None
        # Set while the switch holds our flows and is being kept up.
        self.in_control = asyncio.Event()
        # Held while a bundle is under way; the manager is then ahead of the switch.
        self.writing = asyncio.Lock()
        self._zones = ZoneLimits(self.switch, config.max_connections_per_port)
        self._broken: asyncio.Queue[Exception] = asyncio.Queue()
        self._pace = Pace(config.deferred_rate)
        self._packets = PacketHandler(config, directory)
        self._faults: list[tuple[str, str, Exception]] = []
        self._reported: set[Failure] = set()
        self._ahead: _Ahead | None = None
        self._start_over()

    def wake(self) -> None:
        self._wake.set()

    def apply(self, change: Change) -> None:
        with self._vital():
            self._fabric.before(change)
            self.planner.apply(change)
        self.wake()

    @property
    def is_idle(self) -> bool:
        """Whether all that is known has been sent."""
        return not (self._has_urgent or self._replaying or self._ahead or self.planner.loads.queue)

    async def run(self) -> None:
        """Needs the switch's database open. Cancelling it leaves the switch as it is."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stop_when_broken())
            tasks.create_task(self.switch.keep_database(self.drift.report))
            tasks.create_task(self._keeper.keep())
            tasks.create_task(self._zones.keep())
            for bridge in self.physical:
                tasks.create_task(bridge.keep(self.in_control))
            while True:
                await self._session()

    @contextmanager
    def _vital(self) -> Iterator[None]:
        """For work that others call. Left half done it would make every later flow suspect, so
        a fault in it ends `run`; a new start compiles from the store."""
        try:
            yield
        except Exception as error:
            self._broken.put_nowait(error)
            raise

    async def _stop_when_broken(self) -> None:
        raise await self._broken.get()

    def _start_over(self) -> None:
        """A planner and a manager for an empty switch."""
        chooser = self._config.provider.chooser()
        self.manager = Manager(self._functions(), self._keeper.allotments)
        self.planner = Planner(self._directory, chooser, self._config.is_local)
        self._fabric.start_over()
        for id_ in self.switch.devices.port_ids():
            device = self.switch.devices.device(id_)
            self.planner.set_device(id_, device.ofport if device else None)
        self.waiters.start_over()
        self._fresh = self._replaying = True

    def _devices_changed(self, devices: Mapping[str, Interface | None]) -> None:
        with self._vital():
            for id_, device in devices.items():
                self.planner.set_device(id_, device.ofport if device else None)
                self.records.device_changed(id_, present=device is not None)
            self._fabric.set_interfaces(self.switch.devices.interfaces)
        self.wake()

    def _packet_in(self, packet: PacketIn) -> None:
        if self.connection is not None:
            self._faults += self._packets.handle(packet, self.manager, self.connection)
            if self._faults:
                self.wake()

    @property
    def _has_urgent(self) -> bool:
        return self.planner.has_urgent or self._fabric.has_urgent or bool(self._faults)

    def _take_urgent(self) -> None:
        batch = self.planner.urgent()
        self._fabric.fill(batch)
        self.manager.update(batch)
        while self._faults:
            self.manager.fail(*self._faults.pop())

    async def _session(self) -> None:
        """One OpenFlow connection, from its start to its loss."""
        connection = self.connection = await self.switch.connect(self._packet_in)
        connection.closed.add_done_callback(lambda _: self.wake())
        pause = 0.0
        try:
            await connection.monitor(lambda table: self.drift.table_changed(table, self.manager))
            async with self.writing:
                await self._take_over(connection)
            self.in_control.set()
            while not connection.closed.done():
                self._wake.clear()
                async with self.writing:
                    delay = await self._step(connection)
                if delay:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(delay):
                            await self._wake.wait()
        except ConnectionError:
            pass
        except (Refused, Rejected, ProtocolError) as error:
            log.error("the switch refused an update, so all is compared again: %s", error)
            pause = _PAUSE_AFTER_FAULT
        finally:
            self.in_control.clear()
            self.connection = None
            connection.close()
            if (ahead := self._ahead) is not None:
                self._ahead = None
                self.planner.changed |= ahead.ports
                await asyncio.gather(ahead.writing, return_exceptions=True)
        log.warning("lost bridge %s; reconnecting", self._config.bridge)
        await asyncio.sleep(pause)

    async def _take_over(self, connection: Connection) -> None:
        """An empty switch gets provider rules first. One that carries traffic gets only the
        differences to the whole state, in one bundle."""
        self.drift.start_over()
        self._zones.start_over()
        present = await connection.dump_flows()
        if not present and not self._fresh:
            self._start_over()
        self._fresh = False
        while present and (self._has_urgent or self.planner.loads.queue):
            if self._has_urgent:
                self._take_urgent()
            else:
                self.manager.update(self.planner.chunk(CHUNK)[0])
            await asyncio.sleep(0)
        foreign = [entry for entry in present if not is_ours(entry)]
        self.drift.report_foreign(foreign)
        if present and len(foreign) == len(present):
            await asyncio.gather(*(bridge.fence() for bridge in self.physical))
        self._take_urgent()
        self.planner.changed.update(self.planner.ports, self.records.ports)
        size = await self._commit(connection, lambda: self._differences(connection, present))
        log.info("in control of bridge %s, after %d changes to it", self._config.bridge, size)

    async def _differences(self, connection: Connection, present: Sequence[FlowEntry]) -> Update:
        manager = self.manager
        update = await compare_resources(connection, manager)
        wanted = dict(manager.compiler.flows)
        found = compare_flows(wanted, present, manager.layout)
        self.drift.check_deleted(found.foreign)
        update.flows = found.update.flows
        update.zones = manager.pending().zones
        return update

    async def _step(self, connection: Connection) -> float:
        """Does the most pressing thing. Returns how long nothing more is due."""
        if self._has_urgent or not self.drift.delay() or not self.planner.loads.queue:
            await self._land(connection)
        if self._replaying and not self.planner.loads.queue:
            await self._end_replay(connection)
            return 0
        if self._has_urgent and not self.drift.overdue:
            self._pace.interrupted(time.monotonic())
            self.waiters.mark_planned()
            self._take_urgent()
            await self._commit(connection)
            release(self.waiters.satisfied(self.planner))
            return 0
        if self._ahead is None and not self.drift.delay():
            await self.drift.repair(connection, self.manager)
            return 0
        self.waiters.mark_planned()
        if self._ahead is None:
            release(self.waiters.satisfied(self.planner))
        return min(await self._load_chunk(connection), self.drift.delay())

    async def _end_replay(self, connection: Connection) -> None:
        self._replaying = False
        stored, known = self._keeper.established, self.planner.ports.keys()
        self.planner.established |= stored & known
        self._keeper.note({}, dict.fromkeys(stored - known, False))
        self.manager.restored()
        await self._commit(connection)

    async def _load_chunk(self, connection: Connection) -> float:
        if not self.planner.loads.queue:
            self._pace.rest()
            return float("inf")
        allowance = self._pace.brief if self._replaying else self._pace.allowance(time.monotonic())
        batch, added = self.planner.chunk(allowance)
        if not batch and not allowance:
            return self._pace.delay(time.monotonic())
        more = bool(self.planner.loads.queue)
        for part in batch.in_parts(_FLOWS_AT_ONCE):
            self.manager.update(part)
            await asyncio.sleep(0)
        await self._land(connection)
        if more and (self._replaying or self._config.deferred_rate is None):
            self._send_ahead(connection)
            await asyncio.sleep(0)  # Or the switch would idle until the next chunk is planned.
        else:
            await self._commit(connection)
        self._pace.spend(0 if self._replaying else added, time.monotonic())
        return 0

    def _send_ahead(self, connection: Connection) -> None:
        """Starts on what is pending, so that the next chunk is compiled while OVS takes it."""
        manager = self.manager
        changed, phases = self._take_changed()
        update, start = self._noted(manager.pending()), time.monotonic()
        writing = asyncio.create_task(write(connection, update, manager.layout))
        writing.add_done_callback(lambda _: self._pace.took(len(update), time.monotonic() - start))
        waiters = self.waiters.satisfied(self.planner)
        self._ahead = _Ahead(writing, changed | manager.confirm(), phases, waiters)

    async def _land(self, connection: Connection) -> None:
        """Waits for the chunk that was sent ahead, if there is one."""
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return
        try:
            await ahead.writing
        except Refused:
            # The manager has taken it for done, so only a comparison can tell what is missing.
            present = await connection.dump_flows()
            await self._commit(connection, lambda: self._differences(connection, present))
        self._record(ahead.ports, ahead.phases)
        release(ahead.waiters)

    def _noted(self, update: Update) -> Update:
        """Comes before sending, since a restart must find every number that the switch has."""
        self._keeper.note(self.manager.take_journal(), {})
        self._zones.remove(update.zones)
        return update

    def _take_changed(self) -> tuple[set[str], dict[str, Phase]]:
        planner = self.planner
        changed, planner.changed = planner.changed, set()
        return changed, {id_: planner.ports[id_].phase for id_ in changed if id_ in planner.ports}

    async def _commit(
        self, connection: Connection, differences: Callable[[], Awaitable[Update]] | None = None
    ) -> int:
        """Writes what is pending, less what OVS refuses. Then tells the records and the store."""
        manager = self.manager
        changed, phases = self._take_changed()
        retrying = False
        while True:
            update = await differences() if differences else manager.pending()
            if retrying:
                resources = await compare_resources(connection, manager)
                update.groups, update.meters = resources.groups, resources.meters
            try:
                await write(connection, self._noted(update), manager.layout)
                break
            except Refused as refused:
                # The first time, the cause may be a group or meter that someone has deleted.
                if retrying and not manager.reject(refused.refusal):
                    raise
                retrying = True
        self._record(changed | manager.confirm(), phases)
        return len(update)

    def _record(self, ports: set[str], phases: dict[str, Phase]) -> None:
        """`phases` are those that the bundle brought about; the state may have moved on since."""
        established = {}
        for id_ in ports:
            local = self.planner.ports.get(id_)
            if (zone := self.manager.port_number(id_)) is not None:
                self._zones.add(zone)
            if local is None:
                self.records.remove(id_)
                established[id_] = False
            elif closed_by := self.manager.consequence(id_).closed_by:
                self.records.set(id_, "error", str(closed_by))
            else:
                phase = phases.get(id_, local.phase)
                self.records.set(id_, phase, local.error if phase == "error" else None)
                if phase == "complete":
                    established[id_] = True
        self._keeper.note(self.manager.take_journal(), established)
        if self.manager.quarantine or self._reported:
            failures = set(self.manager.quarantine)
            for failure in failures - self._reported:
                log.error("%s", failure, extra={"function": failure.function})
            self._reported = failures
