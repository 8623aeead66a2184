"""Rules reduced to what a switch can enforce.

A rule that cannot be enforced as written fails closed here, in one place: an allow becomes no
clause at all, and a deny grows to the nearest thing that can be matched.
"""

from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from portwright.model import Direction, Rule, RuleAction, protocol_name

from .prefixes import EVERYWHERE, Prefix, parse_prefix

TCP, UDP, SCTP = 6, 17, 132
PORTED = frozenset({TCP, UDP, SCTP})
ICMP = {4: 1, 6: 58}
IPV6_FRAGMENT = 44
# OVS reads past these IPv6 extension headers and reports the protocol behind them.
_SKIPPED_HEADERS = frozenset({43, IPV6_FRAGMENT, 51, 60})


class Remote(NamedTuple):
    """A named set of addresses: a security group's members, or an address group."""

    kind: str  # "security_groups" or "address_groups"
    id: str


class RuleSet(NamedTuple):
    """The rules of one group that share a direction, an action and a remote."""

    group: str
    direction: Direction
    action: RuleAction
    remote: Remote | None


class Clause(Struct, frozen=True, gc=False):
    """One rule's match. `low` and `high` are destination ports, or ICMP's type and code."""

    rule_set: RuleSet
    version: int
    protocol: int | None
    low: int | None
    high: int | None
    prefix: Prefix

    @property
    def is_icmp(self) -> bool:
        return self.protocol == ICMP[self.version]

    @property
    def size(self) -> int:
        """How many masked matches the clause takes."""
        if self.low == self.high or self.low is None or self.high is None or self.is_icmp:
            return 1
        return len(port_masks(self.low, self.high))


class Member(Struct, frozen=True, gc=False):
    """One prefix of a remote, as one direction's rules see it.

    A /0 address pair would make everyone a member, so it counts only together with its `mac`.
    """

    remote: Remote
    direction: Direction
    prefix: Prefix
    mac: int | None = None


def limitation(rule: Rule) -> str | None:
    """Why the rule cannot be enforced as written, if it cannot."""
    if rule.fault is not None or rule.protocol is None:
        return rule.fault
    version = version_of(rule)
    if version == 6 and rule.protocol in _SKIPPED_HEADERS:
        return f"Open vSwitch cannot match the IPv6 header {protocol_name(rule.protocol)}"
    if rule.port_range_min is None or rule.protocol in PORTED or rule.protocol == ICMP[version]:
        return None
    return f"Open vSwitch cannot match ports on {protocol_name(rule.protocol)}"


def version_of(rule: Rule) -> int:
    return 4 if rule.ethertype == "IPv4" else 6


def clause_of(group: str, rule: Rule) -> Clause | None:
    """What `rule` enforces, or `None` if it grants nothing."""
    version = version_of(rule)
    protocol, low, high = rule.protocol, rule.port_range_min, rule.port_range_max
    if (rule.fault is not None or protocol not in PORTED) and limitation(rule) is not None:
        if rule.action == "allow":
            return None
        if version == 6 and protocol in _SKIPPED_HEADERS:
            protocol = None
        if protocol not in PORTED and protocol != ICMP[version]:
            low = high = None
    text = rule.remote_ip_prefix
    return Clause(
        _rule_set(
            group, rule.direction, rule.action, rule.remote_group_id, rule.remote_address_group_id
        ),
        version,
        protocol,
        low,
        high,
        EVERYWHERE[version] if text is None else parse_prefix(text),
    )


@lru_cache(maxsize=1024)
def _rule_set(
    group: str, direction: Direction, action: RuleAction, members: str | None, addresses: str | None
) -> RuleSet:
    remote = None
    if members is not None:
        remote = Remote("security_groups", members)
    elif addresses is not None:
        remote = Remote("address_groups", addresses)
    return RuleSet(group, direction, action, remote)


def port_masks(low: int, high: int) -> list[tuple[int, int]]:
    """The fewest (value, mask) prefixes that cover exactly `low` to `high`."""
    masks = []
    while low <= high:
        span = min(low & -low or 0x10000, 1 << (high - low + 1).bit_length() - 1)
        masks.append((low, -span & 0xFFFF))
        low += span
    return masks


def intersection(a: Clause, b: Clause) -> Clause | None:
    """The part of `a` that `b` matches too. Remotes are not compared."""
    if a.rule_set.direction != b.rule_set.direction or not a.prefix.overlaps(b.prefix):
        return None
    prefix = a.prefix if a.prefix.length >= b.prefix.length else b.prefix
    if a.protocol is None or b.protocol is None:
        narrow = b if a.protocol is None else a
        return Clause(a.rule_set, a.version, narrow.protocol, narrow.low, narrow.high, prefix)
    if a.protocol != b.protocol:
        return None
    lows = [low for low in (a.low, b.low) if low is not None]
    highs = [high for high in (a.high, b.high) if high is not None]
    if a.is_icmp:
        if len(set(lows)) > 1 or len(set(highs)) > 1:
            return None
    elif lows and max(lows) > min(highs):
        return None
    low, high = max(lows, default=None), min(highs, default=None)
    return Clause(a.rule_set, a.version, a.protocol, low, high, prefix)
