"""A resync after a gap waits for a prompt server, fetches little, and misses nothing."""

import asyncio
from datetime import UTC, datetime

import pytest

from portwright.neutron.rpc.objects import GROUP, PORT, RULE
from portwright.neutron.sync import pacing
from portwright.neutron.sync.baselines import LARGE
from tests.neutron.objects import group, network, port, resource, rule, wire
from tests.neutron.server import Server, until

VIP = [wire("AllowedAddressPair", ip_address="10.9.9.9", mac_address="fa:16:3e:00:00:01")]


def member(id_, ip, revision=1, groups=("crowd",), **fields):
    return port(id_, revision, host="there", groups=groups, ip=ip, **fields)


def just_now():
    return {"updated_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}


def cloud():
    """One local port, in a large group that names another large group."""
    rules = [rule(f"r{n}", remote_ip_prefix=f"10.1.{n}.0/24") for n in range(LARGE + 5)]
    members = [member(f"m{n}", f"10.2.0.{n}") for n in range(1, LARGE + 5)]
    members += [member(f"ha{n}", f"10.3.0.{n}", allowed_address_pairs=VIP) for n in (1, 2)]
    named = rule("named", remote_group_id="crowd")
    return Server(network(), group(), group("crowd"), port("a"), named, *rules, *members)


def lose(server, *put, gone=()):
    """Changes the database without a push."""
    ids = {*gone, *(each.id for each in put)}
    server.database = [*(each for each in server.database if each.id not in ids), *put]


async def resync(server, engine, start=None):
    await until(lambda: engine.source.status()["in_sync"])
    server.sent.clear()
    (start or server.reconnect)()
    await until(lambda: server.sent[GROUP] and engine.source.status()["in_sync"])


def assert_in_step(server, engine):
    ports = {p.id: p.fields["fixed_ips"][0]["ip_address"] for p in server.database if p.groups}
    assert {p.id: p.fixed_ips[0].ip_address for p in engine.state.ports.values()} == ports
    rules = {each.id for each in server.database if each.type == RULE}
    assert {each.id for each in engine.state.security_groups["web"].rules} == rules


def after_gap(running, server, meanwhile=lambda: None):
    async def scenario():
        async with running(server) as (engine, _):
            await until(lambda: engine.source.status()["in_sync"])
            meanwhile()
            await resync(server, engine)
            assert_in_step(server, engine)

    asyncio.run(scenario())
    return server.sent


def test_unchanged_rules_and_members_are_fetched_only_by_a_full_fetch(running):
    async def scenario():
        server = cloud()
        async with running(server) as (engine, source):
            for start in (None, None, source.resync, None):
                await resync(server, engine, start)
                if start:
                    assert min(server.sent[RULE], server.sent[PORT]) > LARGE
                else:
                    assert (server.sent[RULE], server.sent[PORT]) == (0, 1)
                assert_in_step(server, engine)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("put", "gone"),
    [
        ([], ["m1"]),
        ([], ["ha1"]),
        ([member("m1", "10.2.0.1", 2, groups=(), **just_now())], []),
        ([member("m1", "10.4.0.1", 2, **just_now())], []),
        ([member("new", "10.4.0.1", **just_now())], []),
        ([member("heir", "10.2.0.1", **just_now())], ["m1"]),
    ],
    ids=["deleted", "shared a VIP", "left", "new address", "new", "replaced at its address"],
)
def test_a_missed_change_of_one_member_is_fetched_alone(running, put, gone):
    server = cloud()
    assert after_gap(running, server, lambda: lose(server, *put, gone=gone))[PORT] <= 3


def test_a_new_member_is_found_though_the_servers_clock_is_far_behind(running):
    server = cloud()
    new = member("new", "10.4.0.1", updated_at="2001-01-01T00:00:00Z")
    after_gap(running, server, lambda: lose(server, new))


def test_a_lost_address_is_found_though_only_another_port_asks_for_its_ethertype(running):
    def dual(revision, *addresses):
        fixed_ips = [wire("IPAllocation", ip_address=each) for each in ("10.2.0.1", *addresses)]
        return member("m1", None, revision, fixed_ips=fixed_ips, updated_at="2001-01-01T00:00:00Z")

    async def scenario():
        server = cloud()
        six = rule("named for IPv6", "six", ethertype="IPv6", remote_group_id="crowd")
        lose(server, dual(1, "2001:db8::1"), group("six"), six, port("b", groups=["web", "six"]))
        async with running(server) as (engine, _):
            await until(lambda: engine.source.status()["in_sync"])
            lose(server, dual(2))
            await resync(server, engine)
            assert [ip.ip_address for ip in engine.state.ports["m1"].fixed_ips] == ["10.2.0.1"]
            assert server.sent[PORT] < LARGE

    asyncio.run(scenario())


