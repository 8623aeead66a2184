"""Runs each feature's task and commands, and collects its status and metrics.

A task that raises is started again after a pause. One that blocks is interrupted by the watchdog.
One that is merely busy gets a share of the agent's time. Its flows stay as they are throughout.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from contextvars import ContextVar
from inspect import signature
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from portwright.agent.errors import AgentError, NotFound
from portwright.feature import Feature, Metric, StateView
from portwright.model import Change, Key, State, StateObject, key_of
from portwright.pipeline import BoundPort, PacketEvent
from portwright.pipeline.manager.compiler import cause_of

from .watchdog import WATCHDOG

if TYPE_CHECKING:
    from portwright.agent.engine import Engine

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_SHARE, _BURST_SECONDS = 0.2, 0.25
_WAITING_PACKETS = 256
_MAX_LINES = 100


class TimeShare:
    """An account that lets one feature or function use a fifth of the agent's time."""

    def __init__(self) -> None:
        self._paid_until = 0.0

    def debt(self) -> float:
        """How many seconds must pass before it may run again."""
        return max(0, self._paid_until - time.monotonic())

    def charge(self, start: float) -> None:
        """It has run since `start`."""
        paid_until = max(self._paid_until, start - _BURST_SECONDS / _SHARE)
        self._paid_until = paid_until + (time.monotonic() - start) / _SHARE


class _Watched(Generic[_T]):
    """A coroutine, each step of which runs under the watchdog and is charged to a share."""

    def __init__(self, coroutine: Coroutine[Any, Any, _T], share: TimeShare) -> None:
        self._coroutine = coroutine
        self._share = share

    def __await__(self) -> Generator[Any, None, _T]:
        error: BaseException | None = None
        while True:
            start = time.monotonic()
            try:
                with WATCHDOG.watching():
                    awaited = self._coroutine.throw(error) if error else self._coroutine.send(None)
            except StopIteration as stop:
                result: _T = stop.value
                return result
            except SystemExit as exit_:
                raise RuntimeError("it tried to end the agent") from exit_
            finally:
                self._share.charge(start)
            try:
                error = None
                yield awaited
                if debt := self._share.debt():
                    yield from asyncio.sleep(debt).__await__()
            except BaseException as thrown:
                error = thrown


# Set in a feature's task, from which the tasks that it starts inherit it.
_CURRENT_SHARE: ContextVar[TimeShare | None] = ContextVar("share", default=None)


async def run_watched(coroutine: Coroutine[Any, Any, _T], share: TimeShare) -> _T:
    """Runs a feature's coroutine. Call it in a task that does nothing else."""
    _CURRENT_SHARE.set(share)
    return await _Watched(coroutine, share)


def make_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
) -> asyncio.Task[Any]:
    """The event loop's task factory. It watches the tasks that a feature starts, too."""

    async def watched(share: TimeShare) -> Any:
        return await _Watched(coroutine, share)

    share = _CURRENT_SHARE.get()
    return asyncio.Task(coroutine if share is None else watched(share), loop=loop, **options)


class _UpPorts(Mapping[str, BoundPort]):
    """The ports that are up, as a live view."""

    def __init__(self, engine: "Engine") -> None:
        self._dataplane = engine.dataplane

    def __getitem__(self, id_: str) -> BoundPort:
        return self._dataplane.manager.ports[id_].port

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._dataplane.manager.ports))

    def __len__(self) -> int:
        return len(self._dataplane.manager.ports)


