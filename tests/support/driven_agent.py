"""An agent under a source of the tests' own, built on `Engine` as Neutron's is.

late PEER  learns of a tunnel peer, and takes the bridge, only once it gets a line of input
faulty     has a listener that fails when a port is complete
"""

import asyncio
import sys
from pathlib import Path

from portwright.agent import main as process
from portwright.agent.config import load_config
from portwright.agent.dataplane.tunnels import Peer
from portwright.agent.errors import AgentError
from portwright.agent.logs import log_to_stderr


def fail_on_complete(_, record):
    if record and record.phase == "complete":
        raise KeyError("a slip")


async def main(path, datapath, mode, *peers):
    async with process.opened(load_config(Path(path), datapath=datapath)) as engine:
        if mode == "faulty":
            engine.records.listeners.append(fail_on_complete)
        else:
            print("waiting for the source", flush=True)
            await asyncio.to_thread(sys.stdin.readline)
            await engine.change_tunnels({Peer("vxlan", vtep): True for vtep in peers})
        await process.serve(engine)


if __name__ == "__main__":
    log_to_stderr("info", "text")
    try:
        process.run(lambda: main(*sys.argv[1:]))
    except AgentError as error:
        sys.exit(str(error))
