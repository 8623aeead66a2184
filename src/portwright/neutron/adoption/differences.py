"""What on this host would mean something else to us than to the stock agent. No I/O."""

from collections.abc import Iterator

from portwright.agent.config import Config
from portwright.agent.dataplane.resolve import resolve
from portwright.model import Port, SecurityGroup
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import RULE
from portwright.neutron.sync.desired_state import Projection
from portwright.policy import Directory, PolicyError


def closed_ports(projection: Projection, directory: Directory) -> Iterator[str]:
    for id_ in sorted(projection.shown):
        try:
            resolve(directory.state.ports[id_], directory)
        except PolicyError as error:
            yield f"port {id_} would be closed: {error}"


def changes(
    config: Config, settings: Settings, projection: Projection, directory: Directory
) -> Iterator[str]:
    state = directory.state
    if settings.hybrid:
        yield "frames that are not IP or ARP would be dropped, but for permitted_ethertypes"
    elif config.firewall.filter_multicast:
        yield "multicast and broadcast would reach only the ports that have a rule for them"
    for _, group in sorted(state.security_groups.items()):
        yield from directory.warnings(group.id)
        if group.apply_to is not None:
            yield f"group {group.id}, from a policy file, would be imposed"
        elif not settings.hybrid:
            yield from _group_changes(group, projection)
    for id_, network in sorted(state.networks.items()):
        if not network.admin_state_up:
            yield f"network {id_} is administratively down, and its ports would pass nothing"
    for id_, port in sorted(state.ports.items()):
        if settings.hybrid and _is_everyone(port):
            yield f"port {id_} has a /0 address pair, which would no longer open its groups to all"
        if (local := projection.shown.get(id_)) and local.resource.fields.get("hints"):
            yield f"port {id_} has hints, which would not be acted on"


def _group_changes(group: SecurityGroup, projection: Projection) -> Iterator[str]:
    if not group.stateful:
        yield f"group {group.id} would be stateless, as it says: replies would need rules"
    for rule in group.rules:
        if str(projection.mirror.held[RULE][rule.id or ""].fields["protocol"]) == "0":
            yield f"group {group.id}, rule {rule.id}: protocol 0 would mean every protocol"


def _is_everyone(port: Port) -> bool:
    pairs = port.allowed_address_pairs
    return bool(port.security_groups) and any(pair.ip_address.endswith("/0") for pair in pairs)
