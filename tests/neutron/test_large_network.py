"""From Neutron's message to the compiled flows, one more costs the same on a large network."""

import asyncio
import sqlite3
import sys
from pathlib import Path

import pytest

import portwright
from portwright.ovsdb import Interface

from .large_network import CHANGES, LargeNetwork
from .server import running, until

SOURCE = str(Path(portwright.__file__).parent)


@pytest.fixture
def statements(monkeypatch):
    """The SQL that the store runs, with its values."""
    seen, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(seen.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    return seen


def compile_all(plane):
    flows = 0
    while plane.step():
        flows += len(plane.manager.pending().flows)
        plane.manager.confirm()
    return flows


async def work(server, engine, change, statements):
    """The flows that a change sends, the lines of Portwright that it runs, and what it stores."""
    lines = 0
    statements.clear()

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
        return compile_all(engine.dataplane), lines, sum(map(len, statements))
    finally:
        sys.settrace(before)


async def costs(folder, ports, peers, statements):
    server = LargeNetwork(ports, peers)
    async with running(folder, server, report_interval=3600) as (engine, _):
        await until(lambda: engine.source.status()["in_sync"])
        await server.send_table(engine)
        tunnel = Interface("pw-vxlan", "pw-vxlan", "", 1, None, None, {})
        engine.dataplane.set_interfaces({tunnel.name: tunnel})
        assert compile_all(engine.dataplane) > 2 * ports
        return {change: await work(server, engine, change, statements) for change in CHANGES}


def test_one_more_port_member_or_peer_costs_the_same_on_a_large_network(tmp_path, statements):
    small = asyncio.run(costs(tmp_path / "small", 200, 20, statements))
    large = asyncio.run(costs(tmp_path / "large", 2000, 700, statements))
    for change in CHANGES:
        assert large[change][0] == small[change][0] <= 8, change
        # A new peer rewrites one of the flood list's buckets, with the other peers in it.
        assert large[change][1] <= (2 if change == "Peer" else 1.25) * small[change][1], change
        assert 0 < large[change][2] <= 1.1 * small[change][2], change
    assert small["Member"][0] > small["Remote port"][0] > 0
