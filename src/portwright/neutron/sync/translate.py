"""From Neutron's objects to the model's. What we do not implement becomes a fault that names it."""

from collections.abc import Iterable
from typing import TypeVar, cast

from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.model import (
    AddressGroup,
    DhcpOption,
    Network,
    Port,
    Rule,
    SecurityGroup,
    parse_leniently,
)
from portwright.network_types import type_names
from portwright.neutron.rpc.objects import Fields, Resource, pick

from .port_binding import HostBinding, active_binding

_T = TypeVar("_T", AddressGroup, Network, Port, SecurityGroup)

# What reading a malformed object can raise.
MALFORMED = (AttributeError, KeyError, TypeError, ValueError)

# Stands for the host of a port that is only a group member here, if Neutron names no other.
_ELSEWHERE = "(elsewhere)"
# Wiring these as ordinary ports would break traffic on other hosts, so a feature must claim them.
_SPECIAL_OWNERS = {
    "network:router_interface_distributed": "a distributed router (DVR)",
    "network:router_centralized_snat": "a distributed router (DVR)",
    "network:floatingip_agent_gateway": "a distributed router (DVR)",
    "trunk:subport": "a trunk",
}
_HARMLESS = ("name", "mtu")
_TAGGING_FEATURES = {"vlan_transparent": "VLAN transparency", "qinq": "QinQ"}


def member(port: Resource, host: str) -> Port:
    """A port that counts here only for its addresses."""
    other = active_binding(port).get("host")
    where = {"binding:host_id": other if other and other != host else _ELSEWHERE}
    return _read(Port, _addresses(port, "ip_address") | where)


def local_port(port: Resource, binding: HostBinding, config: Config, *, claimed: bool) -> Port:
    """`claimed` says that the binding is a feature's."""
    raw = _addresses(port, "ip_address", "subnet_id")
    raw |= port.pick("name", "project_id", "admin_state_up", "device_owner")
    raw |= pick(port.fields.get("security") or {}, "port_security_enabled")
    raw["binding:host_id"] = config.host
    if not config.firewall.security_groups:
        del raw["security_groups"]
    if binding.segment is not None:
        given = pick(binding.fields, "vnic_type", "vif_type", "vif_details", "profile")
        raw |= {f"binding:{key}": value for key, value in given.items()}
    fault = None if claimed else _unclaimed(port, binding, config)
    # These are taken as they are: a tenant's odd DHCP option must not close the port.
    options = (
        DhcpOption(str(each["opt_name"]), str(each["opt_value"]), int(each.get("ip_version") or 4))
        for each in port.fields.get("dhcp_options") or ()
    )
    made = replace(
        _read(Port, raw),
        device_id=str(port.fields.get("device_id") or ""),
        dns_name=str((port.fields.get("dns") or {}).get("dns_name") or ""),
        extra_dhcp_opts=tuple(sorted(options, key=str)),
        warning="its hints are not acted on" if port.fields.get("hints") else None,
    )
    return with_fault(made, fault or _binding_fault(binding))


def network(resource: Resource, segment: Fields) -> Network:
    """`segment` is a port's. The network's own copy of it is the one that is kept up to date."""
    fields = resource.fields
    own = (other for other in fields.get("segments") or () if other.get("id") == segment.get("id"))
    segment = next(own, segment)
    raw = resource.pick("id", "name", "project_id", "mtu", "admin_state_up")
    given = pick(segment, "network_type", "physical_network", "segmentation_id")
    raw |= {f"provider:{key}": value for key, value in given.items()}
    made = replace(_read(Network, raw), dns_domain=str(fields.get("dns_domain") or ""))
    made = replace(made, warning=_network_warning(fields, made))
    return with_fault(made, _network_fault(fields, segment))


def security_group(
    header: Fields, rules: Iterable[Rule], *, provider: bool, partial: bool
) -> SecurityGroup:
    ordered = tuple(sorted(rules, key=lambda rule: rule.id or ""))
    group = _read(SecurityGroup, pick(header, "id", "name", "project_id", "stateful"))
    return replace(group, rules=ordered, provider=provider, partial=partial)


def address_group(resource: Resource) -> AddressGroup:
    raw = resource.pick("id", "name", "project_id")
    entries = resource.fields.get("addresses") or ()
    addresses = sorted(str(entry.get("address")) for entry in entries)
    return _read(AddressGroup, raw | {"addresses": addresses})


def with_fault(value: _T, fault: str | None) -> _T:
    return replace(value, fault=fault) if fault else value


def _unclaimed(port: Resource, binding: HostBinding, config: Config) -> str | None:
    bridge = (binding.fields.get("vif_details") or {}).get("bridge_name")
    part_of = _SPECIAL_OWNERS.get(port.fields.get("device_owner") or "")
    if part_of or str(bridge).startswith("tbr-"):
        return f"it is a port of {part_of or 'a trunk'}, and no loaded feature claims it"
    if bridge not in (None, config.bridge) and binding.fields.get("host") == config.host:
        return f"it is bound to bridge {bridge}, and this agent runs {config.bridge}"
    return None


def _binding_fault(binding: HostBinding) -> str | None:
    if binding.fields.get("vnic_type") == "smart-nic":
        return "Portwright does not implement smart-nic ports"
    if binding.segment is None:
        return "Neutron could not bind it to this host"
    edge = (binding.fields.get("profile") or {}).get("vif_edge")
    if edge is not None and binding.fields.get("vif_type") != "tap":
        return f"it asks for the VIF edge {edge}, which its host or the server does not have"
    return None


def _network_warning(fields: Fields, made: Network) -> str | None:
    warnings = [
        f"Portwright does not implement {feature}, so guests' VLAN tags may be dropped"
        for key, feature in _TAGGING_FEATURES.items()
        if fields.get(key)
    ]
    if fields.get("mtu") and made.mtu is None:
        warnings.append("its MTU is invalid, and is ignored")
    return "; ".join(warnings) or None


def _network_fault(fields: Fields, segment: Fields) -> str | None:
    if fields.get("pvlan"):  # Its ports would not be kept apart as it says.
        return "Portwright does not implement private VLANs"
    # A network that this host merely has no uplink for works between its ports, with a warning.
    if (type_ := segment.get("network_type")) not in type_names():
        return f"Portwright does not implement {type_} networks"
    return None


def _addresses(port: Resource, *of_fixed_ips: str) -> Fields:
    def entries(key: str, *names: str) -> list[Fields]:
        return sorted((pick(entry, *names) for entry in port.fields.get(key) or ()), key=str)

    return port.pick("id", "network_id", "mac_address") | {
        "fixed_ips": entries("fixed_ips", *of_fixed_ips),
        "allowed_address_pairs": entries("allowed_address_pairs", "ip_address", "mac_address"),
        "security_groups": port.groups,
    }


def _read(type_: type[_T], raw: Fields) -> _T:
    """A field that filters nothing is left out if it is invalid, so that it closes no port."""
    made = parse_leniently(type_.section, raw)
    if made.fault is not None:
        kept = {key: value for key, value in raw.items() if key not in _HARMLESS}
        fault = parse_leniently(type_.section, kept).fault
        for key in _HARMLESS:
            if key in raw and parse_leniently(type_.section, kept | {key: raw[key]}).fault == fault:
                kept[key] = raw[key]
        made = parse_leniently(type_.section, kept)
    return cast(_T, made)
