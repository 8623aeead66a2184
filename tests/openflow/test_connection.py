"""Bundles, packets, the monitor and loss, on a real switch; a bad peer, on a socket of our own."""

import asyncio

import pytest

from portwright import openflow as of
from portwright.openflow import actions as a
from portwright.openflow import fields as f
from tests.openflow.test_messages import UDP, flow, places

LACKS_PREREQUISITE = flow(0, 9, terms=[f.TCP_DST.eq(80)])
HELLO = bytes.fromhex("0600000800000000")


def many(count, table=1):
    return [flow(table, 1, terms=[f.METADATA.eq(n)]) for n in range(count)]


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, 60)


def test_a_rejected_message_leaves_nothing_of_its_bundle(bridge):
    bridge.commit(flow(5, 5))
    with pytest.raises(of.Rejected, match="message 601: OFPBMC_BAD_PREREQ") as caught:
        bridge.commit(of.delete_flows(), *many(600), LACKS_PREREQUISITE, flow(2, 2))
    assert caught.value.errors == [(601, "OFPBMC_BAD_PREREQ")]
    bridge.commit(flow(6, 6))
    assert places(bridge) == [(5, 5), (6, 6)]


def test_a_failure_at_commit_names_its_message(bridge):
    with pytest.raises(of.Rejected) as caught:
        bridge.commit(flow(1, 1), flow(1, 2, actions=[a.Group(404)]), flow(1, 3))
    assert caught.value.errors == [(1, "OFPBAC_BAD_OUT_GROUP")]
    assert places(bridge) == []


def test_a_bundle_is_applied_in_order(bridge):
    group = of.put_group(1, of.GroupSpec("all", ()).encode())
    bridge.commit(flow(1, 1), of.delete_flows(), group, flow(1, 2, actions=[a.Group(1)]))
    assert places(bridge) == [(1, 2)]


def test_unbundled_messages_fail_alone(bridge):
    with pytest.raises(of.Rejected) as caught:
        bridge.send(flow(1, 1), LACKS_PREREQUISITE, of.modify_meter(9, bytes(2)), flow(1, 2))
    assert caught.value.errors == [(1, "OFPBMC_BAD_PREREQ"), (2, "OFPMMFC_UNKNOWN_METER")]
    assert places(bridge) == [(1, 1), (1, 2)]


def test_a_flood_of_errors_does_not_deadlock(bridge):
    with pytest.raises(of.Rejected) as caught:
        bridge.commit(*[LACKS_PREREQUISITE] * 20_000)
    assert [index for index, _ in caught.value.errors] == list(range(20_000))


def test_small_bundles_overtake_a_large_one_and_fail_alone(bridge):
    async def scenario():
        large = asyncio.create_task(bridge.connection.commit(many(30_000)))
        await asyncio.sleep(0)
        with pytest.raises(of.Rejected):
            await bridge.connection.commit([LACKS_PREREQUISITE])
        await bridge.connection.commit([flow(2, 2)])
        assert not large.done()
        await large

    bridge.run(scenario())
    assert len({entry.key for entry in bridge.dump()}) == 30_001


def test_a_commit_cancelled_while_filling_changes_nothing(bridge):
    async def scenario():
        task = asyncio.create_task(bridge.connection.commit(many(2000)))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        task.cancel()
        await bridge.connection.commit([flow(2, 2)])

    bridge.run(scenario())
    assert places(bridge) == [(2, 2)]


def test_a_packet_comes_back_with_its_context(bridge):
    async def scenario():
        packets = asyncio.Queue()
        connection = await of.Connection.open(bridge.path, packets.put_nowait)
        await connection.configure()
        await connection.commit([flow(4, 1, 0xAB, actions=[a.Controller(b"why")])])
        connection.post(of.packet_out(UDP, [a.SetField(f.XREGS[2], 7 << 40), a.Resubmit(4)]))
        packet = await soon(packets.get())
        connection.close()
        return packet

    packet = bridge.run(scenario())
    assert (packet.frame, packet.userdata, packet.table, packet.cookie) == (UDP, b"why", 4, 0xAB)
    assert {f.XREGS[2].eq(7 << 40), f.IN_PORT.eq(f.PORT_CONTROLLER)} <= set(packet.terms)


