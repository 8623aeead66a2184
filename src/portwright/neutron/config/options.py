"""Every setting of the stock agent, and what Portwright does with it.

The server takes us for the stock agent, so no setting is passed over in silence. Each is one of:

- followed;
- refused: the agent does not start unless the setting has its default;
- of no effect: `preflight` lists it, with the reason, if the files set it.

A loaded feature may claim a setting of the last two sorts, which is then followed.
"""

import socket
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from oslo_config import cfg, types

# A section and a name, as the files spell them, with the section in lower case but for DEFAULT.
Key: TypeAlias = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Option:
    """One setting. `opt` has its type and default, unless oslo's own libraries declare it or
    nothing reads it. `asks_for` is set if it is refused, and `moot` if it has no effect."""

    key: Key
    opt: cfg.Opt | None
    asks_for: str = ""
    moot: str = ""


def _rows(section: str, *opts: cfg.Opt | str, asks_for: str = "", moot: str = "") -> list[Option]:
    """A string stands for the names in it, which get no type here."""
    rows: list[Option] = []
    for opt in opts:
        if isinstance(opt, str):
            rows += (Option((section, name), None, asks_for, moot) for name in opt.split())
        else:
            rows.append(Option((section, opt.dest), opt, asks_for, moot))
    return rows


def _refused(section: str, asks_for: str, *opts: cfg.Opt) -> list[Option]:
    return _rows(section, *opts, asks_for=asks_for)


def _no_effect(section: str, reason: str, *opts: cfg.Opt | str) -> list[Option]:
    return _rows(section, *opts, moot=reason)


_followed = _rows
_list = partial(cfg.ListOpt, default=[])
_off = partial(cfg.BoolOpt, default=False)
_on = partial(cfg.BoolOpt, default=True)
_UNUSED = "its extension is not in use"

# oslo's libraries read these sections themselves, whatever is in them.
OSLO_SECTIONS = ("oslo_messaging_rabbit", "oslo_messaging_metrics", "oslo_concurrency")

