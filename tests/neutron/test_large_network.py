"""From Neutron's message to the compiled flows, one more costs the same on a large network."""

import asyncio
import sys
from pathlib import Path

import portwright
from portwright.ovsdb import Interface

from .large_network import CHANGES, LargeNetwork
from .server import running, until

SOURCE = str(Path(portwright.__file__).parent)


def compile_all(plane):
    flows = 0
    while plane.step():
        flows += len(plane.manager.pending().flows)
        plane.manager.confirm()
    return flows


async def work(server, engine, change):
    """The flows that a change sends, and the lines of Portwright that it runs."""
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    def in_portwright(frame, event, argument):
        return trace if frame.f_code.co_filename.startswith(SOURCE) else None

    before = sys.gettrace()
    sys.settrace(in_portwright)
    try:
        await server.add(change, engine)
        return compile_all(engine.dataplane), lines
    finally:
        sys.settrace(before)


async def costs(folder, ports, peers):
    server = LargeNetwork(ports, peers)
    async with running(folder, server, report_interval=3600) as (engine, _):
        await until(lambda: engine.source.status()["in_sync"])
        await server.send_table(engine)
        tunnel = Interface("pw-vxlan", "pw-vxlan", "", 1, None, None, {})
        engine.dataplane.set_interfaces({tunnel.name: tunnel})
        assert compile_all(engine.dataplane) > 2 * ports
        return {change: await work(server, engine, change) for change in CHANGES}


def test_one_more_port_member_or_peer_costs_the_same_on_a_large_network(tmp_path):
    small = asyncio.run(costs(tmp_path / "small", 200, 20))
    large = asyncio.run(costs(tmp_path / "large", 2000, 700))
    for change in CHANGES:
        assert large[change][0] == small[change][0] <= 8, change
        # A new peer rewrites one of the flood list's buckets, with the other peers in it.
        assert large[change][1] <= (2 if change == "Peer" else 1.25) * small[change][1], change
    assert small["Member"][0] > small["Remote port"][0] > 0
