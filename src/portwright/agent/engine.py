"""The agent as its sources and its control API see it.

A change is checked, stored and only then handed to the reconciler, one change at a time. So what
the switch gets has always been stored, and what was refused has changed nothing.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from functools import cached_property
from itertools import islice

from msgspec import DecodeError
from msgspec.structs import replace

from portwright.model import (
    Change,
    InvalidState,
    Key,
    Problem,
    State,
    StateObject,
    check_change,
    key_of,
)
from portwright.openflow import Connection
from portwright.pipeline.manager.manager import Manager
from portwright.policy import ports_over_limit

from .config import Config
from .dataplane.dataplane import Dataplane
from .dataplane.deferred_queue import CHUNK
from .dataplane.planner import Planner
from .dataplane.tunnels import TunnelEntry
from .errors import AgentError
from .features.loading import LoadedFeatures
from .features.tasks import RunningFeature
from .features.watchdog import WATCHDOG
from .health import SourceLink
from .sources import Cloud
from .state import quotas
from .state.bindings import Bindings, Rows
from .state.store import Store
from .state.store_writer import StoreWriter
from .switch.reconciler import Reconciler
from .switch.requirements import HOW_TO_START

log = logging.getLogger(__name__)

# How long a caller waits for a switch that is away, as it is during a restart.
_SWITCH_TIMEOUT = 10.0


class Engine:
    """The store, the dataplane, the reconciler and the features of one agent, put together.

    Sources see it as a `StateSink`, and the routes that only read as a `View`. Submit to it at any
    time, and `run` it once the desired state is known.
    """

    def __init__(self, config: Config, store: Store, loaded: LoadedFeatures) -> None:
        contents = store.load()
        self.config = config
        self.loaded = loaded
        self.store_writer = StoreWriter(store, contents)
        self.policy_index = config.policy_index(contents.objects)
        self.state = self.policy_index.state
        with WATCHDOG.watching():
            self.dataplane = Dataplane(
                config,
                loaded,
                self.policy_index,
                contents.tunnels,
                self.store_writer.allocations,
                live=True,
            )
        # Why the control API must not change the state, if another source owns it.
        self.read_only: str | None = None
        # The link to that source, which keeps it up to date.
        self.source: SourceLink | None = None
        # Whom commands may ask about other hosts' ports.
        self.cloud: Cloud | None = None
        self.reconciler = Reconciler(config, self.dataplane, self.store_writer)
        self.switch = self.reconciler.switch
        self.records = self.reconciler.records
        self.drift = self.reconciler.drift
        self.in_control = self.reconciler.in_control
        self.writing = self.reconciler.writing
        self.features = {f.name: RunningFeature(f, self) for f in loaded.features}
        self._store = store
        self._stored_bindings = contents.bindings
        self._submitting = asyncio.Lock()
        self.records.watchers.append(lambda id_: self._tell_features([("ports", id_)]))
        for running in self.features.values():
            for function in running.feature.functions:
                self.reconciler.packets.receivers[function.name] = running.offer

    # A restart of the switch replaces these three, so keep none of them across an `await`.

    @property
    def manager(self) -> Manager:
        return self.dataplane.manager

    @property
    def planner(self) -> Planner:
        return self.dataplane.planner

    @property
    def connection(self) -> Connection | None:
        return self.reconciler.connection

    @property
    def switch_answers(self) -> bool:
        return self.connection is not None and not self.connection.stalled

    @cached_property
    def bindings(self) -> Bindings:
        """Made at first use, when the bridge's datapath is known."""
        config, stored = self.config, self._stored_bindings
        try:
            return Bindings(config.binding, config.bridge, self.switch.datapath, stored)
        except DecodeError as error:
            raise self._store.damaged(f"a binding cannot be read: {error}") from None

    def attach(self, link: SourceLink, cloud: Cloud) -> None:
        """A source owns the state from now on, so the store is only a cache of it."""
        self.source, self.cloud = link, cloud
        self.store_writer.is_cache = True

    def caught_up(self) -> None:
        """The source has sent all that it knows."""
        self.store_writer.caught_up()

    def local_ports(self) -> Collection[str]:
        return self.planner.ports.keys()

    def established_ports(self) -> set[str]:
        """The ports that have been complete on this host, also before a restart."""
        return set(self.store_writer.established)

    def device_count(self) -> int:
        return len(self.dataplane.devices.port_ids())

    def switch_is_alive(self) -> bool:
        return self.reconciler.liveness.check().connected

    async def submit(self, make: Callable[[State], Change], *, check: bool = True) -> Change:
        """Stores a change and starts on it. Without `check`, what is wrong in it fails closed."""
        # A caller who gives up must not leave a change stored but not applied.
        return await asyncio.shield(self._submit(make, check))

    async def put(
        self, objects: Iterable[StateObject], *, prune: bool = False, check: bool = True
    ) -> Change:
        return await self.submit(lambda state: state.change_to(objects, prune=prune), check=check)

    def check(self, change: Change) -> None:
        """Raises `InvalidState` if `submit` would. It changes nothing."""
        if problems := self._problems(change):
            raise InvalidState(problems)
        self._bind(change, check=True)

    async def settled(self, keys: Sequence[Key] | None = None) -> None:
        """Waits until these objects, or all, are in the switch."""
        done = self.reconciler.waiters.add(keys)
        self.reconciler.wake()
        try:
            away = 0.0
            while not (await asyncio.wait([done], timeout=1))[0]:
                away = 0 if self.switch_answers else away + 1
                if away >= _SWITCH_TIMEOUT:
                    raise AgentError(
                        "the state is stored, but Open vSwitch does not answer, and will get it "
                        f"when it does. {HOW_TO_START}"
                    )
        finally:
            done.cancel()

    async def provider_lane_sent(self) -> None:
        """Waits for the provider lane alone, where `settled` also waits for queued removals."""
        while self.in_control.is_set() and self.dataplane.has_urgent:
            await asyncio.sleep(0.002)
        async with self.writing:
            pass

    @property
    def tunnel_entries(self) -> Set[TunnelEntry]:
        """What the source has said of other hosts."""
        return self.dataplane.uplinks.entries

    async def change_tunnels(self, changes: Mapping[TunnelEntry, bool]) -> None:
        """Stores and adds the entries that are true, and removes the others."""
        await asyncio.shield(self._change_tunnels(changes))

    async def run(self) -> None:
        """Runs until it is cancelled, which leaves the switch as it is."""
        await self.switch.open_database()
        try:
            await self._bind_again()
            async with asyncio.TaskGroup() as tasks:
                for running in self.features.values():
                    tasks.create_task(self._run_feature(running))
                await self.reconciler.run()
        except ExceptionGroup as group:
            raise _explained(group) from None
        finally:
            self.switch.close()

    async def _run_feature(self, running: RunningFeature) -> None:
        await self.in_control.wait()
        await running.supervise()

    def _tell_features(self, keys: Sequence[Key]) -> None:
        for running in self.features.values():
            running.notice(keys)

    async def _bind_again(self) -> None:
        """New settings may bind a port that the old ones did not. The others must not wait for
        that, nor for room on the disk."""
        _ = self.bindings
        try:
            await self.submit(lambda _: Change())
        except (AgentError, InvalidState) as error:
            log.error("cannot retry binding the unbound ports: %s", error)

    async def _change_tunnels(self, changes: Mapping[TunnelEntry, bool]) -> None:
        remaining = iter(changes.items())
        # A large table goes in parts, so that a new port's change can come between them.
        while part := list(islice(remaining, CHUNK)):
            async with self._submitting:
                known = self.tunnel_entries
                if news := {entry: now for entry, now in part if now != (entry in known)}:
                    await self.store_writer.save_tunnels(news)
                    self.dataplane.uplinks.change_entries(news)
                    self.reconciler.wake()

    async def _submit(self, make: Callable[[State], Change], check: bool) -> Change:
        async with self._submitting:
            change = make(self.state)
            if check and (problems := self._problems(change)):
                raise InvalidState(problems)
            change, rows = self._bind(change, check)
            if change or rows:
                await self.store_writer.save(change, rows)
                self.bindings.commit(rows)
                self.reconciler.apply(change)
                if change:
                    self._tell_features([*change.remove, *map(key_of, change.put)])
            return change

    def _problems(self, change: Change) -> list[Problem]:
        local = self.planner.ports.keys()
        return (
            check_change(self.state, change)
            or list(quotas.exceeded(self.state, change, local, self.config.is_local))
            or ports_over_limit(self.policy_index, change, self.config.is_local)
        )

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


def _explained(error: Exception) -> AgentError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AgentError):
        return error
    log.critical("the agent has a fault", exc_info=error)
    return AgentError(
        f"stopped by an internal error ({type(error).__name__}: {error}). The switch keeps its "
        "flows, and the state is safe. Start the agent again, and report this with its log."
    )