_ROWS = (
    # ---- Followed ----
    *_followed(
        "DEFAULT",
        cfg.StrOpt("host", default=socket.gethostname(), regex=r"^\S+$"),
        cfg.IntOpt("rpc_response_max_timeout", default=600, min=1),
        cfg.IntOpt("rpc_resources_processing_step", default=20, min=1),
        "state_path transport_url control_exchange rpc_response_timeout rpc_ping_enabled",
        "debug log_file log_dir use_stderr use_syslog use_journal syslog_log_facility use_json",
    ),
    *_followed(
        "ovs",
        cfg.StrOpt("integration_bridge", default="br-int"),
        cfg.StrOpt("tunnel_bridge", default="br-tun"),
        cfg.StrOpt("int_peer_patch_port", default="patch-tun"),
        cfg.IPOpt("local_ip"),
        cfg.DictOpt("bridge_mappings", default={}),
        cfg.StrOpt("datapath_type", default="system"),
        cfg.StrOpt("vhostuser_socket_dir", default="/var/run/openvswitch"),
        cfg.StrOpt("ovsdb_connection", default=""),
        # Only to tell whether the stock agent is running.
        cfg.IPOpt("of_listen_address", default="127.0.0.1"),
        cfg.PortOpt("of_listen_port", default=6633, min=1),
    ),
    *_followed(
        "agent",
        _list("tunnel_types"),
        cfg.PortOpt("vxlan_udp_port", default=4789, min=1),
        _off("tunnel_csum"),
        cfg.IntOpt("dscp", min=0, max=63),
        _off("dscp_inherit"),
        _on("dont_fragment"),
        _off("l2_population"),
        _off("arp_responder"),
        _list("extensions"),
        cfg.FloatOpt("report_interval", default=30, min=1, max=1e9),
    ),
    *_followed(
        "securitygroup",
        cfg.StrOpt("firewall_driver", default="noop"),
        _on("enable_security_group"),
        _list("permitted_ethertypes", item_type=types.String(regex="^(0[xX])?[0-9a-fA-F]+$")),
    ),
    *_followed(
        "portwright",
        cfg.StrOpt("config_file"),
        _list("provider_groups"),
        _list("provider_projects"),
        _list("policy_files"),
        cfg.StrOpt("report_up", choices=["provider", "complete"]),
        cfg.StrOpt("vif_edge"),
    ),
    # ---- Refused ----
    *_refused("agent", "distributed routers (DVR)", _off("enable_distributed_routing")),
    *_refused("agent", "smart-nic ports", _off("baremetal_smartnic")),
    *_refused("ovs", "guaranteed bandwidth", _list("resource_provider_bandwidths")),
    *_refused(
        "ovs",
        "guaranteed packet rates",
        _list("resource_provider_packet_processing_with_direction"),
        _list("resource_provider_packet_processing_without_direction"),
    ),
    # ---- Of no effect, unless a feature claims them ----
    *_no_effect(
        "ovs",
        "no guarantees are reported to Placement",
        cfg.DictOpt("resource_provider_hypervisors", default={}),
        cfg.StrOpt("resource_provider_default_hypervisor"),
        cfg.DictOpt("resource_provider_inventory_defaults", default={}),
        cfg.DictOpt("resource_provider_packet_processing_inventory_defaults", default={}),
    ),
    *_no_effect("ovs", "the trunk feature is not loaded", _on("trunk_enabled")),
    *_no_effect(
        "network_log",
        _UNUSED,
        cfg.IntOpt("rate_limit", default=100, min=100),
        cfg.IntOpt("burst_limit", default=25, min=25),
        cfg.StrOpt("local_output_log_base"),
    ),
    *_no_effect(
        "dhcp",
        _UNUSED,
        _on("enable_ipv6"),
        cfg.IntOpt("dhcp_renewal_time", default=0),
        cfg.IntOpt("dhcp_rebinding_time", default=0),
    ),
    *_no_effect(
        "DEFAULT",
        "the dhcp extension is not in use",
        cfg.IntOpt("dhcp_lease_duration", default=86400),
        cfg.StrOpt("dns_domain", default="openstacklocal"),
        cfg.StrOpt("base_mac", default="fa:16:3e:00:00:00"),
    ),
    *_no_effect("fdb", _UNUSED, _list("shared_physical_device_mappings")),
    *_no_effect("local_ip", _UNUSED, "static_nat"),
    *_no_effect(
        "dns_forwarder",
        _UNUSED,
        "upstream_dns_server_ports upstream_dns_query_timeout client_dns_server_ports",
    ),
    *_no_effect(
        "metadata",
        _UNUSED,
        "provider_cidr provider_vlan_id provider_base_mac host_proxy_listen_port auth_ca_cert",
        "nova_metadata_host nova_metadata_port nova_metadata_protocol nova_metadata_insecure",
        "metadata_proxy_shared_secret nova_client_cert nova_client_priv_key",
    ),
    # ---- Of no effect ----
    *_no_effect(
        "ovs",
        "Portwright uses the sockets in Open vSwitch's run directory, and has its own timeouts",
        "of_connect_timeout of_request_timeout of_inactivity_probe ovsdb_timeout ovsdb_debug",
        "ssl_key_file ssl_cert_file ssl_ca_cert_file",
    ),
    *_no_effect(
        "ovs",
        "Portwright lays out and writes its flows in its own way",
        "tun_peer_patch_port openflow_processed_per_port bridge_mac_table_size",
    ),
    *_no_effect("DEFAULT", "it is for the DHCP and router agents", "interface_driver ovs_use_veth"),
    *_no_effect("ovs", "rate limits always use meters", "qos_meter_bandwidth"),
    *_no_effect(
        "ovs",
        "multicast goes to every port of its network",
        "igmp_snooping_enable igmp_flood igmp_flood_reports igmp_flood_unregistered",
    ),
    *_no_effect(
        "agent",
        "Portwright is told of each change, and does not poll",
        "polling_interval minimize_polling ovsdb_monitor_respawn_interval",
    ),
    *_no_effect("agent", "a start never drops flows", "drop_flows_on_start"),
    *_no_effect("agent", "a stop does not wait for Neutron", "quitting_rpc_timeout"),
    *_no_effect("agent", "frames for a known port are never flooded", "explicitly_egress_direct"),
    *_no_effect("agent", "`portwright status` shows the link to Neutron", "log_agent_heartbeats"),
    *_no_effect(
        "agent",
        "Portwright uses no root helper",
        "root_helper root_helper_daemon use_helper_for_ns_read",
    ),
    *_no_effect(
        "agent",
        "Portwright writes no iptables rules for ports",
        "comment_iptables_rules debug_iptables_rules use_random_fully",
    ),
    *_no_effect("securitygroup", "Portwright writes no iptables rules for ports", "enable_ipset"),
    *_no_effect(
        "DEFAULT",
        "Portwright's log has its own format and levels",
        "log_config_append log_date_format log_color default_log_levels publish_errors",
        "logging_context_format_string logging_default_format_string logging_exception_prefix",
        "logging_debug_format_suffix logging_user_identity_format instance_format",
        "instance_uuid_format rate_limit_interval rate_limit_burst rate_limit_except_level",
        "fatal_deprecations",
    ),
    *_no_effect(
        "DEFAULT",
        "leave rotation to logrotate: the log is opened again when it has been moved",
        "log_rotation_type log_rotate_interval log_rotate_interval_type",
        "max_logfile_count max_logfile_size_mb",
    ),
    *_no_effect(
        "DEFAULT", "each queue is read in order, by one thread", "executor_thread_pool_size"
    ),
)
OPTIONS: dict[Key, Option] = {option.key: option for option in _ROWS}
