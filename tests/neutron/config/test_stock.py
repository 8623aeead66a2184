"""The stock agent's settings, the operator's policy files, and credentials."""

import json

import pytest
from oslo_concurrency import lockutils

from portwright.agent.config import Config
from portwright.agent.errors import ConfigError
from portwright.functions import FilterSettings
from portwright.model import InvalidState, read_documents
from portwright.neutron.config.policy_files import read_policy
from portwright.neutron.config.redact import without_credentials
from portwright.neutron.ml2.vif_details import NoSuchEdge, vif_details
from tests.support.stock_files import setup_of, stock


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


def test_invalid_packets_meet_the_rules_as_under_iptables_unless_our_file_says():
    def treatment(driver, own):
        base = Config(firewall=FilterSettings(**own))
        return (
            stock(firewall_driver=driver).config(base, {"firewall": own}).firewall.invalid_packets
        )

    assert treatment("openvswitch", {}) == "drop"
    assert treatment("iptables_hybrid", {}) == "rules"
    assert treatment("iptables_hybrid", {"invalid_packets": "drop"}) == "drop"


def test_the_defaults_of_the_neutron_api_charm_are_accepted():
    unfiltered = {"enable_security_group": "false", "firewall_driver": "noop"}
    setup = setup_of(tunnel_types="gre", local_ip="192.0.2.1", l2_population="true", **unfiltered)

    assert (setup.unsupported, setup.config.uplinks.tunnels) == ([], ("gre",))


def test_every_tunnel_setting_is_followed():
    header = {"tunnel_csum": "true", "dscp": "26", "dscp_inherit": "true", "dont_fragment": "false"}
    given = stock(tunnel_types="gre,geneve", local_ip="2001:db8::1", **header)
    uplinks = given.config(Config(), {}).uplinks

    assert given.unsupported() == []
    assert (uplinks.tunnels, uplinks.ip_version, uplinks.dscp) == (("gre", "geneve"), 6, 26)
    assert (uplinks.tunnel_csum, uplinks.dscp_inherit, uplinks.dont_fragment) == (True, True, False)


@pytest.mark.parametrize(
    ("driver", "own", "expected"),
    [
        ("iptables_hybrid", {}, "rules"),
        ("iptables_hybrid", {"invalid_packets": "drop"}, "drop"),
        ("openvswitch", {}, "drop"),
        ("openvswitch", {"invalid_packets": "rules"}, "rules"),
    ],
)
def test_invalid_packets_fare_as_under_the_stock_firewall(driver, own, expected):
    base = Config(firewall=FilterSettings(**own))
    config = stock(firewall_driver=driver).config(base, {"firewall": own})
    assert config.firewall.invalid_packets == expected


@pytest.mark.parametrize(
    ("values", "enforced"),
    [
        ({"firewall_driver": "openvswitch"}, True),
        ({"firewall_driver": "openvswitch", "enable_security_group": "false"}, False),
        ({"firewall_driver": "noop"}, False),
        ({"firewall_driver": "neutron.agent.firewall.NoopFirewallDriver"}, False),
        ({"firewall_driver": ""}, False),
    ],
)
def test_the_stock_files_alone_say_whether_groups_are_enforced(values, enforced):
    own = {"security_groups": not enforced}
    config = stock(**values).config(Config(firewall=FilterSettings(**own)), {"firewall": own})
    assert (config.firewall.security_groups, stock(**values).unsupported()) == (enforced, [])


@pytest.mark.parametrize(
    ("key", "value", "name"),
    [
        ("baremetal_smartnic", "true", "smart-nic"),
        ("tunnel_types", "stt", "stt tunnels"),
        ("extensions", "qos, local_ip", "extension local_ip"),
        ("firewall_driver", "acme", "the firewall driver acme"),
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
        {"report_interval": "0"},
        {"permitted_ethertypes": "0x4008,ipx"},
        {"host": "$no_such_setting"},
    ],
)
def test_a_senseless_value_is_named(values):
    with pytest.raises(ConfigError, match=next(iter(values))):
        stock(**values).config(Config(), {})


def test_a_feature_that_claims_a_setting_lifts_its_refusal():
    settings = stock(baremetal_smartnic="true", extensions="qos,acme", polling_interval="1")
    assert (len(settings.unsupported()), len(settings.no_effect())) == (2, 1)
    settings.claim([("agent", "baremetal_smartnic"), ("agent", "polling_interval")], ["acme"])
    assert settings.unsupported() == settings.no_effect() == []


def test_each_key_that_is_not_read_is_listed_without_its_value():
    sections = {
        "AGENT": {"root_helper": "sudo", "l2_populaton": "true"},
        "database": {"connection": "mysql://neutron:secret@db/neutron"},
        "oslo_messaging_rabbit": {"heartbeat_rate": 3},
    }
    setup = setup_of(
        "--log-config-append=log.ini", sections=sections, ovsdb_connection="tcp:127.0.0.1:6640"
    )
    lines = setup.stock.no_effect()
    assert [line.partition(":")[0] for line in lines] == [
        "[DEFAULT] log_config_append",
        "[agent] root_helper",
        "[agent] l2_populaton",
        "[database] connection",
        "[ovs] ovsdb_connection",
    ]
    assert "secret" not in "".join(lines)
    assert setup.unsupported == []


@pytest.mark.parametrize(
    ("section", "key", "hint"),
    [("portwright", "policy_file", "'policy_files'"), ("portwrigth", "report_up", "[portwright]")],
)
def test_a_slip_in_our_own_section_is_refused(section, key, hint):
    (line,) = setup_of(sections={section: {key: "x"}}).unsupported
    assert key in line
    assert f"did you mean {hint}" in line


def test_the_queue_manager_finds_its_lock_path_under_state_path(tmp_path):
    sections = {
        "oslo_messaging_rabbit": {"use_queue_manager": True},
        "oslo_concurrency": {"lock_path": "$state_path/lock"},
    }
    assert setup_of(sections=sections, state_path=tmp_path).unsupported == []
    # This is what the queue manager calls, with no configuration of its own.
    with lockutils.lock("queues", external=True):
        assert (tmp_path / "lock/queues").exists()


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"use_queue_manager": True}, "lock_path"),
        ({"rabbit_stream_fanout": True, "rabbit_qos_prefetch_count": 1}, "transient_quorum"),
        ({"rabbit_stream_fanout": True, "rabbit_transient_quorum_queue": True}, "prefetch"),
        ({"rabbit_quorum_queue": True, "rabbit_ha_queues": True}, "rabbit_ha_queues"),
        ({"ssl": True, "ssl_ca_file": "/no/such/ca.pem"}, "/no/such/ca.pem"),
    ],
)
def test_broker_settings_that_would_fail_every_call_are_refused(settings, remedy):
    (line,) = setup_of(sections={"oslo_messaging_rabbit": settings}).unsupported
    assert remedy in line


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
