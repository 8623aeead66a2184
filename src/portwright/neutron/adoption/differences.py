"""What on this host would mean something else to us than to the stock agent. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from ipaddress import ip_network

from portwright.agent.config import Config
from portwright.agent.dataplane.resolve import resolve
from portwright.model import Port, SecurityGroup, State
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import RULE
from portwright.neutron.sync.desired_state import DesiredState
from portwright.ovsdb import Interface
from portwright.policy import PolicyError, PolicyIndex

from .host import has_linux_bridge

_NAMED = 5
_ON_EVERY_HYBRID_HOST = (
    "frames that are not IP or ARP would be dropped, unless in permitted_ethertypes",
    "frames with a priority tag (VLAN 0) would be dropped",
    "ICMPv6 from a guest, other than neighbour discovery and MLD, would need an egress rule",
    "ARP from a guest would have to name an address with the MAC that the port has for it",
    "ARP probes from 0.0.0.0, which are dropped today, would pass",
    "most guests would no longer hear ARP and neighbour requests for other ports of this host",
    "flooded unicast frames would reach a guest only if they are for one of its port's MACs",
    "no conntrack helper would open related connections, as for active FTP: they need rules",
    "a guest could no longer send to this host's own addresses through its Linux bridge",
    "open connections would be tracked afresh, and wait for a packet that a rule allows",
)


def closed_ports(desired: DesiredState, policy_index: PolicyIndex) -> Iterator[str]:
    for id_ in sorted(desired.ports):
        try:
            resolve(policy_index.state.ports[id_], policy_index)
        except PolicyError as error:
            yield f"port {id_} would be closed: {error}"


def changes(
    config: Config, settings: Settings, desired: DesiredState, policy_index: PolicyIndex
) -> Iterator[str]:
    state = policy_index.state
    if not settings.filters:
        yield "the files name no firewall, so no port's security groups would be enforced"
    elif not settings.hybrid and config.firewall.filter_multicast:
        yield "multicast and broadcast would reach only the ports that have a rule for them"
    for _, group in sorted(state.security_groups.items()):
        yield from policy_index.warnings(group.id)
        if group.apply_to is not None:
            yield f"group {group.id}, from a policy file, would be enforced too"
        elif not settings.hybrid:
            yield from _group_changes(group, desired)
    for id_, network in sorted(state.networks.items()):
        if not network.admin_state_up:
            yield f"network {id_} is administratively down, and its ports would pass nothing"
    for id_ in sorted(state.ports):
        if (local := desired.ports.get(id_)) and local.resource.fields.get("hints"):
            yield f"port {id_} has hints, which would not be acted on"


def hybrid(
    config: Config, state: State, interfaces: Iterable[Interface], unfiltered: Iterable[str]
) -> Iterator[str]:
    """How we differ from `iptables_hybrid`. It is idle today for the IP versions `unfiltered`."""
    for version in unfiltered:
        yield f"iptables does not filter {version} here today, and the rules would come into force"
    yield from _ON_EVERY_HYBRID_HOST
    if limit := config.max_connections_per_port:
        yield f"each port would be limited to {limit} connections (max_connections_per_port)"
    if not config.firewall.filter_multicast:
        yield "multicast and broadcast would reach every port, whatever its rules"
    if config.firewall.invalid_packets == "drop":
        yield "packets that conntrack calls invalid would be dropped, even where a rule matches"
    if config.firewall.strict_tcp:
        yield "TCP connections that are open now would not be tracked again (strict_tcp)"
    filtered = []
    for interface in sorted(interfaces, key=lambda interface: interface.name):
        port = state.ports.get(interface.iface_id or "")
        if port is None or port.trusted or not port.port_security_enabled:
            continue
        if has_linux_bridge(interface, port):
            filtered.append(port)
        else:
            yield (
                f"port {port.id} ({interface.name}) has no Linux bridge, so iptables does not "
                "filter it, and its groups would come into force"
            )
    yield from _unchecked_sources(filtered)
    for port in filtered:
        yield from _port_changes(port, state)
    for id_, port in sorted(state.ports.items()):
        if _is_everyone(port):
            yield f"port {id_} has a /0 address pair, which would no longer open its groups to all"


def _unchecked_sources(ports: Sequence[Port]) -> Iterator[str]:
    """iptables checks a port's sources only in the IP versions of which it has an address."""
    for version, left in ((4, "only DHCP"), (6, "only from their EUI-64 link-local address")):
        if ids := [port.id for port in ports if version not in _ip_versions(port)]:
            more = f" and {len(ids) - _NAMED} more" if len(ids) > _NAMED else ""
            yield (
                f"ports with no IPv{version} address can send IPv{version} from any source today, "
                f"and could send {left}: {', '.join(ids[:_NAMED])}{more}"
            )


def _ip_versions(port: Port) -> set[int]:
    # Without a fixed IP, the port's own MAC may send from anything, whatever its pairs are.
    if not port.fixed_ips:
        return set()
    addresses = [fixed.ip_address for fixed in port.fixed_ips]
    addresses += (pair.ip_address for pair in port.allowed_address_pairs)
    return {ip_network(address, strict=False).version for address in addresses}


def _port_changes(port: Port, state: State) -> Iterator[str]:
    pairs = port.allowed_address_pairs
    for pair in pairs:
        if not pair.usable:
            yield (
                f"port {port.id} could no longer answer ARP for {pair.ip_address}, "
                f"because that address pair has the multicast MAC {pair.mac_address}"
            )
    if any(pair.usable and pair.mac_address not in (None, port.mac_address) for pair in pairs):
        yield f"port {port.id} could no longer ask for a first DHCP lease from a pair's MAC"
    groups = (state.security_groups.get(id_) for id_ in port.security_groups)
    if any(group and not group.stateful for group in groups):
        yield f"port {port.id} is stateless, so later fragments of a denied datagram could pass"


def _group_changes(group: SecurityGroup, desired: DesiredState) -> Iterator[str]:
    if not group.stateful:
        yield f"group {group.id} would be stateless, as it says: replies would need rules"
    for rule in group.rules:
        sent = desired.cache.get(RULE, rule.id or "")
        if sent and str(sent.fields["protocol"]) == "0":
            yield f"group {group.id}, rule {rule.id}: protocol 0 would mean every protocol"


def _is_everyone(port: Port) -> bool:
    pairs = port.allowed_address_pairs
    return bool(port.security_groups) and any(pair.ip_address.endswith("/0") for pair in pairs)
