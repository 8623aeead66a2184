"""Keeps the switch equal to the dataplane, over one OpenFlow connection after another.

One task writes to the switch, a bundle at a time, and before each it looks at the provider lane
first. So a new port waits for at most two chunks: the one in flight, and the one that was compiled
meanwhile. `session.py` has the states, and the order of the steps.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from portwright.agent.config import Config
from portwright.agent.dataplane.dataplane import Dataplane
from portwright.agent.features.watchdog import WATCHDOG
from portwright.agent.state.store_writer import StoreWriter
from portwright.agent.turns import in_turns
from portwright.model import Change
from portwright.openflow import Connection, PacketIn, ProtocolError, Rejected
from portwright.ovsdb import Interface

from .bundles import BundleWriter
from .compare import is_ours
from .connection import Switch
from .conntrack_limits import ZoneLimits
from .drift import Drift
from .flow_restore import remove_stock_controllers, restoring_meters, wait_for_restore
from .liveness import Liveness
from .pace import Pace
from .packet_in import PacketHandler
from .port_status import PortStatuses
from .queues import Queues
from .resources import Resources
from .revalidation import LARGE_BUNDLE, revalidate_again
from .session import TRANSITIONS, Event, State, Step, Work, next_step
from .stale_devices import StaleDevices
from .uplink_bridges import PhysicalBridge
from .waiters import Waiters, release
from .writer import Refused

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAULT = 1.0


class Reconciler:
    """The task that brings the dataplane's flows to the switch, and those that help it."""

    def __init__(self, config: Config, dataplane: Dataplane, store: StoreWriter) -> None:
        self._config = config
        self._dataplane = dataplane
        self._store = store
        self._wake = asyncio.Event()
        self._broken: asyncio.Queue[Exception] = asyncio.Queue()
        self._pace = Pace(config.deferred_rate)
        self.state = State.STARTING
        self.connection: Connection | None = None
        # Set while the switch holds our flows and is being kept up.
        self.in_control = asyncio.Event()
        # Held while a bundle is under way; the dataplane is then ahead of the switch.
        self.writing = asyncio.Lock()
        self.switch = Switch(config, dataplane.devices, self._interfaces_changed)
        self.liveness = Liveness(
            self.switch, lambda: self.connection if self.in_control.is_set() else None
        )
        mapped = config.uplinks.bridge_mappings.values()
        self.physical = [PhysicalBridge(name, config, self.switch) for name in mapped]
        self.resources = Resources(config, dataplane.features.switch_port_prefixes)
        self.queues = Queues(config)
        self.records = PortStatuses()
        self.waiters = Waiters(dataplane)
        self.drift = Drift(self._wake.set)
        self.packets = PacketHandler(config, dataplane)
        self.zones = ZoneLimits(self.switch, config.max_connections_per_port)
        self._stale = StaleDevices(self.switch)
        self._bundles = BundleWriter(dataplane, store, self.records, self.zones, self.drift)

    def wake(self) -> None:
        self._wake.set()

    def apply(self, change: Change) -> None:
        with self._vital(), self._compiling():
            self._dataplane.apply(change)
        self.wake()

    @property
    def is_idle(self) -> bool:
        """Whether all that is known has been sent."""
        work = self._work()
        return self.state is State.STEADY and not (
            work.urgent or work.queued or work.chunk_in_flight
        )

    async def run(self) -> None:
        """Needs the switch's database open. Cancelling it leaves the switch as it is."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stop_when_broken())
            tasks.create_task(self.switch.keep_database(self.drift.report))
            tasks.create_task(self._store.keep())
            tasks.create_task(self.liveness.keep())
            tasks.create_task(self.zones.keep())
            tasks.create_task(self.zones.count())
            tasks.create_task(self._stale.keep())
            tasks.create_task(self.resources.keep(self.in_control, self.drift.report))
            tasks.create_task(self.queues.keep(self.drift.report))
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

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        """For work that calls features' code, which may hang, or ask for other resources."""
        with WATCHDOG.watching():
            yield
        self.resources.want(self._dataplane.features.take_changed_resources())

    def _interfaces_changed(self, changes: Mapping[str, Interface | None]) -> None:
        with self._vital():
            self._stale.notice(changes)
            for id_, device in self._dataplane.set_interfaces(changes).items():
                self.records.device_changed(id_, present=device is not None)
        self.wake()

    def _packet_in(self, packet: PacketIn) -> None:
        if self.connection is not None:
            self.packets.handle(packet, self.connection)

    def _move(self, event: Event) -> None:
        self.state = TRANSITIONS[self.state, event]
        in_control = self.state in (State.REPLAYING, State.STEADY)
        (self.in_control.set if in_control else self.in_control.clear)()
        self.liveness.check()

    async def _session(self) -> None:
        """One OpenFlow connection, from its start to its loss."""
        config = self._config
        meters = self._dataplane.manager.meters() if self.state is State.DISCONNECTED else {}
        async with restoring_meters(config.ovs_rundir / f"{config.bridge}.mgmt", meters):
            connection = self.connection = await self.switch.connect(self._packet_in)
        connection.closed.add_done_callback(lambda _: self.wake())
        reconnected, pause = self.state is State.DISCONNECTED, 0.0
        self._move(Event.CONNECTED)
        try:
            bridges = [config.bridge, *(bridge.name for bridge in self.physical)]
            await wait_for_restore(self.switch.database, bridges)
            await connection.monitor(
                lambda table: self.drift.table_changed(table, self._dataplane.manager)
            )
            async with self.writing:
                await self._take_over(connection, reconnected)
            self._move(Event.TOOK_OVER)
            while not connection.closed.done():
                self._wake.clear()
                async with self.writing:
                    delay = await self._step(connection)
                if self.state is State.STEADY:
                    self.queues.want(self._dataplane.manager.queues())
                if delay:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(delay):
                            await self._wake.wait()
        except ConnectionError:
            pass
        except (Refused, Rejected, ProtocolError) as error:
            log.error("the switch refused an update, so every flow is checked again: %s", error)
            pause = _PAUSE_AFTER_FAULT
        finally:
            self._move(Event.LOST)
            self.connection = None
            connection.close()
            await self._bundles.abandon()
        log.warning("lost bridge %s; reconnecting", self._config.bridge)
        await asyncio.sleep(pause)

    async def _take_over(self, connection: Connection, reconnected: bool) -> None:
        """An empty switch gets provider rules first. One that carries traffic gets only the
        differences to the whole state, in one bundle."""
        dataplane = self._dataplane
        self.drift.start_over()
        self.zones.start_over()
        present = await connection.dump_flows()
        if reconnected and not present:
            with self._compiling():
                dataplane.start_over()
            self.waiters.start_over()
        while present and (dataplane.has_urgent or dataplane.has_queued):
            with self._compiling():
                dataplane.step()
            await asyncio.sleep(0)
        foreign = [entry for entry in present if not is_ours(entry)]
        if len(foreign) < len(present):
            self.drift.report_foreign(foreign)
        elif present:
            await asyncio.gather(*(bridge.fence() for bridge in self.physical))
            # This empties the bridge, so it comes when our flows are ready to follow at once.
            if await remove_stock_controllers(self.switch.database, [self._config.bridge]):
                present = await connection.dump_flows()
        with self._compiling():
            dataplane.compile_urgent()
        dataplane.planner.mark_changed({*dataplane.planner.ports, *self.records.ports})
        size = await self._bundles.commit(connection, present)
        log.info("in control of bridge %s, after %d changes to it", self._config.bridge, size)

    def _work(self) -> Work:
        return Work(
            urgent=self._dataplane.has_urgent,
            queued=self._dataplane.has_queued,
            chunk_in_flight=self._bundles.in_flight,
            repair_due=not self.drift.delay(),
            repair_overdue=self.drift.overdue,
        )

    async def _step(self, connection: Connection) -> float:
        """Runs the next step. Returns how long nothing more is due."""
        match next_step(self.state, self._work()):
            case Step.AWAIT_CHUNK:
                await self._bundles.finish(connection)
            case Step.END_REPLAY:
                await self._end_replay(connection)
            case Step.PROVIDER_LANE:
                await self._serve_provider_lane(connection)
            case Step.REPAIR_DRIFT:
                give_way = partial(self._give_way, connection)
                await self.drift.repair(connection, self._dataplane.manager, give_way)
            case Step.LOAD_CHUNK:
                self._release_waiters()
                return min(await self._load_chunk(connection), self.drift.delay())
            case Step.REST:
                self._release_waiters()
                self._pace.rest()
                return self.drift.delay()
        return 0

    def _release_waiters(self) -> None:
        self.waiters.mark_planned()
        if not self._bundles.in_flight:
            release(self.waiters.satisfied())

    async def _end_replay(self, connection: Connection) -> None:
        """Gives up the stored ports and numbers that the state no longer has."""
        self._move(Event.REPLAYED)
        gone = self._dataplane.planner.restore_established(self._store.established)
        self._store.note({}, dict.fromkeys(gone, False))
        self._dataplane.manager.restored()
        await self._bundles.commit(connection)

    async def _serve_provider_lane(self, connection: Connection) -> None:
        self._pace.interrupted(time.monotonic())
        self.waiters.mark_planned()
        with self._compiling():
            self._dataplane.compile_urgent()
        size = await self._bundles.commit(connection)
        if size >= LARGE_BUNDLE and self.switch.datapath == "netdev":
            revalidate_again(connection)
        release(self.waiters.satisfied())

    async def _give_way(self, connection: Connection) -> None:
        if self._dataplane.has_urgent:
            await self._serve_provider_lane(connection)

    async def _load_chunk(self, connection: Connection) -> float:
        dataplane, pace, replaying = self._dataplane, self._pace, self.state is State.REPLAYING
        allowance = pace.brief if replaying else pace.allowance(time.monotonic())
        with self._compiling():
            batch, added = dataplane.next_chunk(allowance)
        if not (batch or allowance or dataplane.planner.is_revoking):
            return pace.delay(time.monotonic())
        more = dataplane.has_queued
        async for step in in_turns(dataplane.manager.steps(batch)):
            with self._compiling():
                step()
        await asyncio.sleep(0)
        await self._bundles.finish(connection)
        if more and (replaying or self._config.deferred_rate is None):
            self._bundles.start(connection, pace, self.waiters.satisfied())
            await asyncio.sleep(0)  # Or the switch would idle until the next chunk is planned.
        else:
            await self._bundles.commit(connection)
        pace.spend(0 if replaying else added, time.monotonic())
        return 0
