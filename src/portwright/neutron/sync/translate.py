"""From Neutron's objects to the model's. What we do not implement becomes a fault that names it."""

import re
from collections.abc import Iterable
from typing import TypeVar, cast

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.model import (
    AddressGroup,
    Kind,
    Network,
    Port,
    QosPolicy,
    Rule,
    SecurityGroup,
    salvage,
)
from portwright.neutron.rpc.objects import Fields, Resource

from .port_binding import Placement, active_binding

_T = TypeVar("_T", AddressGroup, Network, Port, QosPolicy, SecurityGroup)

# Stands for the host of a port that is only a group member here, if Neutron names no other.
_ELSEWHERE = "(elsewhere)"
_DVR_OWNERS = (
    "network:router_interface_distributed",
    "network:router_centralized_snat",
    "network:floatingip_agent_gateway",
)
_NETWORK_FEATURES = {
    "vlan_transparent": "VLAN transparency",
    "qinq": "QinQ",
    "pvlan": "private VLANs",
}
_QOS_FIELDS = ("dscp_mark", "max_kbps", "max_burst_kbps", "max_kpps", "max_burst_kpps", "direction")


def member(port: Resource, host: str) -> Port:
    """A port that counts here only for its addresses."""
    other = active_binding(port).get("host")
    where = {"binding:host_id": other if other and other != host else _ELSEWHERE}
    return _read("ports", Port, _addresses(port) | where)


def local_port(port: Resource, placement: Placement, config: Config, *, qos: bool) -> Port:
    fields, binding = port.fields, placement.binding
    raw = _addresses(port) | _pick(fields, "name", "project_id", "admin_state_up", "device_owner")
    raw |= _pick(fields.get("security") or {}, "port_security_enabled")
    raw |= _pick(fields, "qos_policy_id") if qos else {}
    raw["binding:host_id"] = config.host
    if placement.segment is not None:
        given = _pick(binding, "vnic_type", "vif_type", "vif_details", "profile")
        raw |= {f"binding:{key}": value for key, value in given.items()}
    return with_fault(_read("ports", Port, raw), _port_fault(port, placement, config))


def network(resource: Resource, segment: Fields, config: Config, *, qos: bool) -> Network:
    """`segment` is a port's. The network's own copy of it is the one that is kept up to date."""
    fields = resource.fields
    own = (other for other in fields.get("segments") or () if other.get("id") == segment.get("id"))
    segment = next(own, segment)
    raw = _pick(fields, "id", "name", "project_id", "mtu", "admin_state_up")
    raw |= _pick(fields, "qos_policy_id") if qos else {}
    given = _pick(segment, "network_type", "physical_network", "segmentation_id")
    raw |= {f"provider:{key}": value for key, value in given.items()}
    return with_fault(_read("networks", Network, raw), _network_fault(fields, segment, config))


def security_group(
    resource: Resource, rules: Iterable[Rule], *, provider: bool, partial: bool
) -> SecurityGroup:
    raw = _pick(resource.fields, "id", "name", "project_id", "stateful")
    ordered = tuple(sorted(rules, key=lambda rule: rule.id or ""))
    group = _read("security_groups", SecurityGroup, raw)
    return replace(group, rules=ordered, provider=provider, partial=partial)


def address_group(resource: Resource) -> AddressGroup:
    raw = _pick(resource.fields, "id", "name", "project_id")
    entries = resource.fields.get("addresses") or ()
    addresses = sorted(str(entry.get("address")) for entry in entries)
    return _read("address_groups", AddressGroup, raw | {"addresses": addresses})


def qos_policy(resource: Resource) -> QosPolicy:
    rules = [
        {"type": _qos_type(rule), **_pick(rule, *_QOS_FIELDS)}
        for rule in resource.fields.get("rules") or ()
    ]
    raw = _pick(resource.fields, "id", "name", "project_id")
    return _read("qos_policies", QosPolicy, raw | {"rules": rules})


def with_fault(value: _T, fault: str | None) -> _T:
    return replace(value, fault=fault) if fault else value


def _qos_type(rule: Fields) -> str:
    """QosBandwidthLimitRule is bandwidth_limit."""
    words = re.findall(r"[A-Z][a-z]*", str(rule.get("object")))
    return "_".join(words[1:-1]).lower()


def _port_fault(port: Resource, placement: Placement, config: Config) -> str | None:
    bridge = (placement.binding.get("vif_details") or {}).get("bridge_name")
    owner = port.fields.get("device_owner")
    if owner in _DVR_OWNERS:
        return "Portwright does not implement distributed routers (DVR)"
    if owner == "trunk:subport" or str(bridge).startswith("tbr-"):
        return "Portwright does not implement trunks"
    if placement.binding.get("vnic_type") == "smart-nic":
        return "Portwright does not implement smart-nic ports"
    if placement.segment is None:
        return "Neutron could not bind it to this host"
    edge = (placement.binding.get("profile") or {}).get("vif_edge")
    if edge is not None and placement.binding.get("vif_type") != "tap":
        return f"it asks for the VIF edge {edge}, which its host or the server does not have"
    if bridge not in (None, config.bridge) and placement.binding.get("host") == config.host:
        return f"it is bound to bridge {bridge}, and this agent runs {config.bridge}"
    return None


def _network_fault(fields: Fields, segment: Fields, config: Config) -> str | None:
    for key, feature in _NETWORK_FEATURES.items():
        if fields.get(key):
            return f"Portwright does not implement {feature}"
    type_, physical = segment.get("network_type"), segment.get("physical_network")
    if type_ not in ("local", "flat", "vlan", "vxlan"):
        return f"Portwright does not implement {type_} networks"
    if type_ == "vxlan" and config.uplinks.local_ip is None:
        return "vxlan is not in this host's tunnel_types"
    if type_ in ("flat", "vlan") and physical not in config.uplinks.bridge_mappings:
        return f"physical network {physical} is not in this host's bridge_mappings"
    return None


def _addresses(port: Resource) -> Fields:
    def entries(key: str, *names: str) -> list[Fields]:
        return sorted((_pick(entry, *names) for entry in port.fields.get(key) or ()), key=str)

    return _pick(port.fields, "id", "network_id", "mac_address") | {
        "fixed_ips": entries("fixed_ips", "ip_address"),
        "allowed_address_pairs": entries("allowed_address_pairs", "ip_address", "mac_address"),
        "security_groups": port.groups,
    }


def _pick(fields: Fields, *keys: str) -> Fields:
    return {key: fields[key] for key in keys if fields.get(key) not in (None, "")}


def _read(kind: Kind, type_: type[_T], raw: Fields) -> _T:
    return cast(_T, salvage(kind, raw))