def test_configuring_sets_the_fragment_mode(bridge):
    bridge.ofctl("set-frags", "drop")
    assert bridge.run(bridge.connection.fragment_mode()) == "drop"
    bridge.run(bridge.connection.configure())
    assert bridge.run(bridge.connection.fragment_mode()) == "nx-match"
    assert bridge.ofctl("get-frags").strip() == "nx-match"


def test_the_monitor_reports_only_the_changes_of_others(bridge):
    tables = asyncio.Queue()
    bridge.commit(flow(1, 9))
    bridge.run(bridge.connection.monitor(tables.put_nowait))
    bridge.commit(*many(3000), flow(7, 1), flow(8, 1))
    bridge.commit(flow(1, 9, actions=[a.Output(1)]))
    bridge.send(of.delete_flows(table=1))
    for table, command, text in [
        (6, "add-flow", "table=6,actions=drop"),
        (7, "mod-flows", "table=7,actions=output:1"),
        (8, "del-flows", "table=8"),
    ]:
        bridge.ofctl(command, text)
        assert bridge.run(soon(tables.get())) == table
    assert tables.empty()


def test_a_callback_that_raises_does_not_end_the_connection(bridge):
    async def scenario():
        reports = asyncio.Queue()
        asyncio.get_running_loop().set_exception_handler(lambda _, what: reports.put_nowait(what))
        await bridge.connection.monitor(lambda table: 1 / 0)
        bridge.ofctl("add-flow", "table=6,priority=1,actions=drop")
        return await soon(reports.get())

    assert isinstance(bridge.run(scenario())["exception"], ZeroDivisionError)
    assert places(bridge) == [(6, 1)]


def test_loss_fails_pending_and_later_calls(sandbox):
    async def scenario():
        connection = await of.Connection.open(sandbox.rundir / f"{sandbox.bridge}.mgmt")
        pending = asyncio.create_task(connection.commit(many(20_000)))
        await asyncio.sleep(0)
        sandbox.restart_vswitchd()
        await soon(connection.closed)
        for call in (pending, connection.commit([]), connection.send([]), connection.dump_flows()):
            with pytest.raises(ConnectionError):
                await soon(call)
        with pytest.raises(ConnectionError):
            connection.post(flow(0, 0))

    sandbox.add_bridge()
    asyncio.run(scenario())


def test_a_bridge_without_openflow_15_is_named_as_such(sandbox):
    sandbox.add_bridge()
    sandbox.vsctl("set", "Bridge", sandbox.bridge, "protocols=OpenFlow10,OpenFlow13")
    with pytest.raises(of.ProtocolError, match="add OpenFlow15 to the bridge's protocols"):
        asyncio.run(of.Connection.open(sandbox.rundir / f"{sandbox.bridge}.mgmt"))


def test_echoes_are_answered_and_junk_ends_the_connection(tmp_path):
    async def scenario():
        peers = asyncio.Queue()
        path = tmp_path / "s"
        async with await asyncio.start_unix_server(lambda *ends: peers.put_nowait(ends), path):
            opening = asyncio.create_task(of.Connection.open(path))
            reader, writer = await peers.get()
            writer.write(HELLO + bytes.fromhex("0602000a00000007 abcd"))
            connection = await opening
            assert (await reader.readexactly(26))[16:] == bytes.fromhex("0603000a00000007 abcd")
            writer.write(bytes.fromhex("0602000400000000"))
            with pytest.raises(ConnectionError, match="less than its header"):
                await connection.dump_flows()
            writer.close()

    asyncio.run(soon(scenario()))
