"""What the stock agent's settings mean to us: which we follow, and which we refuse. No I/O.

The server takes us for the stock agent, so a setting that asks for what we lack is never ignored.
Settings that only tune the stock agent's own machinery, such as its polling, have no meaning here.
"""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from portwright.agent.config import Config, convert
from portwright.agent.errors import ConfigError

# (section, key): the text that the files give it
Values: TypeAlias = Mapping[tuple[str, str], str]

_TRUE, _FALSE = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_FIREWALLS = {
    "openvswitch": "openvswitch",
    "neutron.agent.linux.openvswitch_firewall.OVSFirewallDriver": "openvswitch",
    "iptables_hybrid": "iptables_hybrid",
    "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver": "iptables_hybrid",
}
# A switch, its harmless position, and what the other position asks for.
_REFUSED_SWITCHES = {
    ("agent", "enable_distributed_routing"): (False, "distributed routers (DVR)"),
    ("agent", "baremetal_smartnic"): (False, "smart-nic ports"),
    ("agent", "dscp_inherit"): (False, "DSCP marks on tunnel headers"),
    ("agent", "tunnel_csum"): (False, "checksums on tunnel headers"),
    ("agent", "dont_fragment"): (True, "fragmenting tunnel packets"),
    ("ovs", "igmp_snooping_enable"): (False, "IGMP snooping"),
    ("securitygroup", "enable_security_group"): (True, "a cloud without security groups"),
}
_REFUSED_VALUES = {
    ("agent", "dscp"): "DSCP marks on tunnel headers",
    ("ovs", "resource_provider_bandwidths"): "guaranteed bandwidth",
    ("ovs", "resource_provider_packet_processing_with_direction"): "guaranteed packet rates",
    ("ovs", "resource_provider_packet_processing_without_direction"): "guaranteed packet rates",
}
_FOLLOWED = {
    "DEFAULT": "host debug rpc_response_max_timeout rpc_resources_processing_step",
    "ovs": """integration_bridge tunnel_bridge int_peer_patch_port local_ip bridge_mappings
        datapath_type vhostuser_socket_dir ovsdb_connection of_listen_address of_listen_port""",
    "agent": "tunnel_types vxlan_udp_port l2_population arp_responder extensions report_interval",
    "securitygroup": "firewall_driver permitted_ethertypes",
    "portwright": "config_file provider_groups provider_projects policy_files report_up vif_edge",
}
KEYS = (
    *((section, key) for section, keys in _FOLLOWED.items() for key in keys.split()),
    *_REFUSED_SWITCHES,
    *_REFUSED_VALUES,
)


@dataclass(frozen=True, slots=True)
class Settings:
    """What the engine's own `Config` has no place for."""

    filters: bool = True
    hybrid: bool = False
    qos: bool = False
    tunnel_bridge: str = "br-tun"
    tunnel_patch: str = "patch-tun"
    vhostuser_dir: str = "/var/run/openvswitch"
    stock_listener: tuple[str, int] = ("127.0.0.1", 6633)
    report_interval: float = 30
    longest_timeout: float = 600
    report_batch: int = 20
    provider_groups: frozenset[str] = frozenset()
    provider_projects: frozenset[str] = frozenset()
    policy_files: tuple[Path, ...] = ()
    vif_edge: str | None = None


