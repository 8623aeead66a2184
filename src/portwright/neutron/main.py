"""`portwright-neutron-agent`: the agent on the stock agent's own files and arguments."""

import asyncio
import logging
import os
import signal
import sys
from importlib.metadata import version
from typing import NoReturn

from portwright.agent import main as process
from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError, ConfigError
from portwright.agent.retry import retry
from portwright.model import InvalidState, printable
from portwright.pipeline import PipelineError

from .adoption.adopt import check_host, keep_host_reachable, mark_adoption, retire_stock
from .adoption.host import DeviceWatch, survey
from .config.files import Setup, read_setup
from .config.log import start_logging
from .config.policy_files import read_policy
from .config.redact import without_credentials
from .config.stock import Settings
from .report.agent_state import agent_state
from .rpc.objects import Fields
from .source import Source
from .tap_plugger import Attacher, usable_edges

log = logging.getLogger(__name__)

_READ_ONLY = (
    "this agent's state comes from Neutron. Change it there, or edit the policy_files "
    "and send the agent SIGHUP"
)


def main() -> NoReturn:
    status = 0
    try:
        setup = read_setup(sys.argv[1:])
        if setup.unsupported:
            raise ConfigError("\n".join(setup.unsupported))
        start_logging(setup)
        process.run(lambda: _agent(setup))
    except Exception as error:
        status = _report(error)
    # oslo.messaging's threads would keep the process for as long as the broker is away.
    logging.shutdown()
    os._exit(status)


def _report(error: BaseException) -> int:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, AgentError | ConfigError | InvalidState | PipelineError):
        log.critical("the agent has failed; the switch keeps its flows", exc_info=error)
        return 1
    lines = map(str, error.problems) if isinstance(error, InvalidState) else str(error).split("\n")
    for line in lines:
        print(f"portwright: {printable(without_credentials(line))}", file=sys.stderr)
    return 1 if isinstance(error, AgentError) else 2


async def _agent(setup: Setup) -> None:
    from .rpc.client import Server

    config, settings = setup.config, setup.settings
    policy, server = read_policy(settings.policy_files), Server(setup)
    found = await survey(config)
    own, of_features = _own_report(settings), setup.adapters.report()
    report = agent_state(config, settings, found.capabilities, own, of_features)
    owner = await check_host(config, settings, found)
    async with process.opened(config) as engine:
        engine.read_only = _READ_ONLY
        has_state = bool(engine.state.ports)
        await mark_adoption(config, settings, found, owner, has_state=has_state)
        source = Source(engine, server, settings, setup.adapters, report)
        attacher = Attacher(engine)
        source.listeners.append(attacher.follow)
        source.devices_changed({i.iface_id or "": True for i in found.interfaces})
        await source.impose(policy)
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in (source, attacher, DeviceWatch(config, source.devices_changed)):
                    tasks.create_task(job.run())
                tasks.create_task(_reload_on_signal(source, settings))
                tasks.create_task(_finish_adoption(engine, settings))
                if owner == "another" or not has_state or engine.store_writer.is_behind:
                    log.info("the switch stays as it is until Neutron has sent this host's state")
                    meanwhile = tasks.create_task(keep_host_reachable(config))
                    await source.ready_for_adoption()
                    meanwhile.cancel()
                await process.serve(engine)
        finally:
            await server.close()


def _own_report(settings: Settings) -> Fields:
    edges = usable_edges()
    if settings.vif_edge not in (None, *edges):
        raise ConfigError(f"[portwright] vif_edge: expected one of {', '.join(edges)}")
    return {"version": version("portwright"), "vif_edges": edges, "vif_edge": settings.vif_edge}


async def _finish_adoption(engine: Engine, settings: Settings) -> None:
    await engine.in_control.wait()
    await retry(lambda: retire_stock(engine.config, settings), (AgentError,))


async def _reload_on_signal(source: Source, settings: Settings) -> None:
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
    while await asked.wait():
        asked.clear()
        try:
            await source.impose(await asyncio.to_thread(read_policy, settings.policy_files))
            log.info("read the policy files again")
        except (InvalidState, AgentError) as error:
            log.error("the policy files are refused, and the old policy stands: %s", error)
        source.resync()
