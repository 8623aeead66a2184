"""What on this host would mean something else to us than to the stock agent. No I/O."""

from collections.abc import Iterable, Iterator

from portwright.agent.config import Config
from portwright.agent.dataplane.resolve import resolve
from portwright.model import Port, SecurityGroup, State
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import RULE
from portwright.neutron.sync.desired_state import DesiredState
from portwright.ovsdb import Interface
from portwright.policy import PolicyError, PolicyIndex

from .host import has_linux_bridge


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
    yield "frames that are not IP or ARP would be dropped, unless in permitted_ethertypes"
    yield "ICMPv6 from a guest, other than neighbour discovery and MLD, would need an egress rule"
    yield "ARP from a guest would have to name one of the port's own MACs as its sender"
    yield "no conntrack helper would open related connections, as for active FTP: they need rules"
    yield "a guest could no longer send to this host's own addresses through its Linux bridge"
    if limit := config.max_connections_per_port:
        yield f"each port would be limited to {limit} connections (max_connections_per_port)"
    if not config.firewall.filter_multicast:
        yield "multicast and broadcast would reach every port, whatever its rules"
    if config.firewall.invalid_packets == "drop":
        yield "packets that conntrack calls invalid would be dropped, even where a rule matches"
    for interface in sorted(interfaces, key=lambda interface: interface.name):
        port = state.ports.get(interface.iface_id or "")
        if (
            port
            and port.port_security_enabled
            and not (port.trusted or has_linux_bridge(interface))
        ):
            yield (
                f"port {port.id} ({interface.name}) has no Linux bridge, so iptables does not "
                "filter it, and its groups would come into force"
            )
    for id_, port in sorted(state.ports.items()):
        if _is_everyone(port):
            yield f"port {id_} has a /0 address pair, which would no longer open its groups to all"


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