def test_a_member_without_an_address_in_the_list_is_asked_for_by_id(running):
    server = cloud()
    lose(server, member("stays", "2001:db8::1"), member("goes", "2001:db8::2"))
    assert after_gap(running, server, lambda: lose(server, gone=["goes"]))[PORT] == 2


def test_members_are_fetched_whole_if_the_server_refuses_to_list_their_addresses(running):
    server = cloud()
    server.refusing.add("security_group_info_for_devices")
    assert after_gap(running, server, lambda: lose(server, gone=["m1"]))[PORT] > LARGE


@pytest.mark.parametrize("revision", [6, 4], ids=["later", "restored from a backup"])
def test_a_missed_rule_shows_in_its_groups_revision(running, revision):
    server = cloud()
    lose(server, resource(GROUP, "web", 5))
    after_gap(running, server, lambda: lose(server, resource(GROUP, "web", revision), gone=["r1"]))


def test_a_pushed_revision_does_not_vouch_for_rules_whose_pushes_were_lost(running):
    def meanwhile():
        lose(server, gone=["r1"])
        server.push(resource(GROUP, "web", 3, name="renamed"))

    after_gap(running, server := cloud(), meanwhile)


def test_a_rule_that_a_late_push_brought_back_goes_again(running):
    def meanwhile():
        server.push(rule("deleted long ago"))
        lose(server, gone=["deleted long ago"])

    after_gap(running, server := cloud(), meanwhile)


@pytest.mark.parametrize("deleted", [True, False])
def test_the_rules_that_went_with_their_remote_group_go_though_no_revision_shows_it(
    running, deleted
):
    server = cloud()
    lose(server, group("old"), rule("names old", remote_group_id="old"))
    lose(server, member("last", "10.5.0.1", groups=["old"]))
    gone = ["last", "old", "names old"] if deleted else ["last"]
    sent = after_gap(running, server, lambda: lose(server, gone=gone))
    assert (sent[RULE] > LARGE) == deleted


def test_a_check_that_waits_for_its_turn_outlives_its_group_and_another_gap(running):
    async def scenario():
        server, asked, answers = cloud(), asyncio.Event(), asyncio.Event()
        pull = server.pull

        async def slow_pull(type_, **filters):
            if type_ == RULE:
                asked.set()
                await answers.wait()
            return await pull(type_, **filters)

        # The rules of this small group are fetched first, and the check of `web` waits for them.
        lose(server, group("small"), port("b", groups=["small"]))
        async with running(server) as (engine, source):
            await until(lambda: engine.source.status()["in_sync"])
            server.pull = slow_pull
            server.reconnect()
            await asked.wait()
            server.push(port("a"), deleted=True)
            await until(lambda: "a" not in engine.state.ports)
            server.sent.clear()
            source.resync()
            await until(lambda: server.sent[PORT])
            answers.set()
            await until(lambda: engine.source.status()["in_sync"])
            assert list(engine.state.ports) == ["b"]

    asyncio.run(scenario())


def test_rules_are_fetched_if_their_group_cannot_be(running):
    async def scenario():
        server = cloud()
        async with running(server) as (engine, _):
            lose(server, resource(GROUP, "web", 2), gone=["r1"])
            server.refusing.add(GROUP)
            server.reconnect()
            await until(lambda: len(engine.state.security_groups["web"].rules) == LARGE + 5)

    asyncio.run(scenario())


@pytest.mark.parametrize("end", ["the server is prompt", "SIGHUP", "patience ends"])
def test_a_resync_waits_while_the_server_is_slow(running, monkeypatch, end):
    monkeypatch.setattr(pacing, "_PROMPT", 0.01)
    if end == "patience ends":
        monkeypatch.setattr(pacing, "_LONGEST_WAIT", (0.05, 0.05))

    async def scenario():
        server, prompt = cloud(), asyncio.Event()

        async def is_well():
            server.asked_if_well += 1
            return await prompt.wait()

        async with running(server) as (engine, source):
            await until(lambda: engine.source.status()["in_sync"])
            server.is_well = is_well
            server.sent.clear()
            server.reconnect()
            if end != "patience ends":
                await until(lambda: server.asked_if_well >= 3)
                assert (server.sent, engine.source.status()["in_sync"]) == ({}, False)
                (source.resync if end == "SIGHUP" else prompt.set)()
            await until(lambda: server.sent[GROUP] and engine.source.status()["in_sync"])

    asyncio.run(scenario())
