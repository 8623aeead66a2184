"""A packet's verdict at one port, and the reason in words."""

from itertools import groupby
from typing import Literal

from msgspec import Struct

from portwright.model import TIERS, Rule, RuleAction, SecurityGroup, Tier, protocol_name

from . import implicit
from .clauses import ICMP, UDP, Clause, RuleSet, clause_of, version_of
from .groups import rule_name
from .index import PolicyIndex
from .packets import Packet
from .ports import Filtering, PortPolicy
from .prefixes import format_mac, is_multicast

Basis = Literal["closed", "unfiltered", "anti-spoofing", "implicit", "multicast", "rule", "default"]
InvalidPackets = Literal["drop", "rules"]

# The ICMP messages that conntrack accepts as the start of a connection.
_OPENING_TYPES = {4: (8, 13, 15, 17), 6: (128, 139)}


class Verdict(Struct, frozen=True):
    """Whether a port passes a packet, and why.

    `rule` is the deciding rule's id, or `#N` for the Nth rule of its group if it has none.
    """

    verdict: RuleAction
    basis: Basis
    reason: str
    tier: Tier | None = None
    group: str | None = None
    rule: str | None = None
    note: str | None = None


def decide(
    policy: PortPolicy,
    packet: Packet,
    policy_index: PolicyIndex,
    *,
    filter_multicast: bool = True,
    invalid_packets: InvalidPackets = "drop",
) -> Verdict:
    """The verdict on a packet of no known connection. The keywords are `[firewall]` settings."""
    if packet.direction == "egress" and (cause := _spoofing(policy, packet)):
        return Verdict("deny", "anti-spoofing", f"anti-spoofing drops it: {cause}")
    if policy.filtering is Filtering.NONE and policy.link_layer_only:
        return Verdict("allow", "unfiltered", "this host enforces no security groups")
    if policy.filtering is Filtering.NONE:
        return Verdict("allow", "unfiltered", "the port is trusted or has port security off")
    mac = packet.local_mac
    flooded = packet.direction == "ingress" and is_multicast(mac or 0)
    if policy.secured and not flooded and mac not in (None, *policy.macs):
        return Verdict("deny", "anti-spoofing", "the frame is for none of the port's MAC addresses")
    if what := _implicit(packet):
        return Verdict("allow", "implicit", f"{what} is implicit traffic, which needs no rule")
    for tier, ranked in groupby(policy.groups, key=lambda entry: entry.tier):
        groups = [policy_index.state.security_groups[entry.group] for entry in ranked]
        for action in ("deny", "allow"):
            for group in groups:
                index = _first_match(group, action, packet, policy_index, policy.lookups.left_out)
                if index is not None:
                    tracked = policy.filtering is Filtering.STATEFUL and not flooded
                    note = _note(packet) if tracked and invalid_packets == "drop" else None
                    return _by_rule(TIERS[tier], group, index, note)
    if policy.secured and flooded and not filter_multicast:
        return Verdict("allow", "multicast", "on this host, multicast needs no ingress rule")
    if policy.secured:
        names = ", ".join(entry.group for entry in policy.groups)
        why = f"no {packet.direction} rule of {names} matches" if names else "it has no groups"
        cut = any(rule_set.direction == packet.direction for rule_set in policy.lookups.left_out)
        note = "some of the port's allow rules are left out; its status says why" if cut else None
        return Verdict("deny", "default", f"dropped by default: {why}", note=note)
    off = "security groups are off" if policy.link_layer_only else "port security is off"
    return Verdict("allow", "default", f"{off}, and no operator's rule denies it")


def describe_rule(rule: Rule) -> str:
    """The rule's match in words, such as `tcp port 22 from group admins`."""
    low, high = rule.port_range_min, rule.port_range_max
    what = f"any {rule.ethertype}" if rule.protocol is None else protocol_name(rule.protocol)
    if low is not None and rule.protocol == ICMP[version_of(rule)]:
        what += f" type {low}" + ("" if high is None else f" code {high}")
    elif low is not None:
        what += f" port {low}" if low == high else f" ports {low}-{high}"
    who = rule.remote_ip_prefix or "anywhere"
    if rule.remote_group_id is not None:
        who = f"group {rule.remote_group_id}"
    elif rule.remote_address_group_id is not None:
        who = f"address group {rule.remote_address_group_id}"
    family = " over IPv6" if rule.ethertype == "IPv6" and rule.protocol is not None else ""
    return f"{what} {'from' if rule.direction == 'ingress' else 'to'} {who}{family}"


