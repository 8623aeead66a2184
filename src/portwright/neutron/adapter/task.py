"""Runs an adapter's task, and starts it again when it fails."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from portwright.agent.errors import AgentError
from portwright.agent.features.tasks import TimeShare, run_watched
from portwright.agent.retry import retry
from portwright.agent.sources import StateSink
from portwright.model import Change, Key, State, StateObject, key_of
from portwright.neutron.rpc.objects import Fields, Resource
from portwright.neutron.sync.adapted import CacheLookup
from portwright.neutron.sync.desired_state import DesiredState
from portwright.neutron.sync.port_binding import LocalPort

from .base import Adapter, Cast, Event, Lookup, PortChanged, Resync

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_MAX_EVENTS = 10_000
_RESTART_PAUSES = (1.0, 60.0)
_NOT_A_FEATURES = ("ports", "networks", "subnets", "security_groups", "address_groups")


class AdapterTask:
    """One adapter's task, and the `Context` that it is given.

    Its events wait in a bounded queue, so a task that hangs costs the others nothing. A task that
    has fallen behind or has been started again gets a `Resync`, and a `PortChanged` for each port.
    """

    def __init__(
        self,
        feature: str,
        adapter: Adapter,
        engine: StateSink,
        server: "Server",
        desired: DesiredState,
        wake: Callable[[], None],
    ) -> None:
        self.adapter = adapter
        # Set once the task has handled its first `Resync`, or has ended.
        self.started = asyncio.Event()
        self._feature = feature
        self._engine = engine
        self._server = server
        self._desired = desired
        self._wake = wake
        # A port's events share one key, so that it waits here only once.
        self._events: dict[object, Event] = {}
        self._has_events = asyncio.Event()
        self._taken = 0

    async def listen(self) -> None:
        for topic, methods in self.adapter.topics.items():
            await self._server.listen(topic, {m: partial(self._on_cast, m) for m in methods})

    async def supervise(self) -> None:
        async def attempt() -> None:
            self.resync()
            await run_watched(self.adapter.run(self), share)

        def failed(error: BaseException) -> None:
            text = "the Neutron task of feature '%s' has failed, and is started again"
            log.error(text, self._feature, exc_info=error)

        share = TimeShare()
        await retry(attempt, (Exception,), pauses=_RESTART_PAUSES, on_failure=failed)
        self.started.set()

    def resync(self) -> None:
        ports: dict[object, Event] = {id_: PortChanged(id_) for id_ in self.ports}
        self._events = {Resync: Resync(), **self._events, **ports}
        self._has_events.set()

    def tell(self, event: Event) -> None:
        if len(self._events) >= _MAX_EVENTS + len(self.ports):
            log.error("the Neutron task of feature '%s' has fallen behind", self._feature)
            self._events.clear()
            self.resync()
        self._events[event.id if isinstance(event, PortChanged) else object()] = event
        self._has_events.set()

    def _on_cast(self, method: str, arguments: Fields) -> None:
        self.tell(Cast(method, arguments))

    # The `Context`

    @property
    def state(self) -> State:
        return self._engine.state

    @property
    def ports(self) -> Mapping[str, LocalPort]:
        return self._desired.ports

    @property
    def neutron(self) -> Lookup:
        return CacheLookup(self._desired.cache, self._server.versions.chosen())

    def phase(self, port_id: str) -> str | None:
        record = self._engine.records.ports.get(port_id)
        return record.phase if record else None

    async def next_event(self) -> Event:
        if self._taken:
            self.started.set()
        await asyncio.sleep(0)  # A long queue must not hold up the loop.
        while not self._events:
            self._has_events.clear()
            await self._has_events.wait()
        self._taken += 1
        return self._events.pop(next(iter(self._events)))

    async def call(
        self, topic: str, method: str, version: str, namespace: str | None = None, /, **given: Any
    ) -> Any:
        return await self._server.call(topic, version, method, given, namespace=namespace)

    async def cast(
        self, topic: str, method: str, version: str, namespace: str | None = None, /, **given: Any
    ) -> None:
        await self._server.call(topic, version, method, given, namespace=namespace, cast=True)

    async def pull(self, type_: str, /, **filters: Sequence[str]) -> Sequence[Resource]:
        return await self._server.pull(type_, **filters)

    async def submit(self, put: Iterable[StateObject] = (), remove: Iterable[Key] = ()) -> None:
        objects, keys = tuple(put), tuple(remove)
        taken = (*_NOT_A_FEATURES, *(kind.section for kind in self.adapter.kinds))
        for kind, id_ in (*map(key_of, objects), *keys):
            if kind in taken:
                raise ValueError(f"{kind} {id_}: objects of this kind come from Neutron's ports")

        def change(state: State) -> Change:
            return Change(state.change_to(objects).put, tuple(filter(state.get, keys)))

        await self._engine.submit(change, check=False)

    def expect_binding(self, port_id: str, *, expected: bool) -> None:
        self._desired.expect_binding(port_id, expected=expected)
        self._wake()

    async def settled(self, keys: Sequence[Key]) -> None:
        await retry(partial(self._engine.settled, keys), (AgentError,))

    def refetch(self, type_: str, id_: str) -> None:
        self._desired.cache.invalidate_object(type_, id_)
        self._wake()
