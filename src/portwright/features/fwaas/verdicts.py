"""Which firewall group a port has, and what that says about a packet."""

from functools import partial

from portwright.feature import StateView
from portwright.model import Port, RuleAction
from portwright.pipeline import UDP, Packet, Verdict, implicit

from .objects import FirewallGroup, FirewallPolicy, FirewallRule, GroupAnswer, GroupQuery
from .pages import BrokenPolicy, rules_of

UNANSWERED = "Neutron has not yet said whether the port has a firewall group"


def is_unanswered(port_id: str, state: StateView) -> bool:
    return state.get(GroupQuery, port_id) is not None and state.get(GroupAnswer, port_id) is None


def group_of(port_id: str, state: StateView) -> FirewallGroup | None:
    """The group that filters the port. One without any policy does not. Raises `BrokenPolicy`."""
    groups = state.referring_to((Port.section, port_id), FirewallGroup)
    if len(groups) > 1:
        names = " and ".join(group.id for group in groups[:2])
        raise BrokenPolicy(f"a port may have one firewall group, and this one has {names}")
    for group in groups:
        if group.fault is not None:
            raise BrokenPolicy(f"firewall group {group.id} is invalid: {group.fault}")
    return next((group for group in groups if group.policies), None)


def judge(port_id: str, packet: Packet, state: StateView) -> Verdict | None:
    """The verdict on a connection's first packet, or `None` if no firewall group has a say."""
    if _is_implicit(packet):
        return None
    if is_unanswered(port_id, state):
        return Verdict("deny", "closed", UNANSWERED)
    try:
        group = group_of(port_id, state)
        return _by_group(group, packet, state) if group else None
    except BrokenPolicy as error:
        return Verdict("deny", "closed", f"the port is closed: {error}")


def _by_group(group: FirewallGroup, packet: Packet, state: StateView) -> Verdict:
    whose = f"firewall group {group.name or group.id}"
    if not group.admin_state_up:
        return Verdict("deny", "closed", f"{whose} is administratively down")
    policy = state.get(FirewallPolicy, group.policies.get(packet.direction, ""))
    if policy is None:
        return Verdict("deny", "default", f"{whose} has no {packet.direction} policy")
    whose = f"{packet.direction} policy {policy.name or policy.id} of {whose}"
    for rule in rules_of(policy, partial(state.get, FirewallRule)):
        if _matches(rule, packet):
            verb = {"allow": "allows", "deny": "denies", "reject": "rejects"}[rule.action]
            place = policy.firewall_rules.index(rule.id) + 1
            reason = f"rule {rule.name or rule.id}, number {place} in {whose}, {verb} it"
            action: RuleAction = "allow" if rule.action == "allow" else "deny"
            return Verdict(action, "rule", reason, group=group.id, rule=rule.id)
    return Verdict("deny", "default", f"no rule in {whose} matches it")


def _matches(rule: FirewallRule, packet: Packet) -> bool:
    ends = packet.remote, packet.local
    source, destination = ends if packet.direction == "ingress" else reversed(ends)
    addresses = (rule.source, source), (rule.destination, destination)
    ports = (rule.source_ports, packet.src_port), (rule.destination_ports, packet.dst_port)
    return (
        rule.ip_protocol in (None, packet.protocol)
        and all(address is not None and prefix.covers(address) for prefix, address in addresses)
        and all(span is None or span[0] <= (port or 0) <= span[1] for span, port in ports)
    )


def _is_implicit(packet: Packet) -> bool:
    if packet.protocol == UDP:
        dhcp = implicit.DHCP_ALLOWED[packet.direction][packet.version]
        return (packet.src_port, packet.dst_port) == dhcp
    is_icmpv6 = packet.version == 6 and packet.is_icmp
    return is_icmpv6 and packet.icmp_type in implicit.ICMPV6_ALLOWED[packet.direction]
