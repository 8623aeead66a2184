"""What rules and ports mean: clauses, tiers, provider rules and a packet's verdict. No I/O."""

from .clauses import (
    ICMP,
    IPV6_FRAGMENT,
    PORTED,
    SCTP,
    TCP,
    UDP,
    Clause,
    Member,
    Remote,
    RuleSet,
    clause_of,
    intersection,
    limitation,
    port_masks,
)
from .groups import GroupSummary, rule_name
from .index import Address, PolicyIndex
from .limits import ports_over_limit
from .lookups import MAX_LOOKUPS
from .packets import Packet, parse_frame
from .ports import Filtering, PolicyError, PortPolicy, Ranked, Source
from .prefixes import Prefix, format_mac, link_local, parse_mac, parse_prefix
from .provider import DEFAULT_SERVICES, ProviderChoice, ProviderChooser, ProviderRule, Service
from .verdicts import InvalidPackets, Verdict, decide, describe_rule

__all__ = [
    "DEFAULT_SERVICES",
    "ICMP",
    "IPV6_FRAGMENT",
    "MAX_LOOKUPS",
    "PORTED",
    "SCTP",
    "TCP",
    "UDP",
    "Address",
    "Clause",
    "Filtering",
    "GroupSummary",
    "InvalidPackets",
    "Member",
    "Packet",
    "PolicyError",
    "PolicyIndex",
    "PortPolicy",
    "Prefix",
    "ProviderChoice",
    "ProviderChooser",
    "ProviderRule",
    "Ranked",
    "Remote",
    "RuleSet",
    "Service",
    "Source",
    "Verdict",
    "clause_of",
    "decide",
    "describe_rule",
    "format_mac",
    "intersection",
    "limitation",
    "link_local",
    "parse_frame",
    "parse_mac",
    "parse_prefix",
    "port_masks",
    "ports_over_limit",
    "rule_name",
]
