"""Decides what each port is served, and sends the advertisements that nobody solicits."""

import asyncio
from collections.abc import Iterator
from ipaddress import IPv6Address

from portwright.feature import Context, Feature, StateView
from portwright.model import Subnet, encode_option
from portwright.pipeline import BoundPort

from .advertisements import INTERVAL, advertisements
from .frames import eui64, packed
from .function import DhcpResponder
from .service import Advertised, DhcpSettings, Lease, Service, is_domain_name
from .v6 import MAX_ADDRESSES

_AUTONOMOUS = ("slaac", "dhcpv6-stateless")
_MAX_ADVERTISED = 16


class Dhcp(Feature):
    """DHCP for IPv4 and IPv6, and router advertisements. It is idle until a subnet asks for them.

    It is no filter, so whatever cannot be served draws a warning and leaves the port working.
    """

    name = "dhcp"
    functions = (DhcpResponder,)
    settings_type = DhcpSettings
    settings: DhcpSettings
    on_by_default = True
    neutron = "portwright.features.dhcp.neutron:DhcpAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> Service | None:
        if not port.port.device_owner.startswith(self.settings.device_owners):
            return None
        subnets = []
        for subnet in state.subnets_of(port.port.network_id):
            if subnet.fault is not None:
                state.warn(f"subnet {subnet.id} is not served: {subnet.fault}")
            elif subnet.ip_version == 4 or self.settings.ipv6:
                subnets.append(subnet)
        if not subnets:
            return None
        held = ((fixed.ip_address, fixed.subnet_among(subnets)) for fixed in port.port.fixed_ips)
        leases = [
            Lease(address, subnet) for address, subnet in held if subnet and subnet.enable_dhcp
        ]
        leases6 = [lease for lease in leases if lease.subnet.ip_version == 6]
        stateless = [s for s in subnets if s.enable_dhcp and _mode(s) == "dhcpv6-stateless"]
        service = Service(
            leases4=tuple(lease for lease in leases if lease.subnet.ip_version == 4),
            leases6=tuple(x for x in leases6 if _mode(x.subnet) not in _AUTONOMOUS)[:MAX_ADDRESSES],
            subnets6=tuple(dict.fromkeys([*(lease.subnet for lease in leases6), *stateless])),
            advertised=tuple(self._advertised(port, subnets, state))[:_MAX_ADVERTISED],
        )
        if service == Service():
            return None
        for warning in _unusable_fields(port):
            state.warn(warning)
        return service

    def _advertised(
        self, port: BoundPort, subnets: list[Subnet], state: StateView
    ) -> Iterator[Advertised]:
        if not self.settings.router_advertisements or port.port.trusted:
            return
        for subnet in subnets:
            own = [fixed.ip_address for fixed in port.port.fixed_ips]
            # The gateway must not be told to route through itself.
            if subnet.ipv6_ra_mode is None or subnet.gateway_ip in own:
                continue
            if subnet.ipv6_ra_mode in _AUTONOMOUS:
                _check_own_address(port, subnet, state)
            if any(route.nexthop != subnet.gateway_ip for route in subnet.host_routes):
                state.warn(f"subnet {subnet.id} advertises only the routes through its gateway")
            yield Advertised(subnet, _router(subnet, state))

    async def run(self, context: Context) -> None:
        if self.settings.router_advertisements:
            sent: dict[str, list[bytes]] = {}
            while True:
                await self._advertise_changes(context, sent)
                for port_id, frames in list(sent.items()):
                    for frame in frames:
                        await context.send(port_id, frame)

    async def _advertise_changes(self, context: Context, sent: dict[str, list[bytes]]) -> None:
        """Tells each port at once what is new for it. Returns when it is time to repeat all."""
        due = asyncio.get_running_loop().time() + INTERVAL
        while True:
            try:
                async with asyncio.timeout_at(due):
                    keys = await context.changed()
            except TimeoutError:
                return
            for port_id in (id_ for kind, id_ in keys if kind == "ports"):
                before = sent.pop(port_id, None)
                port = context.ports.get(port_id)
                if port and (service := port.data_of(Service)) and service.advertised:
                    frames = sent[port_id] = advertisements(port, service, self.settings)
                    for frame in frames if frames != before else ():
                        await context.send(port_id, frame)


def _mode(subnet: Subnet) -> str | None:
    return subnet.ipv6_address_mode or subnet.ipv6_ra_mode


def _router(subnet: Subnet, state: StateView) -> str | None:
    """A default route in IPv6 leads to a link-local address."""
    gateway = subnet.gateway_ip
    if gateway is None or IPv6Address(gateway).is_link_local:
        return gateway
    for holder in state.ports_with_address(subnet.network_id, gateway):
        return str(IPv6Address(eui64(bytes.fromhex(holder.mac_address.replace(":", "")))))
    state.warn(
        f"subnet {subnet.id} advertises no default route, because no port has {gateway}; "
        "give the router's link-local address as gateway_ip"
    )
    return None


def _check_own_address(port: BoundPort, subnet: Subnet, state: StateView) -> None:
    prefix = packed(subnet.cidr.partition("/")[0])
    address = IPv6Address(eui64(port.policy.mac.to_bytes(6), prefix))
    prefixes = (source.prefix for source in port.policy.sources if source.prefix.version == 6)
    if port.policy.secured and all(int(address) & p.mask != p.address for p in prefixes):
        state.warn(f"its guest will use {address} in subnet {subnet.id}; add that to fixed_ips")


def _unusable_fields(port: BoundPort) -> Iterator[str]:
    for index, option in enumerate(port.port.extra_dhcp_opts):
        try:
            encode_option(option)
        except ValueError as error:
            yield f"DHCP leaves out extra_dhcp_opts[{index}].{error}"
    names = {
        "its dns_name": port.port.dns_name,
        "its network's dns_domain": port.network.dns_domain,
    }
    for field, name in names.items():
        if name and not is_domain_name(name):
            yield f"DHCP leaves out {field}, which is not a domain name"
