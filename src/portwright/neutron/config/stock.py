"""What the stock agent's settings mean for this agent. No I/O; `options` has the table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from portwright.agent.config import Config, convert
from portwright.agent.errors import ConfigError
from portwright.network_types import is_tunnelled

from .options import OPTIONS, OSLO_SECTIONS, Key

_FIREWALLS = {
    "": "noop",
    "noop": "noop",
    "neutron.agent.firewall.NoopFirewallDriver": "noop",
    "openvswitch": "openvswitch",
    "neutron.agent.linux.openvswitch_firewall.OVSFirewallDriver": "openvswitch",
    "iptables_hybrid": "iptables_hybrid",
    "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver": "iptables_hybrid",
}
# The settings of `[agent]` that `[uplinks]` has under the same names.
_UPLINK_KEYS = "l2_population arp_responder tunnel_csum dscp dscp_inherit dont_fragment"
_OWN = "portwright"
_NOT_THE_AGENTS = "not a setting of the Open vSwitch agent"


@dataclass(frozen=True, slots=True)
class Settings:
    """The stock settings that the engine's own `Config` has no place for."""

    filters: bool = True
    hybrid: bool = False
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
    # From the features' adapters: their `bridge_prefixes`, `stock_bridges` and `reset_on_adoption`.
    feature_bridges: tuple[str, ...] = ()
    extension_bridges: tuple[tuple[str, str], ...] = ()
    reset_on_adoption: tuple[tuple[str, Mapping[str, Any]], ...] = ()

    @property
    def stock_bridges(self) -> dict[str, str]:
        """The bridges that only the stock agent uses, each with its patch port on ours."""
        return {self.tunnel_bridge: self.tunnel_patch, **dict(self.extension_bridges)}


