"""The agent as a process: from its settings to a clean stop."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp.web import RouteDef

from portwright.ovsdb import OvsdbError

from .api.metrics import Metrics
from .api.routes import Api
from .api.server import check_socket_is_free, serving
from .config import Config
from .engine import Engine
from .errors import AgentError
from .features.loading import load_features
from .features.tasks import make_task
from .features.watchdog import WATCHDOG
from .state.store import Store
from .switch.requirements import HOW_TO_START, too_old, why_unusable
from .systemd import feed_watchdog, notify

log = logging.getLogger(__name__)

_BRIDGE_TIMEOUT = 15.0


def run(main: Callable[[], Awaitable[None]]) -> None:
    """Runs `main` until it fails, or a signal asks for a stop."""

    async def until_stopped() -> None:
        asyncio.get_running_loop().set_task_factory(make_task)
        task = asyncio.ensure_future(main())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        log.info("stopped; the switch keeps its flows")

    # A thread that reads a large state must hand the interpreter back quickly, and a collection
    # must not walk the whole of that state every few thousand flows.
    sys.setswitchinterval(0.0005)
    WATCHDOG.install()
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    asyncio.run(until_stopped())


async def standalone(config: Config) -> None:
    async with opened(config) as engine:
        await serve(engine)


@asynccontextmanager
async def opened(config: Config) -> AsyncIterator[Engine]:
    """An engine with the stored state. It has not touched the switch yet."""
    check_socket_is_free(config.socket)
    store = Store(config.state_dir)
    try:
        engine = Engine(config, store, load_features(config))
    except BaseException:
        store.close()
        raise
    try:
        yield engine
    finally:
        await engine.store_writer.close()


async def serve(engine: Engine) -> None:
    """Takes the bridge over, and from then on answers on the control socket."""
    with suppress(OSError, OvsdbError):  # The engine reports a switch that does not answer.
        version = await asyncio.wait_for(engine.switch.appctl("version"), _BRIDGE_TIMEOUT)
        if cause := too_old(version):
            raise AgentError(cause)
    metrics = Metrics(engine)
    async with metrics.measuring():
        await _serve(engine, [*Api(engine).routes(), *metrics.routes()])


async def _serve(engine: Engine, routes: list[RouteDef]) -> None:
    running = asyncio.create_task(engine.run())
    watchdog = asyncio.create_task(feed_watchdog(engine))
    ready = asyncio.create_task(engine.in_control.wait())
    try:
        while not ready.done():
            await asyncio.wait(
                [running, ready], timeout=_BRIDGE_TIMEOUT, return_when=asyncio.FIRST_COMPLETED
            )
            if running.done():
                await running
            if engine.connection is None and not ready.done():
                raise AgentError(_no_bridge(engine))
        async with serving(routes, engine.config.socket):
            log.info("listening at %s", engine.config.socket)
            notify(f"READY=1\nSTATUS=In control of bridge {engine.config.bridge}")
            await running
    finally:
        notify("STOPPING=1")
        watchdog.cancel()
        ready.cancel()
        running.cancel()
        await asyncio.wait([running])


def _no_bridge(engine: Engine) -> str:
    path = engine.config.ovs_rundir / f"{engine.config.bridge}.mgmt"
    if path.exists() and not os.access(path, os.W_OK, effective_ids=True):
        return why_unusable(path, PermissionError())
    bridge = f"bridge {engine.config.bridge} with the {engine.switch.datapath} datapath"
    return (
        f"ovs-vswitchd has not made {bridge}. If it runs, its log says why; without the kernel "
        f"module, use --datapath netdev. If not: {HOW_TO_START}"
    )
