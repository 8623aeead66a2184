"""Keeps the switch equal to the desired state.

One task writes to the switch, a bundle at a time, and before each it looks at the provider lane
first. So a new port waits for at most the one chunk that is already under way.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from portwright.model import Change, InvalidState, Key, State, StateObject, check_change, key_of
from portwright.openflow import Connection, PacketIn, ProtocolError, Rejected
from portwright.ovsdb import Interface
from portwright.pipeline import Function
from portwright.pipeline.layout import COOKIE_PREFIX, COOKIE_PREFIX_MASK
from portwright.pipeline.manager import Manager, Update
from portwright.pipeline.quarantine import Failure
from portwright.policy import Directory, ProviderChooser

from .backlog import CHUNK
from .bindings import Bindings, Rows
from .config import Config
from .drift import Drift
from .errors import AgentError
from .keeper import StoreKeeper
from .pace import Pace
from .packets import PacketHandler
from .planner import Phase, Planner
from .records import Records
from .store import Store
from .switch import HOW_TO_START, Switch
from .waiters import Waiters
from .writer import Refused, compare_flows, compare_resources, write

log = logging.getLogger(__name__)

# How long a caller waits for a switch that is away, as it is during a restart.
_SWITCH_PATIENCE = 10.0
_PAUSE_AFTER_FAULT = 1.0


class Engine:
    """Make one, `submit` to it at any time, and `run` it once the desired state is known."""

    def __init__(self, config: Config, store: Store, functions: Callable[[], list[Function]]):
        contents = store.load()
        self.config = config
        self.directory = Directory()
        self.directory.apply(Change(tuple(contents.objects)))
        self.keeper = StoreKeeper(store, contents)
        self.switch = Switch(config, self._devices_changed)
        self.records = Records()
        self.connection: Connection | None = None
        # Set while the switch holds our flows and is being kept up.
        self.in_control = asyncio.Event()
        self._wake = asyncio.Event()
        self.drift = Drift(self._wake.set)
        # Held while a bundle is under way; the manager is then ahead of the switch.
        self.writing = asyncio.Lock()
        self._functions = functions
        self._stored_bindings = contents.bindings
        self._submitting = asyncio.Lock()
        self._waiters = Waiters()
        self._pace = Pace(config.deferred_rate)
        self._packets = PacketHandler(config, self.directory)
        self._faults: list[tuple[str, str, Exception]] = []
        self._reported: set[Failure] = set()
        self._start_over()

    @property
    def state(self) -> State:
        return self.directory.state

    @cached_property
    def bindings(self) -> Bindings:
        """Made at first use, when the bridge's datapath is known."""
        config = self.config
        return Bindings(config.binding, config.bridge, self.switch.datapath, self._stored_bindings)

    async def submit(self, make: Callable[[State], Change], *, check: bool = True) -> Change:
        """Stores a change and starts on it. Without `check`, what is wrong in it fails closed."""
        # A caller who gives up must not leave a change stored but not applied.
        return await asyncio.shield(self._submit(make, check))

    async def put(
        self, objects: Iterable[StateObject], *, prune: bool = False, check: bool = True
    ) -> Change:
        return await self.submit(lambda state: state.change_to(objects, prune=prune), check=check)

    async def settled(self, keys: Sequence[Key] | None = None) -> None:
        """Waits until these objects, or all, are in the switch."""
        done = self._waiters.add(keys)
        self._wake.set()
        try:
            away = 0.0
            while not (await asyncio.wait([done], timeout=1))[0]:
                away = 0 if self.connection is not None else away + 1
                if away >= _SWITCH_PATIENCE:
                    raise AgentError(
                        "the state is stored, but Open vSwitch does not answer, and will get it "
                        f"when it does. {HOW_TO_START}"
                    )
        finally:
            done.cancel()
        await self.keeper.flush()

    async def run(self) -> None:
        """Runs until it is cancelled, which leaves the switch as it is."""
        await self.switch.open_database()
        try:
            await self.submit(
                lambda _: Change()
            )  # New settings may bind what the old ones did not.
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.switch.keep_database())
                while True:
                    await self._session()
        finally:
            self.switch.close()

    async def _submit(self, make: Callable[[State], Change], check: bool) -> Change:
        async with self._submitting:
            change = make(self.state)
            if check and (problems := check_change(self.state, change)):
                raise InvalidState(problems)
            change, rows = self._bind(change, check)
            if change or rows:
                await self.keeper.save(change, rows)
                self.bindings.commit(rows)
                self.planner.apply(change)
                self._wake.set()
            return change

    def _bind(self, change: Change, check: bool) -> tuple[Change, Rows]:
        try:
            return change, self.bindings.prepare(self.state, change, self.config.is_local)
        except InvalidState as invalid:
            if check:
                raise
            faults = {("ports", p.id): f"{p.field}: {p.cause}" for p in invalid.problems}
        # Without its binding, each such port is valid enough to be stored, and stays closed.
        unbound: dict[str, object] = {"vif_type": None, "vif_details": {}, "profile": {}}
        put = tuple(
            replace(value, fault=faults[key], **unbound)
            if (key := key_of(value)) in faults
            else value
            for value in change.put
        )
        return self._bind(Change(put, change.remove), check=put == change.put)

    def _start_over(self) -> None:
        """A planner and a manager for an empty switch."""
        provider = self.config.provider
        chooser = ProviderChooser(provider.infrastructure(), provider.max_flows)
        self.manager = Manager(self._functions(), self.keeper.allotments)
        self.planner = Planner(self.directory, chooser, self.config.is_local)
        for id_ in self.switch.devices.port_ids():
            device = self.switch.devices.device(id_)
            self.planner.set_device(id_, device.ofport if device else None)
        self.planner.changed.update(self.records.ports)
        self._fresh = self._replaying = True

    def _devices_changed(self, devices: dict[str, Interface | None]) -> None:
        for id_, device in devices.items():
            self.planner.set_device(id_, device.ofport if device else None)
            self.records.device_changed(id_, present=device is not None)
        self._wake.set()

    def _packet_in(self, packet: PacketIn) -> None:
        if self.connection is not None:
            self._faults += self._packets.handle(packet, self.manager, self.connection)
            if self._faults:
                self._wake.set()

    async def _session(self) -> None:
        """One OpenFlow connection, from its start to its loss."""
        connection = self.connection = await self.switch.connect(self._packet_in)
        connection.closed.add_done_callback(lambda _: self._wake.set())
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
        log.warning("lost bridge %s; reconnecting", self.config.bridge)
        await asyncio.sleep(pause)

    async def _take_over(self, connection: Connection) -> None:
        """An empty switch gets provider rules first. One that carries traffic gets only the
        differences to the whole state, in one bundle."""
        present = await connection.dump_flows()
        if not present and not self._fresh:
            self._start_over()
        self._fresh = False
        planner, manager = self.planner, self.manager
        while present and (planner.has_urgent or planner.loads.queue):
            manager.update(planner.urgent() if planner.has_urgent else planner.chunk(CHUNK)[0])
            await asyncio.sleep(0)
        manager.update(planner.urgent())
        found = compare_flows(dict(manager.compiler.flows), present, manager.layout)
        self.drift.report_foreign(
            [e for e in found.foreign if e.cookie & COOKIE_PREFIX_MASK != COOKIE_PREFIX]
        )

        async def differences() -> Update:
            update = await compare_resources(connection, manager)
            wanted = dict(manager.compiler.flows)
            update.flows = compare_flows(wanted, present, manager.layout).update.flows
            update.zones = manager.pending().zones
            return update

        first = await compare_resources(connection, manager)
        first.flows, first.zones = found.update.flows, manager.pending().zones
        planner.changed.update(planner.ports)
        size = await self._commit(connection, first, differences)
        log.info("in control of bridge %s, after %d changes to it", self.config.bridge, size)

    async def _step(self, connection: Connection) -> float:
        """Does the most pressing thing. Returns how long nothing more is due."""
        planner, manager = self.planner, self.manager
        if self._replaying and not planner.has_urgent and not planner.loads.queue:
            self._replaying = False
            planner.established |= self.keeper.established & planner.ports.keys()
            self.keeper.note(
                {}, dict.fromkeys(self.keeper.established - planner.ports.keys(), False)
            )
            manager.restored()
            await self._commit(connection, manager.pending())
        urgent = planner.has_urgent or bool(self._faults)
        self._waiters.mark_planned()
        if urgent:
            manager.update(planner.urgent())
            while self._faults:
                manager.fail(*self._faults.pop())
            await self._commit(connection, manager.pending())
        if not (self._replaying and not planner.loads.queue):
            self._waiters.release(planner)
        if urgent:
            return 0
        if not self.drift.delay():
            await write(connection, await self.drift.look(connection, manager), manager.layout)
            return 0
        if not planner.loads.queue:
            self._pace.rest()
            return self.drift.delay()
        allowance = CHUNK if self._replaying else self._pace.allowance(time.monotonic())
        batch, added = planner.chunk(allowance)
        if not batch and not allowance:
            return min(self._pace.delay(time.monotonic()), self.drift.delay())
        manager.update(batch)
        await self._commit(connection, manager.pending())
        self._pace.spend(0 if self._replaying else added, time.monotonic())
        return 0

    async def _commit(
        self,
        connection: Connection,
        update: Update,
        again: Callable[[], Awaitable[Update]] | None = None,
    ) -> int:
        """Writes an update, less what OVS refuses. Then it tells the records and the store."""
        planner, manager = self.planner, self.manager
        changed, planner.changed = planner.changed, set()
        phases = {id_: planner.ports[id_].phase for id_ in changed if id_ in planner.ports}
        blame = False
        while True:
            try:
                await write(connection, update, manager.layout)
                break
            except Refused as refused:
                # The first time, the cause may be a group or meter that someone has deleted.
                if blame and not manager.reject(refused.refusal):
                    raise
                blame = True
                update = await again() if again else manager.pending()
                resources = await compare_resources(connection, manager)
                update.groups |= resources.groups
                update.meters |= resources.meters
        self._record(changed | manager.confirm(), phases)
        return len(update)

    def _record(self, ports: set[str], phases: dict[str, Phase]) -> None:
        """`phases` are those that the bundle brought about; the state may have moved on since."""
        established = {}
        for id_ in ports:
            local = self.planner.ports.get(id_)
            if local is None:
                self.records.remove(id_)
                established[id_] = False
                continue
            phase = phases.get(id_, local.phase)
            if closed_by := self.manager.consequence(id_).closed_by:
                self.records.set(id_, "error", str(closed_by))
            else:
                self.records.set(id_, phase, local.error if phase == "error" else None)
                if phase == "complete":
                    established[id_] = True
        self.keeper.note(self.manager.take_journal(), established)
        if self.manager.quarantine or self._reported:
            failures = set(self.manager.quarantine)
            for failure in failures - self._reported:
                log.error("%s", failure, extra={"function": failure.function})
            self._reported = failures