class Stock:
    """The stock agent's settings, as its files and flags give them.

    `values` are typed, and have the defaults filled in. `written` is the text of each key that
    the files or flags set, known to us or not.
    """

    def __init__(self, values: Mapping[Key, Any], written: Mapping[Key, str]) -> None:
        self.written = written
        self._values = dict(values)
        self._claimed: set[Key] = set()
        self._extensions: set[str] = set()

    def __getitem__(self, key: Key) -> Any:
        """The typed value; for a key that has no type in `OPTIONS`, its text or None."""
        return self._values[key] if key in self._values else self.written.get(key)

    def claim(
        self,
        keys: Iterable[Key] = (),
        extensions: Iterable[str] = (),
        overrides: Mapping[Key, Any] | None = None,
    ) -> None:
        """Records that a feature follows these settings and these names in `extensions`, and
        forces the values in `overrides`."""
        self._values.update(overrides or {})
        self._claimed.update(keys)
        self._extensions.update(extensions)

    def unsupported(self) -> list[str]:
        """Each setting that the agent refuses to start on, and why."""
        asked = {
            key: option.asks_for
            for key, option in OPTIONS.items()
            if option.asks_for and option.opt and self[key] != option.opt.default
        }
        for key, known, noun in (
            (("agent", "tunnel_types"), self._tunnels, "{} tunnels"),
            (("agent", "extensions"), self._extensions, "the extension {}"),
        ):
            if others := [noun.format(word) for word in self[key] if word and word not in known]:
                asked[key] = " or ".join(others)
        if (driver := self["securitygroup", "firewall_driver"]) not in _FIREWALLS:
            asked["securitygroup", "firewall_driver"] = f"the firewall driver {driver}"
        lines = [
            f"[{section}] {name}: Portwright does not implement {feature}"
            for (section, name), feature in asked.items()
            if (section, name) not in self._claimed
        ]
        return lines + self._mistyped()

    def no_effect(self) -> list[str]:
        """The keys that the files set and that the agent does not read, grouped by reason."""
        groups: dict[tuple[str, str], list[str]] = {}
        for key in self.written:
            section, name = key
            if key not in self._claimed and section not in (*OSLO_SECTIONS, _OWN):
                reason = OPTIONS[key].moot if key in OPTIONS else _NOT_THE_AGENTS
                groups.setdefault((section, reason), []).append(name)
        lines = [
            f"[{section}] {', '.join(sorted(names))}: {reason}"
            for (section, reason), names in sorted(groups.items())
            if reason
        ]
        if (connection := self["ovs", "ovsdb_connection"]) and not self._socket_folder:
            lines.append(
                f"[ovs] ovsdb_connection: Portwright does not use {connection}, but the sockets "
                "in Open vSwitch's run directory (ovs_rundir or OVS_RUNDIR)"
            )
        return lines

    def settings(self) -> Settings:
        return Settings(
            filters=self._filters,
            hybrid=self._firewall == "iptables_hybrid",
            tunnel_bridge=self["ovs", "tunnel_bridge"],
            tunnel_patch=self["ovs", "int_peer_patch_port"],
            vhostuser_dir=self["ovs", "vhostuser_socket_dir"],
            stock_listener=(self["ovs", "of_listen_address"], self["ovs", "of_listen_port"]),
            report_interval=self["agent", "report_interval"],
            longest_timeout=self["DEFAULT", "rpc_response_max_timeout"],
            report_batch=self["DEFAULT", "rpc_resources_processing_step"],
            provider_groups=frozenset(self[_OWN, "provider_groups"]),
            provider_projects=frozenset(self[_OWN, "provider_projects"]),
            policy_files=tuple(Path(name) for name in self[_OWN, "policy_files"] if name),
            vif_edge=self[_OWN, "vif_edge"],
        )

    def config(self, base: Config, own: Mapping[str, Any]) -> Config:
        """`base` with the stock settings laid over it. `own` is the TOML that it was made from."""
        values = msgspec.to_builtins(base, enc_hook=str)
        values["host"] = self["DEFAULT", "host"]
        values["bridge"] = self["ovs", "integration_bridge"]
        values["datapath"] = self["ovs", "datapath_type"]
        values["report_up"] = self[_OWN, "report_up"] or base.report_up
        values["uplinks"] = self._uplinks()
        if self["DEFAULT", "debug"]:
            values["log_level"] = "debug"
        if self["DEFAULT", "use_json"]:
            values["log_format"] = "json"
        if self._socket_folder and "ovs_rundir" not in own:
            values["ovs_rundir"] = self._socket_folder
        firewall = values["firewall"]
        permitted = {int(word, 16) for word in self["securitygroup", "permitted_ethertypes"]}
        firewall["permitted_ethertypes"] = sorted({*base.firewall.permitted_ethertypes, *permitted})
        if "filter_multicast" not in own.get("firewall", ()):
            firewall["filter_multicast"] = self._firewall != "openvswitch"
        if "invalid_packets" not in own.get("firewall", ()) and self._firewall == "iptables_hybrid":
            firewall["invalid_packets"] = "rules"
        firewall["security_groups"] = self._filters
        return convert(values, Config, "Neutron's configuration")

    @property
    def _firewall(self) -> str | None:
        return _FIREWALLS.get(self["securitygroup", "firewall_driver"])

    @property
    def _filters(self) -> bool:
        enabled: bool = self["securitygroup", "enable_security_group"]
        return enabled and self._firewall not in (None, "noop")

    @property
    def _tunnels(self) -> list[str]:
        return list(filter(is_tunnelled, self["agent", "tunnel_types"]))

    @property
    def _socket_folder(self) -> str | None:
        scheme, _, path = self["ovs", "ovsdb_connection"].partition(":")
        return str(Path(path).parent) if scheme == "unix" else None

    def _uplinks(self) -> dict[str, Any]:
        local_ip = self["ovs", "local_ip"]
        if self._tunnels and not local_ip:
            raise ConfigError("[ovs] local_ip: is required, since [agent] tunnel_types is set")
        return {
            "bridge_mappings": self["ovs", "bridge_mappings"],
            "local_ip": local_ip if self._tunnels else None,
            "tunnel_types": self._tunnels,
            "vxlan_port": self["agent", "vxlan_udp_port"],
            **{key: self["agent", key] for key in _UPLINK_KEYS.split()},
        }

    def _mistyped(self) -> list[str]:
        """A slip in our own section could leave the operator's deny rules out, so it is refused."""
        names = [name for section, name in (*OPTIONS, *self._claimed) if section == _OWN]
        lines = []
        for section, name in self.written:
            if section == _OWN and name not in names:
                hints = (f"; did you mean '{near}'?" for near in get_close_matches(name, names, 1))
                lines.append(f"[{_OWN}] {name}: unknown setting{''.join(hints)}")
            elif section != _OWN and name in names and get_close_matches(section, [_OWN]):
                lines.append(f"[{section}] {name}: unknown section; did you mean [{_OWN}]?")
        return lines
