"""Distributed routers' side of Neutron, without the lab."""

import asyncio

import pytest

from portwright.agent.errors import ConfigError
from portwright.features.dvr.model import INTERFACE_OWNER
from portwright.features.dvr.neutron import DvrAdapter
from tests.neutron.objects import HERE, Host, binding, group, level, network, port, segment
from tests.neutron.server import Server, until
from tests.support.stock_files import setup_of

TUNNELS = {"tunnel_types": "vxlan", "local_ip": "192.0.2.1", "enable_distributed_routing": "true"}


class Enabled(DvrAdapter):
    def enabled(self):
        return True

    def settings(self):
        return {}


def test_the_stock_setting_turns_on_the_feature_and_the_arp_responder():
    setup = setup_of(l2_population="true", **TUNNELS)

    assert (setup.unsupported, setup.config.uplinks.arp_responder) == ([], True)
    assert "dvr" in setup.config.extensions
    assert setup.adapters.report()["enable_distributed_routing"]
    assert "dvr" not in setup_of().config.extensions


def test_tunnels_without_l2population_are_refused():
    with pytest.raises(ConfigError, match=r"\[agent\] l2_population: must be true"):
        setup_of(**TUNNELS)


def test_an_interface_is_wired_by_this_hosts_level_while_it_has_a_device():
    levels = [level("other", segment("theirs", segmentation_id=9)), level(HERE, segment())]
    unbound = [binding("", vif_type="distributed")]
    router = port("qr", device_owner=INTERFACE_OWNER, bindings=unbound, binding_levels=levels)
    host = Host(network(), group(), router, features=[Enabled])

    host.desired.set_device("qr", present=True)
    host.sync()
    assert (host.state.ports["qr"].fault, host.state.networks["net"].segmentation_id) == (None, 7)
    host.desired.set_device("qr", present=False)
    host.sync()
    assert "qr" not in host.desired.ports


class DvrServer(Server):
    async def call(self, topic, version, method, arguments, namespace=None):
        self._answer(method)
        if method == "get_dvr_mac_address_by_host":
            return {"host": arguments["host"], "mac_address": "FA-16-3F-00-00-01"}
        return [{"host": "old", "mac_address": "fa:16:3f:00:00:02"}]


def test_the_hosts_macs_follow_the_server_and_a_bad_one_harms_only_itself(running):
    async def scenario():
        server = DvrServer(network(), group(), port("a"))
        async with running(server, Enabled) as (engine, _):
            hosts = engine.state.of_kind("dvr_hosts")
            await until(lambda: hosts.keys() == {HERE, "old"})
            update = server.topics["q-agent-notifier-dvr-update"]["dvr_mac_address_update"]
            update({"dvr_macs": "nonsense"})
            new = {"host": "new", "mac_address": "fa:16:3f:00:00:03"}
            update({"dvr_macs": [7, {"host": "bad", "mac_address": "x"}, new]})
            await until(lambda: hosts.keys() == {HERE, "new", "bad"})
            assert (hosts[HERE].mac_address, hosts["new"].fault) == ("fa:16:3f:00:00:01", None)
            assert "mac_address" in hosts["bad"].fault

    asyncio.run(scenario())
