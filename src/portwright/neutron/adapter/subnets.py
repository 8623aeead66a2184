"""Brings the local ports' subnets from Neutron, if a feature needs them."""

from collections.abc import Iterator

from portwright.model import StateObject, Subnet, parse_leniently
from portwright.neutron.rpc.objects import Resource, pick
from portwright.neutron.sync.port_binding import LocalPort

from .base import Adapter, Lookup

_SUBNET = "Subnet"


class SubnetAdapter(Adapter):
    """The core's own adapter. It is loaded only beside one that sets `needs_subnets`."""

    object_types = {_SUBNET: "1.1"}
    kinds = (Subnet,)

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterator[StateObject]:
        found = [neutron.get(_SUBNET, fixed.subnet_id) for fixed in port.port.fixed_ips]
        return map(_subnet, filter(None, found))


def _subnet(resource: Resource) -> StateObject:
    raw = resource.pick("id", "network_id", "cidr", "name", "project_id", "enable_dhcp")
    raw |= resource.pick("ipv6_ra_mode", "ipv6_address_mode")
    raw["gateway_ip"] = resource.fields.get("gateway_ip")
    servers = sorted(
        resource.fields.get("dns_nameservers") or (), key=lambda s: s.get("order") or 0
    )
    routes = (pick(r, "destination", "nexthop") for r in resource.fields.get("host_routes") or ())
    raw["dns_nameservers"] = [server["address"] for server in servers]
    raw["host_routes"] = sorted(routes, key=str)
    return parse_leniently(Subnet.section, raw)
