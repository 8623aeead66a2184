"""The source and a real engine without a switch, under a server that fails in chosen ways."""

import asyncio

import pytest

from portwright.neutron.rpc.objects import RULE

from .objects import CONFIG, group, level, network, port, resource, rule, segment
from .server import Server, until


def test_a_lost_deletion_is_caught_up_with_though_the_server_refuses_at_first(running):
    async def scenario():
        server = Server(network(), group(), port("a"), rule("r"))
        async with running(server) as (engine, feed):
            server.database.pop()
            server.refusing.add(RULE)
            feed.resync()
            await until(lambda: server.refusals)
            assert engine.state.security_groups["web"].rules
            server.refusing.clear()
            await until(lambda: not engine.state.security_groups["web"].rules)

    asyncio.run(scenario())


def test_ports_do_not_wait_for_a_server_that_refuses_our_tunnel_address(running):
    async def scenario():
        server = Server(network(), group(), port("a"), refusing=["tunnel_sync"])
        async with running(server) as (engine, _):
            assert ("a" in engine.state.ports, engine.tunnel_entries) == (True, set())
            server.refusing.clear()
            await until(lambda: engine.tunnel_entries)

    asyncio.run(scenario())


@pytest.mark.parametrize("network_id", ["net", "flat"])
def test_a_port_whose_report_always_fails_holds_up_no_other(running, network_id):
    flat = segment(network_type="flat", physical_network="physnet", segmentation_id=None)
    where = {"binding_levels": [level(CONFIG.host, flat)]} if network_id == "flat" else {}
    ports = port("bad"), port("good", network_id=network_id, status="ACTIVE", **where)

    async def scenario():
        server = Server(network(), resource("Network", "flat"), group(), *ports, refusing=["bad"])
        async with running(server) as (engine, _):
            for id_ in ("bad", "good"):
                engine.records.set(id_, "complete")
            await until(lambda: "good" in server.up)

    asyncio.run(scenario())
