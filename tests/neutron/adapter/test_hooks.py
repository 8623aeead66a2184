"""What a feature's adapter can do with Neutron's objects, and what its faults cost."""

import signal
import subprocess
import sys
import time

import pytest

from portwright.agent.config import Config
from portwright.agent.features.watchdog import WATCHDOG
from portwright.features.qos.neutron import QosAdapter
from portwright.model import HostRoute, QosPolicy
from portwright.neutron.adapter import Adapter, HostBinding, segment_on
from portwright.neutron.adapter.registry import Adapters
from portwright.neutron.rpc.objects import Query
from tests.neutron.objects import (
    HERE,
    Host,
    adapters,
    binding,
    group,
    network,
    port,
    resource,
    wire,
)


def policy(id_="gold", revision=1, mark=26):
    return resource("QosPolicy", id_, revision, rules=[wire("QosDscpMarkingRule", dscp_mark=mark)])


def test_the_api_needs_none_of_openstack():
    code = "import sys, portwright.neutron.adapter; sys.exit('oslo_config' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_a_hook_reads_is_fetched_followed_and_dropped_with_its_last_port():
    host = Host(network(), group(), policy(), policy("unused"), features=[QosAdapter])
    host.push(port("a", qos_policy_id="gold"), port("b", qos_policy_id="gold"))
    assert not host.sync(withhold=["QosPolicy"])
    host.sync()
    assert (list(host.state.of_kind("qos_policies")), host.state.ports["a"].qos_policy_id) == (
        ["gold"],
        "gold",
    )
    host.push(policy(revision=2, mark=8))
    assert [value.rules[0].dscp_mark for value in host.sync().put] == [8]
    host.push(port("a"), deleted=True)
    assert host.sync().remove == (("ports", "a"),)
    host.push(port("b", 2))
    assert host.sync().remove == (("qos_policies", "gold"),)


@pytest.mark.parametrize(
    ("owner", "inherited"),
    [("compute:nova", "gold"), ("network:router_gateway", "gold"), ("network:dhcp", None)],
)
def test_a_networks_policy_covers_guests_and_router_gateways(owner, inherited):
    database = network(qos_policy_id="gold"), group(), policy(), port("a", device_owner=owner)
    assert Host(*database, features=[QosAdapter]).state.ports["a"].qos_policy_id == inherited


def test_a_live_port_keeps_its_old_policy_and_loses_a_group_while_a_new_policy_is_fetched():
    database = network(), group(), policy(), policy("new"), port("a", qos_policy_id="gold")
    host = Host(*database, features=[QosAdapter])
    host.push(port("a", 2, qos_policy_id="new", groups=[]))
    host.sync(withhold=["QosPolicy"])
    assert (host.state.ports["a"].qos_policy_id, host.state.ports["a"].security_groups) == (
        "gold",
        (),
    )
    host.sync()
    assert list(host.state.of_kind("qos_policies")) == ["new"]


@pytest.mark.parametrize("how", ["refused", "overdue"])
def test_a_new_port_goes_without_an_object_that_does_not_come(how):
    host = Host(network(), group(), policy(), features=[QosAdapter])
    host.refusing = {Query("QosPolicy", "gold")}
    host.push(port("a", qos_policy_id="gold"))
    host.sync(withhold=["QosPolicy"] if how == "overdue" else [])
    host.cache.mark_overdue(host.cache.due())
    host.sync(withhold=["QosPolicy"])
    assert (host.state.ports["a"].fault, host.state.ports["a"].qos_policy_id) == (None, None)

    host.refusing.clear()
    host.cache.invalidate(host.cache.failed)
    host.sync()
    assert host.state.ports["a"].qos_policy_id == "gold"


def test_a_hook_that_raises_keeps_its_last_result_and_harms_no_other(caplog):
    class Fragile(Adapter):
        def port_fields(self, port, neutron):
            return {"dns_name": {"first": "one"}[port.port.name]}

        def bind(self, port, usual, plugged):
            raise RuntimeError

    database = network(), group(), policy(), port("a", name="first")
    host = Host(*database, features=[Fragile, QosAdapter])
    host.push(port("a", 2, name="second", qos_policy_id="gold"), port("b"))
    host.sync()
    a = host.state.ports["a"]
    assert (a.name, a.dns_name, a.qos_policy_id) == ("second", "one", "gold")
    assert host.state.ports["b"].fault is None
    assert "feature 'Fragile' has failed on port a" in caplog.text