class RunningFeature:
    """One feature in a running agent. It is the `Context` of the feature's task and commands."""

    def __init__(self, feature: Feature, engine: "Engine") -> None:
        self.feature = feature
        self.log = logging.getLogger(f"portwright.feature.{feature.name}")
        self.ports: Mapping[str, BoundPort] = _UpPorts(engine)
        self.failure: str | None = None
        self._engine = engine
        self._share = TimeShare()
        self._packets: asyncio.Queue[PacketEvent] = asyncio.Queue(_WAITING_PACKETS)
        # None until the task first asks, so that a feature that never does keeps no list.
        self._changes: set[Key] | None = None
        self._has_changes = asyncio.Event()

    @property
    def state(self) -> StateView:
        return self._engine.dataplane.features.view()

    async def changed(self) -> set[Key]:
        if self._changes is None:
            self._changes = set()
            return set(map(key_of, self._engine.state))
        await self._has_changes.wait()
        self._has_changes.clear()
        changes, self._changes = self._changes, set()
        return changes

    async def apply(self, put: Iterable[StateObject] = (), remove: Iterable[Key] = ()) -> None:
        put, remove = tuple(put), tuple(remove)
        own = {kind.section for kind in self.feature.kinds}
        for section, _ in (*map(key_of, put), *remove):
            if section not in own:
                raise ValueError(f"feature {self.feature.name} does not own the {section}")

        def change(state: State) -> Change:
            return Change(state.change_to(put).put, tuple(filter(state.get, remove)))

        # The engine's own task holds up other changes, so it must not pause for this feature.
        start, token = time.monotonic(), _CURRENT_SHARE.set(None)
        try:
            await self._engine.submit(change)
        finally:
            _CURRENT_SHARE.reset(token)
            self._share.charge(start)

    async def receive(self) -> PacketEvent:
        await asyncio.sleep(0)
        return await self._packets.get()

    async def send(self, port_id: str, frame: bytes) -> bool:
        await asyncio.sleep(0)
        reconciler = self._engine.reconciler
        if (connection := reconciler.connection) is None or connection.stalled:
            return False
        return reconciler.packets.send(port_id, frame, connection)

    def notice(self, keys: Iterable[Key]) -> None:
        if self._changes is not None:
            self._changes.update(keys)
            self._has_changes.set()

    def offer(self, event: PacketEvent) -> None:
        """A packet for the task. It is dropped if the task is behind."""
        if not self._packets.full():
            self._packets.put_nowait(event)

    async def supervise(self) -> None:
        """Runs the task until it returns."""
        pause = _FIRST_PAUSE
        while True:
            start, self._changes = time.monotonic(), None
            try:
                # In a task of its own, so that its cancelling itself cancels nothing of ours.
                await asyncio.create_task(self._run())
            except (Exception, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                self.failure = f"its task failed, and is started again: {_cause(error)}"
                self.log.error("feature %s: %s", self.feature.name, self.failure, exc_info=error)
            else:
                return
            if time.monotonic() - start > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _run(self) -> None:
        # A task that has run this long since its last failure counts as well again.
        recovery = asyncio.get_running_loop().call_later(_LONGEST_PAUSE, self._recover)
        _CURRENT_SHARE.set(self._share)
        try:
            await _Watched(self.feature.run(self), self._share)
            self._recover()
        finally:
            recovery.cancel()

    def _recover(self) -> None:
        self.failure = None

    async def command(self, name: str, arguments: list[str]) -> str:
        """Raises `ValueError` for wrong arguments."""
        feature = self.feature
        if name not in feature.commands:
            raise NotFound(f"feature {feature.name} has no command '{name}'")
        method = getattr(feature, name.replace("-", "_"))
        try:
            signature(method).bind(self, *arguments)
        except TypeError as error:
            raise ValueError(f"{feature.name} {name}: {error}") from None
        try:
            return str(await _Watched(method(self, *arguments), TimeShare()))
        except ValueError:
            raise
        except Exception as error:
            self.log.exception("feature %s failed in its command %s", feature.name, name)
            raise AgentError(f"{feature.name} {name} failed: {cause_of(error)}") from None

    def status(self) -> dict[str, Any]:
        dataplane = self._engine.dataplane
        problems = [self.failure] if self.failure else []
        lines = self._collect(lambda: map(str, self.feature.status(self.state)), problems)
        sections = (kind.section for kind in self.feature.kinds)
        keys = ((section, id_) for section in sections for id_ in dataplane.state.of_kind(section))
        problems += islice(dataplane.features.object_warnings(keys), _MAX_LINES)
        return {"name": self.feature.name, "lines": lines, "problems": problems}

    def metrics(self) -> list[Metric]:
        def checked() -> Iterator[Metric]:
            for name, text, value, counter in self.feature.metrics(self.state):
                if name.isascii() and name.isidentifier():
                    yield Metric(name, str(text), float(value), counter)

        return self._collect(checked, [])

    def _collect(self, hook: Callable[[], Iterable[_T]], problems: list[str]) -> list[_T]:
        try:
            with WATCHDOG.watching():
                return list(islice(hook(), _MAX_LINES))
        except Exception as error:
            problems.append(f"it cannot report on itself: {cause_of(error)}")
            return []


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return cause_of(error) if isinstance(error, Exception) else "it was cancelled"