def _by_rule(tier: Tier, group: SecurityGroup, index: int, note: str | None) -> Verdict:
    rule = group.rules[index]
    name = rule_name(rule, index)
    allows = rule.action == "allow"
    reason = (
        f"rule {name} of group {group.id} (tier {tier}) "
        f"{'allows' if allows else 'denies'} {describe_rule(rule)}"
    )
    return Verdict(rule.action, "rule", reason, tier, group.id, name, note if allows else None)


def _note(packet: Packet) -> str | None:
    if packet.is_icmp and packet.icmp_type not in _OPENING_TYPES[packet.version]:
        return "on a stateful port, this ICMP type passes only as part of a known connection"
    return None


def _first_match(
    group: SecurityGroup,
    action: str,
    packet: Packet,
    policy_index: PolicyIndex,
    left_out: frozenset[RuleSet],
) -> int | None:
    port = packet.dst_port
    for index, rule in enumerate(group.rules):
        if rule.action != action or rule.direction != packet.direction:
            continue
        # Most rules of a large group are for other ports; they need no clause.
        if port and rule.protocol == packet.protocol and action == "allow":
            low, high = rule.port_range_min, rule.port_range_max
            if low and high and not low <= port <= high:
                continue
        clause = clause_of(group.id, rule)
        if clause and clause.rule_set not in left_out and _matches(clause, packet, policy_index):
            return index
    return None


def _matches(clause: Clause, packet: Packet, policy_index: PolicyIndex) -> bool:
    if not clause.prefix.covers(packet.remote) or clause.protocol not in (None, packet.protocol):
        return False
    if clause.is_icmp:
        if clause.low not in (None, packet.icmp_type):
            return False
        if clause.high not in (None, packet.icmp_code):
            return False
    elif clause.low is not None and not clause.low <= (packet.dst_port or 0) <= (clause.high or 0):
        return False
    remote = clause.rule_set.remote
    return remote is None or any(
        prefix.covers(packet.remote) and mac in (None, packet.remote_mac)
        for prefix, mac in policy_index.members(remote)
    )


def _is_dhcp(packet: Packet, ports: dict[int, tuple[int, int]]) -> bool:
    source, destination = ports[packet.version]
    return (
        packet.protocol == UDP
        and packet.dst_port == destination
        and packet.src_port in (None, source)
    )


def _implicit(packet: Packet) -> str | None:
    if _is_dhcp(packet, implicit.DHCP_ALLOWED[packet.direction]):
        return "DHCP"
    if _icmpv6_type(packet) in implicit.ICMPV6_ALLOWED[packet.direction]:
        return "IPv6 neighbour and listener discovery"
    return None


def _icmpv6_type(packet: Packet) -> int | None:
    return packet.icmp_type if packet.version == 6 and packet.is_icmp else None


def _spoofing(policy: PortPolicy, packet: Packet) -> str | None:
    """Why the port may not send the packet. An advertisement is taken to be for its own source."""
    if not policy.checks_link_layer:
        return None
    if policy.secured and _is_dhcp(packet, implicit.DHCP_SERVER):
        return "a VM may not act as a DHCP server"
    if policy.secured and _icmpv6_type(packet) == implicit.ROUTER_ADVERTISEMENT:
        return "a VM may not send router advertisements"
    advertises = _icmpv6_type(packet) == implicit.NEIGHBOUR_ADVERTISEMENT
    if advertises and packet.icmp_code:
        return "the target of a neighbour advertisement with a code cannot be checked"
    mac, local = packet.local_mac, packet.local
    if mac is not None and mac not in policy.macs:
        return f"{format_mac(mac)} is not one of the port's MAC addresses"
    if policy.link_layer_only and not advertises:
        return None
    senders = policy.macs if mac is None else [mac]
    own = [s.prefix for s in policy.sources if s.mac in senders or policy.link_layer_only]
    if any(p.covers(local) if local else p.version == packet.version for p in own):
        return None
    if local is None or local.address == 0:
        dhcp = packet.version == 4 and _is_dhcp(packet, implicit.DHCP_CLIENT)
        if dhcp and mac in (None, policy.mac):
            return None
        if _icmpv6_type(packet) in implicit.ICMPV6_FROM_UNSPECIFIED:
            return None
    if local is None:
        return f"the port has no IPv{packet.version} address"
    return f"{local.host} is not one of the port's addresses"
