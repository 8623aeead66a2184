"""The source and a real engine without a switch, under a server that fails in chosen ways."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from portwright.agent import main as process
from portwright.neutron import source
from portwright.neutron.config.stock import Settings
from portwright.neutron.errors import Refused
from portwright.neutron.report import port_status as reporting
from portwright.neutron.rpc.objects import RULE

from .objects import CONFIG, group, hosted, level, network, port, resource, rule, segment


class Server:
    """It refuses the object types and the calls in `refusing`, and fails on the ports there."""

    def __init__(self, *database, refusing=()):
        self.database = list(database)
        self.refusing = set(refusing)
        self.refusals = 0
        self.up = set()

    async def listen(self, *callbacks):
        pass

    async def report_state(self, state):
        return "alive"

    async def hosted_ports(self, vnic_type):
        return hosted(self.database)

    async def pull(self, type_, **filters):
        self._answer(type_)
        found = (r for r in self.database if r.type == type_)
        return [r for r in found if r.id in filters.get("id", [r.id])]

    async def tunnel_peers(self, local_ip):
        self._answer("tunnel_sync")
        return ["192.0.2.2"]

    async def report_ports(self, ids, *, up, refresh):
        self.up.update(set(ids) - self.refusing if up else ())
        return [id_ for id_ in ids if id_ in self.refusing]

    def _answer(self, subject):
        if subject in self.refusing:
            self.refusals += 1
            raise Refused("ValueError")


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture
def running(tmp_path, monkeypatch):
    async def no_versions(cache):
        return {}

    monkeypatch.setattr(source, "installed_versions", no_versions)
    monkeypatch.setattr(source, "_BEFORE_RESYNC", 0)
    monkeypatch.setattr(source, "_RETRY_REFUSED", 0.02)
    monkeypatch.setattr(reporting, "_PAUSE_AFTER_FAILURE", 0.01)
    uplinks = replace(CONFIG.uplinks, l2_population=True)
    paths = {"state_dir": tmp_path, "socket": tmp_path / "s", "ovs_rundir": tmp_path}
    config = replace(CONFIG, uplinks=uplinks, datapath="dummy", **paths)

    @asynccontextmanager
    async def run(server):
        async with process.opened(config) as engine, asyncio.TaskGroup() as tasks:
            feed = source.Source(engine, server, Settings(), {"configurations": {}})
            task = tasks.create_task(feed.run())
            await until(feed.known.is_set)
            yield engine, feed
            task.cancel()

    return run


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
            assert ("a" in engine.state.ports, engine.fabric.peers) == (True, ())
            server.refusing.clear()
            await until(lambda: engine.fabric.peers)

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
