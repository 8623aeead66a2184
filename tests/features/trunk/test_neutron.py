"""Neutron's trunks on a real switch, under a stand-in for the server."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from portwright.neutron import source as source_module
from portwright.neutron.adapter import task as task_module
from portwright.neutron.adoption.host import DeviceWatch
from portwright.testing import Sandbox, frames
from tests.neutron.objects import HERE, binding, group, resource, rule, segment
from tests.neutron.server import running, until
from tests.neutron.trunk_server import BRIDGE, Trunks, TrunkServer, address, numbered, parent

PEER = 6000


@pytest.fixture
def box(monkeypatch):
    monkeypatch.setattr(source_module, "_BEFORE_RESYNC", 0)
    with Sandbox(rootless=True) as box:
        box.add_bridge()
        box.add_bridge("br-ex")
        box.peer = box.add_wire("peer")
        box.vsctl("add-br", BRIDGE, "--", "set", "Bridge", BRIDGE, "datapath_type=dummy")
        box.guest = box.add_wire(None, bridge=BRIDGE)
        yield box


def server_with(*subports, **options):
    peer = numbered("peer", PEER, security={"port_security_enabled": False}, groups=())
    return TrunkServer(peer, subports=subports, **options)


@asynccontextmanager
async def agent(box, server):
    async with running(box.rundir, server, Trunks) as (engine, source):
        await source.ready_for_adoption()
        watch = DeviceWatch(engine.config, source.devices_changed)
        tasks = [asyncio.create_task(job) for job in (engine.run(), watch.run())]
        try:
            await until(lambda: phase(engine, "peer") == "complete")
            yield engine
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def phase(engine, id_):
    record = engine.records.ports.get(id_)
    return record and record.phase


def vlans_reached(box, *numbers, port=7):
    """The VLANs in which the guest gets a datagram for each of these subports."""
    box.settle()
    probes = [frames.udp(address(PEER), address(number), port) for number in numbers]
    arrived = box.exchange(box.peer, probes, [box.guest]).get(box.guest, [])
    return sorted(int.from_bytes(frame[14:16]) for frame in arrived if frame[12:14] == b"\x81\0")


async def has_status(server, status):
    await until(lambda: server.statuses[-1:] == [status])


def test_a_trunk_is_active_only_once_50_new_subports_pass_traffic(box):
    """LP 2095152, LP 1828375."""

    async def scenario():
        server, numbers = server_with(), list(range(1, 51))
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            server.may_bind.clear()
            server.statuses.clear()
            for number in numbers:
                server.add(number)
            await has_status(server, "BUILD")
            server.may_bind.set()
            await has_status(server, "ACTIVE")
            assert (vlans_reached(box, *numbers), vlans_reached(box, *numbers, port=8)) == (
                numbers,
                [],
            )
            assert "ACTIVE" not in " ".join(server.statuses).rpartition("BUILD")[0]
            assert engine.features["trunk"].status()["lines"][0].endswith("subports: 50")

    asyncio.run(scenario())


def test_a_subport_works_before_it_is_bound_and_is_reported_after(box):
    async def scenario():
        server = server_with()
        server.may_bind.clear()
        for number in (1, 2, 3):
            server.add(number)
        # Neutron has a choice of segments for the second, and the third's owner has no filters.
        segments = [segment("one", segmentation_id=8), segment("two", segmentation_id=9)]
        server.push(resource("Network", "routed", segments=segments))
        server.move(2, None, network_id="routed")
        server.move(3, None, device_owner="network:dhcp")
        async with agent(box, server) as engine:
            await until(lambda: phase(engine, "s1") == "complete" and "peer" in server.up)
            assert (vlans_reached(box, 1, 2, 3), vlans_reached(box, 1, port=8)) == ([1], [])
            assert (phase(engine, "s2"), phase(engine, "s3")) == (None, None)
            assert ("s1" in server.up, "ACTIVE" in server.statuses) == (False, False)
            server.may_bind.set()
            await until(lambda: server.up >= {"parent", "s1", "s2", "s3"})
            await has_status(server, "ACTIVE")

    asyncio.run(scenario())


def test_a_subport_that_works_unbound_closes_when_it_is_removed_or_its_binding_fails(box):
    async def scenario():
        server = server_with()
        server.may_bind.clear()
        for number in (1, 2, 3):
            server.add(number)
        async with agent(box, server) as engine:
            await until(lambda: {phase(engine, f"s{n}") for n in (1, 2, 3)} == {"complete"})
            assert vlans_reached(box, 1, 2, 3) == [1, 2, 3]
            server.remove(1)
            failed = [binding(HERE, vif_type="binding_failed")]
            server.move(2, HERE, bindings=failed, binding_levels=[])
            await until(lambda: (phase(engine, "s1"), phase(engine, "s2")) == (None, "error"))
            assert vlans_reached(box, 1, 2, 3) == [3]

    asyncio.run(scenario())


def test_a_restart_opens_no_subport_that_the_trunk_has_lost_meanwhile(box):
    async def scenario():
        server = server_with(1, 2, 3)
        async with agent(box, server):
            await has_status(server, "ACTIVE")
        server.topics.clear()
        server.may_bind.clear()
        server.remove(1)
        server.remove(2)
        server.move(1, None)
        server.move(2, "there")
        server.move(3, None)
        server.refusing.add("SubPort")
        async with agent(box, server) as engine:
            await until(lambda: phase(engine, "s3") == "complete")
            assert set(engine.state.of_kind("subports")) == {"s3"}
            await until(lambda: vlans_reached(box, 1, 2, 3) == [3])

    asyncio.run(scenario())


def test_a_task_that_is_started_again_does_not_bring_a_removed_subport_back(box):
    async def scenario():
        async def fail(*_, **__):
            del server.call
            raise RuntimeError("a fault")

        server = server_with(1)
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            server.remove(1)
            await has_status(server, "ACTIVE")
            server.refusing.update(("Trunk", "SubPort"))
            server.call = fail
            server.push(parent(2))
            await until(lambda: server.refusals)
            assert not engine.state.of_kind("subports")
            server.refusing.clear()
            server.add(2)
            await until(
                lambda: [phase(engine, "s1"), phase(engine, "s2")] == ["waiting", "complete"]
            )
            assert vlans_reached(box, 1, 2) == [2]

    asyncio.run(scenario())


def test_a_removal_is_followed_even_if_the_task_falls_behind_and_loses_its_push(box, monkeypatch):
    monkeypatch.setattr(task_module, "_MAX_EVENTS", 50)

    async def scenario():
        server = server_with(1, 2)
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            server.remove(1)
            for _ in range(100):
                server.announce({"port_id": "far", "trunk_id": "another"}, deleted=False)
            await until(lambda: phase(engine, "s1") == "waiting")
            assert vlans_reached(box, 1, 2) == [2]

    asyncio.run(scenario())


def test_an_unbound_port_that_is_no_subport_stays_closed(box):
    async def scenario():
        server = server_with(1)
        server.move(2, None)
        box.add_wire("s2")
        async with agent(box, server) as engine:
            await until(lambda: "s2" in engine.state.ports and "parent" in server.up)
            await until(lambda: phase(engine, "s1") == "complete")
            assert (phase(engine, "s2"), vlans_reached(box, 1)) == (None, [1])

    asyncio.run(scenario())


def test_pushes_that_are_late_or_lost_leave_the_subports_as_the_server_has_them(box):
    async def scenario():
        server = server_with(1, 2, 3)
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            old = server.members[1]
            server.remove(1)
            server.announce(old, deleted=False)
            server.announce(server.members[2], deleted=True)
            # The new holder of a VLAN is heard of, and the leaving of its last one is not.
            server.remove(3, heard=False)
            server.add(4, vlan=3)
            await until(lambda: phase(engine, "s4") == "complete")
            await until(lambda: {phase(engine, "s1"), phase(engine, "s3")} == {"waiting"})
            assert [vlans_reached(box, number) for number in (1, 2, 3, 4)] == [[], [2], [], [3]]

            server.remove(2, heard=False)
            server.add(5, heard=False)
            server.reconnect()
            await until(
                lambda: [phase(engine, "s2"), phase(engine, "s5")] == ["waiting", "complete"]
            )
            await has_status(server, "ACTIVE")
            assert vlans_reached(box, 2, 4, 5) == [3, 5]

    asyncio.run(scenario())


def test_a_restart_keeps_the_pairs_and_follows_what_changed_meanwhile(box):
    """LP 1623708, LP 1649887."""

    def row():
        return box.vsctl("get", "Interface", "spi-s1", "_uuid", "external_ids")

    async def scenario():
        server = server_with(1, 2)
        async with agent(box, server):
            await has_status(server, "ACTIVE")
            await until(lambda: address(1).mac in row())
        kept = row()
        server.topics.clear()
        server.remove(2)
        server.add(3)
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            await until(lambda: phase(engine, "s2") == "waiting")
            assert (vlans_reached(box, 1, 2, 3), set(server.bound)) == ([1, 3], {"s3"})
        assert row() == kept

    asyncio.run(scenario())


def test_an_invalid_subport_harms_only_itself_and_shows_in_the_status(box):
    async def scenario():
        server = server_with(1)
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            server.add(2, vlan=4095)
            await has_status(server, "DEGRADED")
            (problem,) = engine.features["trunk"].status()["problems"]
            assert problem.startswith("subport s2: it is not wired: segmentation_id")
            assert (vlans_reached(box, 1, 2), phase(engine, "parent")) == ([1], "complete")
            server.remove(2)
            await has_status(server, "ACTIVE")

    asyncio.run(scenario())


def test_a_migrations_target_opens_the_subports_and_binds_them_only_once_the_guest_is_here(box):
    """LP 1914747, LP 1997025."""

    async def scenario():
        server = server_with(1, 2, host="there")
        async with agent(box, server):
            server.push(parent(2, "there", migrating_to=HERE))
            await until(lambda: "parent" in server.up)
            await has_status(server, "ACTIVE")
            assert (vlans_reached(box, 1, 2), server.bound) == ([1, 2], [])
            assert vlans_reached(box, 1, 2, port=8) == []
            server.push(parent(3))
            await until(lambda: server.bound)
            await has_status(server, "ACTIVE")
            assert (vlans_reached(box, 1, 2), set(server.bound)) == ([1, 2], {"s1", "s2"})

    asyncio.run(scenario())


def test_a_migrations_target_passes_nothing_to_a_subport_whose_rules_have_not_arrived(box):
    async def scenario():
        async def pull(type_, **filters):
            if type_ == "SecurityGroupRule" and filters.get("security_group_id") == ["late"]:
                await may_answer.wait()
            return await usual(type_, **filters)

        server, may_answer = server_with(1, host="there"), asyncio.Event()
        usual, server.pull = server.pull, pull
        server.push(group("late"))
        echo = {"protocol": "udp", "port_range_min": 7, "port_range_max": 7}
        server.push(rule("late-echo", "late", **echo))
        server.move(1, "there", groups=("late",))
        async with agent(box, server) as engine:
            server.push(parent(2, "there", migrating_to=HERE))
            await until(lambda: phase(engine, "s1") == "provider")
            assert (vlans_reached(box, 1), vlans_reached(box, 1, port=8)) == ([], [])
            may_answer.set()
            await until(lambda: phase(engine, "s1") == "complete")
            assert (vlans_reached(box, 1), vlans_reached(box, 1, port=8)) == ([1], [])

    asyncio.run(scenario())


def test_a_migrations_source_keeps_the_subports_open_and_takes_them_back_if_it_is_called_off(box):
    """LP 1988549."""

    async def scenario():
        server = server_with(1)
        async with agent(box, server) as engine:
            await has_status(server, "ACTIVE")
            server.push(parent(2, migrating_to="there"))
            server.move(1, "there")  # As a stock agent on the target does.
            await until(lambda: "migrating_to" in engine.state.ports["parent"].profile)
            server.add(2, host="there")
            await until(lambda: phase(engine, "s2") == "complete")
            assert (vlans_reached(box, 1, 2), "s1" in server.bound) == ([1, 2], False)
            assert vlans_reached(box, 1, 2, port=8) == []
            server.push(parent(3))
            await until(lambda: "s1" in server.bound)
            await has_status(server, "ACTIVE")

            server.push(parent(4, "there"))
            await until(lambda: not engine.state.of_kind("subports"))
            await until(lambda: phase(engine, "s1") == "waiting")
            assert vlans_reached(box, 1) == []

    asyncio.run(scenario())
