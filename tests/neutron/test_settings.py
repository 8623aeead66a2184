"""The stock agent's settings, the operator's policy files, and credentials."""

import json

import pytest

from portwright.agent.config import Config
from portwright.agent.errors import ConfigError
from portwright.functions import FilterSettings
from portwright.model import InvalidState, read_documents
from portwright.neutron.config.files import read_policy
from portwright.neutron.config.redact import without_credentials
from portwright.neutron.config.stock import KEYS, Stock
from portwright.neutron.ml2.vif_details import NoSuchEdge, vif_details

SECTIONS = {key: section for section, key in KEYS}


def stock(**values):
    values = {"firewall_driver": "openvswitch"} | values
    return Stock({(SECTIONS[key], key): value for key, value in values.items()})


def test_the_stock_settings_become_the_engines():
    config = stock(
        host="hv1",
        bridge_mappings="a:br-a, b:br-b",
        tunnel_types="vxlan",
        local_ip="192.0.2.1",
        l2_population="True",
        permitted_ethertypes="0x4008",
        ovsdb_connection="unix:/run/ovs/db.sock",
    ).config(Config(), {})
    assert (config.host, str(config.ovs_rundir)) == ("hv1", "/run/ovs")
    assert config.uplinks.bridge_mappings == {"a": "br-a", "b": "br-b"}
    assert (config.uplinks.local_ip, config.uplinks.l2_population) == ("192.0.2.1", True)
    assert config.firewall.permitted_ethertypes == (0x4008,)


def test_multicast_is_filtered_as_the_stock_firewall_did_unless_our_file_says():
    def filters(driver, own):
        base = Config(firewall=FilterSettings(**own))
        return (
            stock(firewall_driver=driver).config(base, {"firewall": own}).firewall.filter_multicast
        )

    assert not filters("openvswitch", {})
    assert filters("iptables_hybrid", {})
    assert filters("openvswitch", {"filter_multicast": True})


@pytest.mark.parametrize(
    ("key", "value", "name"),
    [
        ("enable_distributed_routing", "true", "DVR"),
        ("tunnel_types", "vxlan,gre", "gre tunnels"),
        ("extensions", "qos, log", "extension log"),
        ("firewall_driver", "", "noop"),
        ("enable_security_group", "false", "without security groups"),
        ("resource_provider_bandwidths", "br-ex:1:1", "guaranteed bandwidth"),
    ],
)
def test_what_we_lack_is_refused_by_name(key, value, name):
    assert stock(enable_distributed_routing="false", extensions="qos").unsupported() == []
    (line,) = stock(**{key: value}).unsupported()
    assert key in line
    assert name in line


@pytest.mark.parametrize(
    "values",
    [
        {"l2_population": "maybe"},
        {"bridge_mappings": "br-ex"},
        {"bridge_mappings": "a:one,a:two"},
        {"tunnel_types": "vxlan"},
        {"vxlan_udp_port": "nan"},
        {"report_up": "soon"},
    ],
)
def test_a_senseless_value_is_named(values):
    with pytest.raises(ConfigError, match=next(iter(values))):
        stock(**values).config(Config(), {})


def imposed(**rule):
    rules = [{"direction": "ingress", "action": "deny", **rule}]
    return {"security_groups": [{"id": "g", "apply_to": "all", "security_group_rules": rules}]}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"networks": [{"id": "n"}]}, "comes from Neutron"),
        ({"security_groups": [{"id": "g"}]}, "needs apply_to"),
        (imposed(remote_group_id="web"), "remote_group_id"),
        (imposed(remote_address_group_id="theirs"), "no policy file defines"),
    ],
)
def test_a_policy_file_stands_on_its_own(tmp_path, document, cause):
    (tmp_path / "policy.json").write_text(json.dumps(imposed()))
    assert [value.id for value in read_policy([tmp_path])] == ["g"]
    (tmp_path / "policy.json").write_text(json.dumps(document))
    with pytest.raises(InvalidState, match=cause):
        read_policy([tmp_path])


def test_no_file_can_call_a_group_partial():
    with pytest.raises(InvalidState, match="partial"):
        read_documents([("file", b'{"security_groups": [{"id": "g", "partial": true}]}')])


def test_no_password_of_a_transport_url_is_shown():
    text = without_credentials("at rabbit://a:se@cret@one:5672,b:secret@two:5672/ again")
    assert text == "at rabbit://***@two:5672/ again"


def test_the_driver_binds_only_ports_that_are_to_have_an_edge_on_a_host_that_has_it():
    stock_host = {"integration_bridge": "br-int", "datapath_type": "system"}
    host = stock_host | {"portwright": {"vif_edges": ["a", "b"], "vif_edge": "a"}}
    guest, asking = {"device_owner": "compute:nova"}, {"binding:profile": {"vif_edge": "b"}}
    assert vif_details(guest, host)["vif_edge"] == "a"
    assert vif_details(guest | asking, host)["vif_edge"] == "b"
    assert vif_details({"device_owner": "network:dhcp"}, host) is None
    assert vif_details(guest, stock_host) is None
    with pytest.raises(NoSuchEdge):
        vif_details(asking, stock_host)