@pytest.fixture
def watchdog(monkeypatch):
    """It takes the signal by which pytest times tests out."""
    handler = signal.getsignal(signal.SIGALRM)
    monkeypatch.setattr("portwright.agent.features.watchdog._INTERVAL", 0.05)
    monkeypatch.setattr(WATCHDOG, "_installed", False)
    monkeypatch.setattr(WATCHDOG, "_offenders", set())
    WATCHDOG.install()
    yield
    signal.signal(signal.SIGALRM, handler)


@pytest.mark.parametrize("fault", ["hangs", "wrong type", "wrong kind"])
def test_a_hook_that_hangs_or_returns_nonsense_leaves_the_port_working(watchdog, fault, caplog):
    class Faulty(Adapter):
        def port_fields(self, port, neutron):
            give_up = time.monotonic() + 20
            while fault == "hangs" and time.monotonic() < give_up:
                pass
            return {"security_groups": 5 if fault == "wrong type" else ()}

        def objects(self, port, neutron):
            return [port.port] if fault == "wrong kind" else []

        def report(self):
            return {"unsendable": object()}

    host = Host(network(), group(), port("a"), features=[Faulty])
    assert (host.state.ports["a"].security_groups, host.state.ports["a"].fault) == (("web",), None)
    assert "feature 'Faulty' has failed on port a" in caplog.text
    assert adapters(Faulty).report() == {"extensions": []}


def test_objects_are_found_by_a_column_and_a_new_one_comes_by_push():
    class Logs(Adapter):
        object_types = {"Log": "1.0"}
        kinds = (QosPolicy,)

        def objects(self, port, neutron):
            return [QosPolicy(log.id) for log in neutron.find("Log", "project_id", "ours")]

    logs = resource("Log", "one", project_id="ours"), resource("Log", "alien", project_id="other")
    host = Host(network(), group(), port("a"), *logs, features=[Logs])
    host.push(resource("Log", "two", project_id="ours"))
    host.push(logs[0], deleted=True)
    host.sync(withhold=["Log"])
    assert list(host.state.of_kind("qos_policies")) == ["two"]


def test_a_claimed_port_is_no_longer_refused():
    class Routers(Adapter):
        def bind(self, port, usual, plugged):
            segment = segment_on(port, self.host)
            return HostBinding({}, segment, "") if plugged and segment else None

    owner = "network:router_interface_distributed"
    router = port("a", device_owner=owner, bindings=[binding("", vif_type="distributed")])
    faults = []
    for features in ([], [Routers]):
        host = Host(network(), group(), router, features=features)
        host.desired.set_device("a", present=True)
        host.sync()
        faults.append(host.state.ports["a"].fault)
    assert "no loaded feature claims it" in faults[0]
    assert faults[1] is None


def test_subnets_are_fetched_only_for_a_feature_that_needs_them():
    class Leases(Adapter):
        needs_subnets = True

    servers = [wire("DNSNameServer", address=f"10.0.0.{9 - n}", order=n) for n in (1, 0)]
    route = wire("Route", destination="10.9.0.0/16", nexthop="10.0.0.7")
    fields = {"cidr": "10.0.0.0/24", "dns_nameservers": servers, "host_routes": [route]}
    subnet = resource("Subnet", "s", network_id="net", gateway_ip=None, **fields)
    address = wire("IPAllocation", ip_address="10.0.0.1", subnet_id="s")
    database = network(), group(), subnet, port("a", fixed_ips=[address])
    assert Query("Subnet", "s") not in Host(*database).asked
    found = Host(*database, features=[Leases]).state.subnets["s"]
    assert (found.fault, found.gateway_ip) == (None, None)
    assert found.dns_nameservers == ("10.0.0.9", "10.0.0.8")
    assert found.host_routes == (HostRoute("10.9.0.0/16", "10.0.0.7"),)


def test_stock_settings_turn_features_on_and_off_but_portwrights_own_file_stands():
    class On(Adapter):
        extension = "on"

        def settings(self):
            return {"rate": 1, "burst": 2}

        def report(self):
            return {"speed": 3}

    class Off(Adapter):
        extension = "off"

    stock = {("DEFAULT", "host"): HERE, ("agent", "extensions"): ["on"]}
    loaded = Adapters({"a": On, "b": Off, "c": Off}, stock)
    config = loaded.configure(Config(extensions=("c",), extension={"a": {"rate": 9}}))
    assert (config.extensions, config.disabled_extensions) == (("c", "a"), ("b",))
    assert config.extension == {"a": {"rate": 9, "burst": 2}}
    assert adapters(On).report() == {"extensions": ["on"], "speed": 3}