class Stock:
    """The stock files' values. A value that makes no sense raises `ConfigError`."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def unsupported(self) -> list[str]:
        """Each setting that the agent refuses to start on, and why."""
        asked = {
            key: feature
            for key, (harmless, feature) in _REFUSED_SWITCHES.items()
            if self._flag(*key, harmless) != harmless
        }
        asked |= {key: feature for key, feature in _REFUSED_VALUES.items() if self.text(*key)}
        for key, known, noun in (
            (("agent", "tunnel_types"), "vxlan", "{} tunnels"),
            (("agent", "extensions"), "qos", "the extension {}"),
        ):
            if others := [noun.format(word) for word in self._list(*key) if word != known]:
                asked[key] = " or ".join(others)
        if self._tunnels and ":" in self.text("ovs", "local_ip"):
            asked["ovs", "local_ip"] = "tunnels over IPv6"
        if (driver := self.text("securitygroup", "firewall_driver", "noop")) not in _FIREWALLS:
            asked["securitygroup", "firewall_driver"] = f"the firewall driver {driver}"
        return [
            f"[{section}] {key}: Portwright does not implement {feature}"
            for (section, key), feature in asked.items()
        ]

    def settings(self) -> Settings:
        usual = Settings()
        return Settings(
            filters=self._firewall is not None
            and self._flag("securitygroup", "enable_security_group", True),
            hybrid=self._firewall == "iptables_hybrid",
            qos="qos" in self._list("agent", "extensions"),
            tunnel_bridge=self.text("ovs", "tunnel_bridge", usual.tunnel_bridge),
            tunnel_patch=self.text("ovs", "int_peer_patch_port", usual.tunnel_patch),
            vhostuser_dir=self.text("ovs", "vhostuser_socket_dir", usual.vhostuser_dir),
            stock_listener=(
                self.text("ovs", "of_listen_address", usual.stock_listener[0]),
                int(self._number("ovs", "of_listen_port", usual.stock_listener[1])),
            ),
            report_interval=self._number("agent", "report_interval", usual.report_interval),
            longest_timeout=self._number(
                "DEFAULT", "rpc_response_max_timeout", usual.longest_timeout
            ),
            report_batch=int(
                self._number("DEFAULT", "rpc_resources_processing_step", usual.report_batch)
            ),
            provider_groups=frozenset(self._list("portwright", "provider_groups")),
            provider_projects=frozenset(self._list("portwright", "provider_projects")),
            policy_files=tuple(map(Path, self._list("portwright", "policy_files"))),
            vif_edge=self.text("portwright", "vif_edge") or None,
        )

    def config(self, base: Config, own: Mapping[str, Any]) -> Config:
        """`base` with the stock settings laid over it. `own` is the TOML that it was made from."""
        values = msgspec.to_builtins(base, enc_hook=str)
        values["host"] = self.text("DEFAULT", "host", socket.gethostname())
        values["bridge"] = self.text("ovs", "integration_bridge", "br-int")
        values["datapath"] = self.text("ovs", "datapath_type", "system")
        values["report_up"] = self.text("portwright", "report_up", base.report_up)
        values["uplinks"] = self._uplinks()
        if self._flag("DEFAULT", "debug", False):
            values["log_level"] = "debug"
        scheme, _, path = self.text("ovs", "ovsdb_connection").partition(":")
        if scheme == "unix" and "ovs_rundir" not in own:
            values["ovs_rundir"] = str(Path(path).parent)
        firewall = values["firewall"]
        firewall["permitted_ethertypes"] = sorted(
            {*base.firewall.permitted_ethertypes, *self._types}
        )
        if "filter_multicast" not in own.get("firewall", ()):
            firewall["filter_multicast"] = self._firewall != "openvswitch"
        return convert(values, Config, "Neutron's configuration")

    def text(self, section: str, key: str, default: str = "") -> str:
        return self._values.get((section, key), "").strip() or default

    @property
    def _firewall(self) -> str | None:
        return _FIREWALLS.get(self.text("securitygroup", "firewall_driver"))

    @property
    def _tunnels(self) -> bool:
        return "vxlan" in self._list("agent", "tunnel_types")

    @property
    def _types(self) -> list[int]:
        try:
            return [int(word, 16) for word in self._list("securitygroup", "permitted_ethertypes")]
        except ValueError:
            raise self._wrong("securitygroup", "permitted_ethertypes", "hexadecimal") from None

    def _uplinks(self) -> dict[str, Any]:
        pairs = [entry.split(":") for entry in self._list("ovs", "bridge_mappings")]
        mappings = {pair[0].strip(): pair[-1].strip() for pair in pairs if len(pair) == 2}
        if len(mappings) < len(pairs):
            raise self._wrong("ovs", "bridge_mappings", "NETWORK:BRIDGE, once for each network")
        local_ip = self.text("ovs", "local_ip")
        if self._tunnels and not local_ip:
            raise ConfigError("[ovs] local_ip: is required, since [agent] tunnel_types is set")
        return {
            "bridge_mappings": mappings,
            "local_ip": local_ip if self._tunnels and ":" not in local_ip else None,
            "vxlan_port": int(self._number("agent", "vxlan_udp_port", 4789)),
            "l2_population": self._flag("agent", "l2_population", False),
            "arp_responder": self._flag("agent", "arp_responder", False),
        }

    def _list(self, section: str, key: str) -> list[str]:
        return [word.strip() for word in self.text(section, key).split(",") if word.strip()]

    def _flag(self, section: str, key: str, default: bool) -> bool:
        word = self.text(section, key, str(default)).lower()
        if word not in _TRUE + _FALSE:
            raise self._wrong(section, key, "true or false")
        return word in _TRUE

    def _number(self, section: str, key: str, default: float) -> float:
        try:
            if 1 <= (number := float(self.text(section, key, str(default)))) < 1e9:
                return number
        except ValueError:
            pass
        raise self._wrong(section, key, "a number, 1 or more")

    def _wrong(self, section: str, key: str, expected: str) -> ConfigError:
        return ConfigError(
            f"[{section}] {key}: expected {expected}, not {self.text(section, key)!r}"
        )
