"""What the flows of distributed routing need from the state."""

from collections.abc import Iterator

from portwright.feature import Feature, StateView
from portwright.pipeline import BoundPort, parse_mac, parse_prefix

from .flows import Arrivals, Attached, Departures, LocalDelivery, RouterInterface
from .model import INTERFACE_OWNER, DvrHost


class Dvr(Feature):
    """Switches for routers that stand on many hosts. The L3 agent's namespaces do the routing."""

    name = "dvr"
    kinds = (DvrHost,)
    functions = (Arrivals, Departures, LocalDelivery)
    neutron = "portwright.features.dvr.neutron:DvrAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> RouterInterface | None:
        if port.port.device_owner != INTERFACE_OWNER:
            return None
        if (host_mac := _mac_of(state.get(DvrHost, state.host))) is None:
            state.warn("the router sends nothing until this host's DVR MAC is known")
        return RouterInterface(host_mac, tuple(_attached(port, state)))

    def items(self, value: DvrHost, state: StateView) -> Iterator[int]:
        if value.fault is not None:
            state.warn(f"frames that it routes are not recognised as routed: {value.fault}")
        if (mac := _mac_of(value)) is not None:
            yield mac

    def status(self, state: StateView) -> Iterator[str]:
        hosts = {host.id: host for host in state.all(DvrHost)}
        own = hosts.pop(state.host, None)
        mac = own.mac_address if own and own.fault is None else "not known"
        yield f"this host's MAC is {mac}; other routing hosts: {len(hosts)}"


def _mac_of(host: DvrHost | None) -> int | None:
    return None if host is None or host.fault is not None else parse_mac(host.mac_address)


def _attached(port: BoundPort, state: StateView) -> Iterator[Attached]:
    subnets = state.subnets_of(port.port.network_id)
    for fixed in port.port.fixed_ips:
        if subnet := fixed.subnet_among(each for each in subnets if each.fault is None):
            address = parse_prefix(fixed.ip_address).address
            yield Attached(
                parse_prefix(subnet.cidr), address, fixed.ip_address == subnet.gateway_ip
            )
    for subnet in subnets:
        if subnet.fault is not None:
            state.warn(
                f"frames that other hosts route into subnet {subnet.id} keep their DVR MAC as "
                f"the source: {subnet.fault}"
            )
