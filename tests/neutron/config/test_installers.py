"""The settings that installers write, with their switches on, are all accepted."""

import pytest

from portwright.neutron.config.options import OPTIONS
from tests.docs.pages import ROOT
from tests.support.stock_files import setup_of

COMMON = {"DEFAULT": {"bind_port": 9696}, "oslo_concurrency": {"lock_path": "$state_path/lock"}}
KOLLA = {
    "agent": {
        "tunnel_types": "vxlan",
        "l2_population": True,
        "arp_responder": True,
        "enable_distributed_routing": True,
        "extensions": "qos,fdb,log",
    },
    "securitygroup": {
        "firewall_driver": "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver"
    },
    "ovs": {
        "bridge_mappings": "physnet1:br-ex",
        "datapath_type": "system",
        "ovsdb_connection": "tcp:127.0.0.1:6640",
        "ovsdb_timeout": 10,
        "local_ip": "192.0.2.1",
    },
    "FDB": {"shared_physical_device_mappings": "physnet1:eth2"},
    "oslo_messaging_rabbit": {
        "use_queue_manager": True,
        "rabbit_quorum_queue": True,
        "rabbit_transient_quorum_queue": True,
        "rabbit_stream_fanout": True,
        "rabbit_qos_prefetch_count": 1,
    },
}
CHARM = {
    "ovs": {
        "enable_tunneling": True,
        "local_ip": "192.0.2.1",
        "bridge_mappings": "physnet1:br-data",
        "of_inactivity_probe": 10,
        "igmp_snooping_enable": True,
    },
    "agent": {
        "tunnel_types": "gre",
        "l2_population": True,
        "enable_distributed_routing": False,
        "prevent_arp_spoofing": True,
        "polling_interval": 2,
    },
    "securitygroup": {
        "firewall_driver": "neutron.agent.firewall.NoopFirewallDriver",
        "enable_security_group": False,
    },
}


@pytest.mark.parametrize(
    ("sections", "features", "idle"),
    [
        (KOLLA, {"dvr", "fdb", "qos", "security-group-log", "trunk"}, "ovsdb_timeout"),
        (CHARM, set(), "igmp_snooping_enable"),
    ],
    ids=["Kolla-Ansible", "the neutron-openvswitch charm"],
)
def test_nothing_is_refused(sections, features, idle, tmp_path):
    setup = setup_of(sections=COMMON | sections, state_path=tmp_path)
    assert setup.unsupported == []
    assert features <= setup.adapters.enabled.keys()
    assert idle in "".join(setup.stock.no_effect())


def test_the_docs_name_each_setting_that_is_followed():
    page = (ROOT / "docs/openstack-settings.md").read_text()
    followed = [name for (_, name), row in OPTIONS.items() if not (row.asks_for or row.moot)]
    assert [name for name in followed if f"`{name}`" not in page] == []
