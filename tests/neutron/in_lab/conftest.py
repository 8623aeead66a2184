"""One lab for all these tests: a stock host with the DHCP and router agents, and one of ours."""

from functools import partial
from pathlib import Path

import pytest

from lab import PORTWRIGHT, STOCK, Cloud
from tests.neutron.pairs import boot_pair


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            for mark in (pytest.mark.slow, pytest.mark.openstack, pytest.mark.timeout(900)):
                item.add_marker(mark)


@pytest.fixture(scope="session")
def cloud():
    with Cloud() as cloud:
        stock, ours = cloud.add_host("stock"), cloud.add_host("ours")
        for agent in (STOCK, "neutron-dhcp-agent", "neutron-l3-agent"):
            stock.start(agent)
        ours.settings["DEFAULT"] |= {"rpc_response_timeout": 15, "debug": True}
        ours.start_portwright()
        cloud.wait_for_agents(stock, 3)
        yield cloud


@pytest.fixture
def stock(cloud):
    return cloud.hosts["stock"]


@pytest.fixture
def ours(cloud):
    host = cloud.hosts["ours"]
    start = len(host.agent.log)
    yield host
    print(host.agent.log[start:][-20_000:])  # pytest shows this when the test has failed
    assert "Traceback" not in host.agent.log[start:]


@pytest.fixture
def configure(ours):
    """Restarts our agent with these `[portwright]` settings, until the test ends."""

    def restart(**settings):
        ours.settings["portwright"] = settings
        ours.restart_portwright()

    yield restart
    ours.settings["portwright"] = {}
    if PORTWRIGHT in ours.daemons:
        ours.daemons.stop(PORTWRIGHT)
    ours.start_portwright()


@pytest.fixture
def pair(cloud):
    return partial(boot_pair, cloud)
