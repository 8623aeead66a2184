"""The source and a real engine without a switch, under a server that fails in chosen ways."""

import asyncio

import pytest

from portwright.agent import main as process
from portwright.agent.errors import AgentError
from portwright.agent.state.store import Store
from portwright.neutron import source
from portwright.neutron.report import port_status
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


@pytest.mark.parametrize("status", ["ACTIVE", "DOWN"])
def test_an_ha_routers_port_is_reported_ahead_of_a_whole_hosts_guests(running, status):
    gone = [port(f"gone{number}", status="ACTIVE") for number in range(30)]
    new = [port(f"new{number}") for number in range(30)]
    vrrp = port("vrrp", status=status, device_owner="network:router_ha_interface")

    async def scenario():
        server = Server(network(), group(), *gone, *new, vrrp)
        async with running(server) as (engine, _):
            for phase, ports in (("waiting", gone), ("complete", [*new, vrrp])):
                for each in ports:
                    engine.records.set(each.id, phase)
            await until(lambda: len(server.port_reports) == 61)
            assert server.port_reports[0] == ("vrrp", True)

    asyncio.run(scenario())


def test_an_ha_routers_port_keeps_its_place_through_an_outage(running, monkeypatch):
    monkeypatch.setattr(port_status, "_PAUSE_AFTER_FAILURE", 0.01)
    ports = [port(f"new{number}") for number in range(100)]
    ports.append(port("vrrp", device_owner="network:router_ha_interface"))

    async def scenario():
        server = Server(network(), group(), *ports, refusing=["update_device_list"])
        async with running(server) as (engine, _):
            for each in ports:
                engine.records.set(each.id, "complete")
            await until(lambda: server.refusals > 5)
            server.refusing.clear()
            await until(lambda: len(server.up) == len(ports))
            assert server.port_reports.index(("vrrp", True)) <= 20

    asyncio.run(scenario())


def test_many_ha_routers_ports_take_turns_with_a_new_guests(running):
    owner = {"device_owner": "network:router_ha_interface", "status": "ACTIVE"}
    ports = [*(port(f"vrrp{number}", **owner) for number in range(100)), port("new")]

    async def scenario():
        server = Server(network(), group(), *ports)
        async with running(server) as (engine, _):
            for each in ports:
                engine.records.set(each.id, "complete")
            await until(lambda: len(server.up) == len(ports))
            assert server.port_reports.index(("new", True)) <= 20

    asyncio.run(scenario())


def test_the_link_shows_an_outage_with_its_start_and_the_reports_that_wait(running):
    async def scenario():
        server = Server(network(), group(), port("a"))
        async with running(server, l2_population=False) as (engine, _):
            link = engine.source
            await until(lambda: link.status()["in_sync"])
            server.away = True
            engine.records.set("a", "complete")
            await until(lambda: not link.connected)
            cut_off = link.status()
            assert (cut_off["error"], cut_off["unsent_reports"]) == ("the broker is away", 1)
            assert cut_off["last_sync"] <= cut_off["since"]
            server.away = False
            await until(lambda: link.status()["in_sync"] and not link.unsent_reports())
            assert (server.up, link.last_sync > cut_off["since"]) == ({"a"}, True)

    asyncio.run(scenario())


def test_an_agent_whose_switch_hangs_does_not_report_itself_alive(running):
    async def scenario():
        server = Server()
        async with running(server, alive=False) as (engine, _):
            await until(lambda: server.asked_if_well > 2)
            assert (len(server.reports), engine.source.connected) == (1, True)

    asyncio.run(scenario())


@pytest.mark.parametrize(("ignored", "blames_clock"), [(1, False), (3, True)])
def test_only_reports_that_are_ignored_again_and_again_blame_the_clock(
    running, caplog, ignored, blames_clock
):
    async def scenario():
        server, answers = Server(), [None] * ignored

        async def report_state(state):
            return answers.pop() if answers else "alive"

        async with running(server) as (engine, _):
            server.report_state = report_state
            await until(lambda: not answers and engine.source.connected)

    asyncio.run(scenario())
    assert ("clock" in caplog.text) == blames_clock


def test_a_push_that_is_lost_without_a_sign_is_caught_by_the_periodic_resync(running, monkeypatch):
    monkeypatch.setattr(source, "_RESYNC_EVERY", 0.05)

    async def scenario():
        server = Server(network(), group(), port("a"), rule("r"))
        async with running(server) as (engine, _):
            server.database.pop()
            await until(lambda: not engine.state.security_groups["web"].rules)

    asyncio.run(scenario())


def test_a_resync_reports_again_only_what_the_server_lacks_and_one_port_for_its_table(running):
    async def scenario():
        ports = [port(id_, status="ACTIVE") for id_ in "abc"]
        server = Server(network(), group(), *ports, port("missed"))
        async with running(server) as (engine, _):
            for id_ in ("a", "b", "c", "missed"):
                engine.records.set(id_, "complete")
            await until(lambda: len(server.up) == 4)
            server.up.clear()
            server.reconnect()
            await until(lambda: "missed" in server.up and not engine.source.unsent_reports())
            assert len(server.up) <= 2

    asyncio.run(scenario())


def test_a_full_disk_blocks_no_revocation_and_the_store_catches_up(running, monkeypatch):
    def full(*arguments):
        raise AgentError("the disk is full")

    async def scenario():
        server = Server(network(), group(), port("a"), rule("r"), rule("s"))
        async with running(server) as (engine, _):
            monkeypatch.setattr(Store, "save", full)
            server.push(rule("r"), deleted=True)
            await until(lambda: len(engine.state.security_groups["web"].rules) == 1)
        async with process.opened(engine.config) as restarted:
            assert len(restarted.state.security_groups["web"].rules) == 2
            assert restarted.store_writer.is_behind
        async with running(server) as (engine, _):
            assert engine.store_writer.is_behind
            monkeypatch.setattr(Store, "save", save)
            await engine.store_writer.flush()
        async with process.opened(engine.config) as restarted:
            assert len(restarted.state.security_groups["web"].rules) == 1
            assert not restarted.store_writer.is_behind

    save = Store.save
    asyncio.run(scenario())
