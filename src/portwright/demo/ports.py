"""The demo's ports: a guest for each local port, and one helper for each network.

A helper is a trusted port of the demo's own. It plays every address that no guest on its network
has. No I/O.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from itertools import count

from portwright.model import FixedIp, Port, Rule, StateObject, Subnet
from portwright.policy import Filtering, PolicyError, PolicyIndex
from portwright.testing.metadata import names_metadata

MAX_GUESTS = 12
_HELPER_ADDRESSES = ip_network("198.18.0.0/15")


@dataclass(frozen=True)
class DemoVm:
    """A port that gets a guest, with the addresses that the guest can really use."""

    port: Port
    addresses: tuple[str, ...]
    rules: tuple[Rule, ...] = ()
    filters_replies: bool = False

    def address(self, version: int) -> str | None:
        return next((a for a in self.addresses if ip_address(a).version == version), None)


class DemoPorts:
    """The demo's ports: a guest for each local port, and a helper for each network."""

    def __init__(self, objects: Iterable[StateObject], host: str) -> None:
        self.policy_index = PolicyIndex(objects)
        self.state = self.policy_index.state
        local = [port for port in self.state.ports.values() if port.host_id in (None, host)]
        self.elsewhere = len(self.state.ports) - len(local)
        self.left_out = local[MAX_GUESTS:]
        self._taken: set[tuple[str, str]] = set()
        for subnet in self.state.subnets.values():
            # The agent's DHCP server answers for this address, so no helper can play it.
            if (
                subnet.enable_dhcp
                and subnet.gateway_ip is None
                and not subnet.cidr.endswith(("/31", "/32"))
            ):
                self._taken.add((subnet.network_id, subnet.cidr.partition("/")[0]))
        self.vms = {port.id: self._vm(port) for port in local[:MAX_GUESTS]}
        networks = dict.fromkeys(vm.port.network_id for vm in self.vms.values())
        self.helpers = dict(zip(networks, self._helpers(networks), strict=True))

    def missing_subnets(self) -> Iterator[Subnet]:
        """A subnet for each guest's IPv4 address that has none, so that the agent leases it."""
        ids = (id_ for n in count(1) if (id_ := f"demo-subnet-{n}") not in self.state.subnets)
        for vm in self.vms.values():
            if (address := vm.address(4)) and self._subnet_of(vm.port, address) is None:
                yield Subnet(next(ids), vm.port.network_id, f"{address}/32")

    def leased_address(self, vm: DemoVm) -> str | None:
        """The address that the VM's guest gets from DHCP. All its others are set by hand."""
        address, fixed = vm.address(4), (each.ip_address for each in vm.port.fixed_ips)
        if address is None or address != next((each for each in fixed if "." in each), None):
            return None
        subnet = self._subnet_of(vm.port, address)
        return address if subnet is None or subnet.enable_dhcp else None

    def _subnet_of(self, port: Port, address: str) -> Subnet | None:
        return FixedIp(address).subnet_among(self.state.subnets_of(port.network_id))

    def on_network(self, network: str) -> list[DemoVm]:
        return [vm for vm in self.vms.values() if vm.port.network_id == network]

    def is_free(self, network: str, address: str) -> bool:
        """Whether a guest on this network could take the address."""
        parsed = ip_address(address)
        special = (
            parsed.is_loopback or parsed.is_multicast or parsed.is_reserved or parsed.is_link_local
        )
        unusable = special or parsed.packed[0] == 0 or names_metadata(parsed.packed)
        return not unusable and (network, str(parsed)) not in self._taken

    def _vm(self, port: Port) -> DemoVm:
        addresses = []
        for fixed in port.fixed_ips:
            if self.is_free(port.network_id, fixed.ip_address):
                addresses.append(str(ip_address(fixed.ip_address)))
                self._taken.add((port.network_id, addresses[-1]))
        try:
            policy = self.policy_index.policy(port)
        except PolicyError:
            return DemoVm(port, tuple(addresses))
        groups = (self.state.security_groups[entry.group] for entry in policy.groups)
        rules = tuple(rule for group in groups for rule in group.rules)
        stateless = policy.filtering in (Filtering.STATELESS, Filtering.DENIES_ONLY)
        return DemoVm(port, tuple(addresses), rules, stateless)

    def _helpers(self, networks: Iterable[str]) -> Iterator[DemoVm]:
        ports = self.state.ports
        used = {port.mac_address for port in ports.values()}
        used |= {p.mac_address or "" for port in ports.values() for p in port.allowed_address_pairs}
        ids = (id_ for n in count(1) if (id_ := f"demo-helper-{n}") not in ports)
        macs = (mac for n in count(1) if (mac := f"02:70:77:{n.to_bytes(3).hex(':')}") not in used)
        for network in networks:
            address = next(
                a for a in map(str, _HELPER_ADDRESSES.hosts()) if self.is_free(network, a)
            )
            port = Port(next(ids), network, next(macs), device_owner="network:demo")
            yield DemoVm(port, (address,))
