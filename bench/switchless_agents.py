"""Many agents with the real Neutron source, store and broker connections, and no switch.

Each is a process of its own, forked from this one so that it need not import anything. Each of
the folders that are given has an `agent.ini` and a `ports.json`, and gets `agent.log` and
`status.json`. The ports count as ones that worked before the agent started, and that still do.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Collection
from pathlib import Path

import oslo_messaging._drivers.impl_rabbit  # noqa: F401
from msgspec.structs import replace

from portwright.agent import main as process
from portwright.agent.dataplane.tunnels import FdbEntry, Peer
from portwright.agent.engine import Engine
from portwright.agent.health import Link
from portwright.neutron.config.files import read_setup
from portwright.neutron.config.log import start_logging
from portwright.neutron.report.agent_state import agent_state
from portwright.neutron.rpc.client import Server
from portwright.neutron.source import Source

_STARTING_AT_ONCE = 4
_STATUS_EVERY = 1.0


def main() -> None:
    folders = [Path(name) for name in sys.argv[1:]]
    for number, folder in enumerate(folders):
        while sum(not (f / "status.json").exists() for f in folders[:number]) >= _STARTING_AT_ONCE:
            _end_if_one_has(os.waitpid(-1, os.WNOHANG))
            time.sleep(0.05)
        if os.fork() == 0:
            asyncio.run(_agent(folder))
    _end_if_one_has(os.wait())


def _end_if_one_has(child: tuple[int, int]) -> None:
    if child[0]:
        sys.exit(f"the agent with process id {child[0]} has ended")


async def _agent(folder: Path) -> None:
    files = ["--config-file", str(folder / "agent.ini"), "--log-file", str(folder / "agent.log")]
    setup = read_setup(files)
    start_logging(setup)
    config = replace(setup.config, state_dir=folder, socket=folder / "socket", ovs_rundir=folder)
    report = agent_state(config, setup.settings, {}, {}, setup.adapters.report())
    async with process.opened(config) as engine, asyncio.TaskGroup() as tasks:

        def complete(_: Collection[str] | None) -> None:
            for port in engine.state.ports.values():
                if config.is_local(port) and port.id not in engine.records.ports:
                    engine.records.set(port.id, "complete")

        switch = Link()
        switch.set_error(None)
        engine.reconciler.liveness.check = lambda: switch  # type: ignore[method-assign]
        engine.store_writer.established.update(json.loads((folder / "ports.json").read_text()))
        source = Source(engine, Server(setup), setup.settings, setup.adapters, report)
        source.listeners.append(complete)
        tasks.create_task(source.run())
        await source.known.wait()
        await _keep_status(engine, folder / "status.json")


async def _keep_status(engine: Engine, path: Path) -> None:
    link, state, written = engine.source, engine.state, None
    assert link is not None
    while True:
        entries = engine.tunnel_entries
        status = {
            "in_step": link.status()["in_sync"] and not link.unsent_reports(),
            "ports": set(state.ports),
            "rules": {rule.id for group in state.security_groups.values() for rule in group.rules},
            "remote_macs": {e.mac for e in entries if isinstance(e, FdbEntry) and e.mac},
            "peers": {entry.vtep for entry in entries if isinstance(entry, Peer)},
        }
        if status != written:
            written, draft = status, path.with_suffix(".new")
            draft.write_text(json.dumps(status, default=sorted))
            draft.replace(path)
        await asyncio.sleep(_STATUS_EVERY)


if __name__ == "__main__":
    main()
