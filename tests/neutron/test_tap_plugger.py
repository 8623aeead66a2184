"""Attaching Nova's taps by vendors' edges, under the real engine and on a real switch."""

import sys

from portwright.testing import wait_until
from tests.support.packages import install

EDGES = """
import asyncio
from portwright.plug import OvsInterface, Step, TapDevice, VifEdge

class Good(VifEdge):
    takes, filters = (TapDevice,), True

    def attach(self, vif, end):
        yield OvsInterface.of(vif, end.name)

class Raising(Good):
    def attach(self, vif, end):
        raise KeyError("lane")

class Hang(Step):
    async def apply(self, machine, changes):
        print("hanging", flush=True)
        await asyncio.Event().wait()

    async def remove(self, machine):
        return False

class Hanging(Good):
    def attach(self, vif, end):
        yield Hang()

class Undeclared(VifEdge):
    filters = True
"""
AGENT = """
import asyncio, sys
from pathlib import Path
from portwright.agent import main as process
from portwright.agent.config import load_config
from portwright.agent.logs import log_to_stderr
from portwright.neutron.tap_plugger import Attacher

async def main():
    async with process.opened(load_config(Path(sys.argv[1]), datapath=sys.argv[2])) as engine:
        await asyncio.gather(Attacher(engine).run(), process.serve(engine))

log_to_stderr("info", "text")
process.run(main)
"""
NAMES = ("raising", "hanging", "undeclared", "good")


def port(number, edge):
    details = {"vif_edge": edge, "port_filter": True}
    binding = {"binding:vif_type": "tap", "binding:vif_details": details}
    return {"id": edge, "network_id": "net", "mac_address": f"fa:16:3e:00:00:0{number}"} | binding


def test_a_faulty_edge_fails_only_its_own_port(sandbox, tmp_path, monkeypatch):
    install(tmp_path, EDGES, vif_edges={name: name.title() for name in NAMES})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    agent = sandbox.start_agent(config="")
    agent.apply({"networks": [{"id": "net"}], "ports": list(map(port, range(4), NAMES))})
    agent.stop()

    def make_tap(name):
        sandbox.run("ip", "link", "add", f"tap{name}", "type", "veth", "peer", f"far{name}")

    for name in NAMES[:-1]:
        make_tap(name)
    settings, log = sandbox.directory / "agent.toml", sandbox.directory / "agent.log"
    process = sandbox.spawn(sys.executable, "-c", AGENT, settings, sandbox.datapath, log=log)
    wait_until(lambda: "hanging\n" in agent.log or process.poll(), "the edge to hang")
    assert process.poll() is None, agent.log
    make_tap("good")
    wait_until(lambda: "attached port good" in agent.log, "the good port")
    assert sandbox.vsctl("list-ports", sandbox.bridge) == "tapgood"
    assert "port raising cannot be attached: VIF edge raising failed: KeyError" in agent.log
    assert "port undeclared cannot be attached" in agent.log
