"""Which object versions are registered. One that a server lacks would stop all of its pushes."""

import asyncio
from dataclasses import replace

from portwright.neutron.rpc.objects import OLDEST_VERSIONS, PORT
from portwright.neutron.rpc.versions import ObjectVersions
from tests.neutron.objects import group, network, port, resource
from tests.neutron.server import Server, until

HOUR = 3600


def port_in(*version):
    return replace(port("a"), version=version)


def chosen_after(*replies, registered=None):
    """Each reply is a time and a version of Port."""
    now = 0
    versions = ObjectVersions(OLDEST_VERSIONS, lambda: now)
    versions.saw_registered(registered or {})
    for now, version in replies:  # noqa: B007
        versions.saw([port_in(*version)])
    return versions.chosen()[PORT]


def test_a_type_that_no_server_has_shown_has_the_version_that_all_know():
    assert chosen_after() == chosen_after((0, ()), registered={PORT: "junk"}) == "1.7"


def test_a_version_newer_than_any_that_we_know_is_followed():
    assert chosen_after((0, (1, 40))) == "1.40"


def test_a_higher_version_waits_until_no_server_has_shown_a_lower_one_for_an_hour():
    mixed = (0, (1, 9)), (10, (1, 10)), (HOUR, (1, 9)), (HOUR + 10, (1, 10))
    assert chosen_after(*mixed) == "1.9"
    assert chosen_after(*mixed, (2 * HOUR + 1, (1, 10))) == "1.10"


def test_a_start_among_mixed_servers_goes_no_higher_than_the_hosts_last_registration():
    assert chosen_after((0, (1, 11)), registered={PORT: "1.10"}) == "1.10"
    assert chosen_after((0, (1, 9)), registered={PORT: "1.11"}) == "1.9"


def test_the_agent_moves_to_a_lower_version_and_fetches_what_it_could_not_hear(running):
    def registered():
        return [r["resource_versions"][PORT] for r in server.reports if "resource_versions" in r]

    async def scenario():
        async with running(server) as (engine, _):
            server.database.append(replace(port("unheard"), version=(1, 9)))
            server.versions.saw([port_in(1, 9)])
            await until(lambda: "unheard" in engine.state.ports)
            await until(lambda: "neutron-vo-Port-1.10" not in server.topics)
            assert "neutron-vo-Port-1.9" in server.topics
            assert registered() == ["1.10", "1.9"]

    last = {"host": "here", "agent_type": "Open vSwitch agent", "resource_versions": {PORT: "1.10"}}
    server = Server(resource("Agent", "x", **last), network(), group(), port_in(1, 10))
    asyncio.run(scenario())


def test_a_new_agent_fetches_what_was_pushed_before_it_knew_the_servers_version(running):
    async def scenario():
        server = Server(network(), group(), port("a"))
        async with running(server) as (engine, _):
            server.database.append(port("unheard"))
            server.versions.saw([port_in(1, 11)])
            await until(lambda: "unheard" in engine.state.ports)

    asyncio.run(scenario())
