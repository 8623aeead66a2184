"""Cuts a policy into pages, which are the units in which it reaches the switch.

Half of an ordered list means something else than the whole, so no packet may meet a page that is
being loaded. A page is therefore named after its content, and a changed page is a new one. It
loads beside the old, and then one flow for each port switches over to the new list of names.

Where a page ends depends on the ids of its rules, and not on their positions. So one more rule
usually changes one page, however long the policy is.
"""

from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import groupby, product
from math import prod
from typing import NamedTuple
from zlib import crc32

import msgspec

from portwright.functions import headers
from portwright.pipeline import Term, fields, from_ports, from_prefix, to_ports, to_prefix

from .objects import FirewallPolicy, FirewallRule

# A rule with two odd ranges of ports takes up to 900 flows.
MAX_FLOWS = 200_000
# In rules. Between these, a page ends after one rule in `_ODDS`.
_SHORTEST, _LONGEST, _ODDS = 16, 256, 48
_IPV6_FRAGMENT = 44  # OVS gives every later IPv6 fragment this protocol.


class BrokenPolicy(Exception):
    """A policy cannot be enforced, so the ports that have it must be closed."""


class Entry(NamedTuple):
    """One flow of a page. Of those that match a packet, the one with the lowest `rank` decides."""

    page: str
    rank: int
    allows: bool
    match: tuple[Term, ...]


class Page(NamedTuple):
    """Some rules that follow each other."""

    name: str
    rules: list[FirewallRule]

    def entries(self) -> Iterator[Entry]:
        """Neighbours that act alike need no order, so they share a rank."""
        runs = groupby(self.rules, key=lambda rule: rule.action == "allow")
        for rank, (allows, rules) in enumerate(runs):
            for rule in rules:
                yield from (Entry(self.name, rank, allows, match) for match in _matches(rule))

    def fragmentable(self) -> Iterator[tuple[int, int]]:
        """The IP version and protocol of the later fragments that an allow needs and would miss."""
        for rule in self.rules:
            if rule.action == "allow" and rule.protocol is not None:
                if rule.ip_version == 6:
                    yield 6, _IPV6_FRAGMENT
                elif rule.source_ports or rule.destination_ports:
                    yield 4, rule.protocol


def rules_of(
    policy: FirewallPolicy, find: Callable[[str], FirewallRule | None]
) -> Iterator[FirewallRule]:
    """The enabled rules, in order. Raises `BrokenPolicy` on reaching one that is not usable."""
    if policy.fault is not None:
        raise BrokenPolicy(f"firewall policy {policy.id} is invalid: {policy.fault}")
    for id_ in policy.firewall_rules:
        if (rule := find(id_)) is None:
            raise BrokenPolicy(f"firewall rule {id_} does not exist")
        if rule.enabled:
            if rule.fault is not None:
                raise BrokenPolicy(f"firewall rule {id_} is invalid: {rule.fault}")
            yield rule


def pages_of(policy: FirewallPolicy, find: Callable[[str], FirewallRule | None]) -> Iterator[Page]:
    """Reads the rules only as it needs them. Raises `BrokenPolicy`."""
    rules: list[FirewallRule] = []
    flows = 0
    for rule in rules_of(policy, find):
        rules.append(rule)
        if (flows := flows + prod(map(len, _port_matches(rule)))) > MAX_FLOWS:
            raise BrokenPolicy(f"firewall policy {policy.id} needs more than {MAX_FLOWS:,} flows")
        may_end = len(rules) >= _SHORTEST and crc32(rule.id.encode()) % _ODDS == 0
        if may_end or len(rules) == _LONGEST:
            yield _page(policy, rules)
            rules = []
    if rules:
        yield _page(policy, rules)


def _page(policy: FirewallPolicy, rules: list[FirewallRule]) -> Page:
    digest = blake2b(msgspec.json.encode(rules), digest_size=12).hexdigest()
    return Page(f"{policy.id}/{digest}", rules)


def _matches(rule: FirewallRule) -> Iterator[tuple[Term, ...]]:
    common = [*from_prefix(rule.source), *to_prefix(rule.destination)]
    if rule.ip_protocol is not None:
        common.append(fields.IP_PROTO.eq(rule.ip_protocol))
    if any(ports and ports[0] == 0 for ports in (rule.source_ports, rule.destination_ports)):
        common.append(headers.NOT_LATER_FRAGMENT)  # OVS reads a later fragment's ports as 0.
    for source, destination in product(*_port_matches(rule)):
        yield tuple(dict.fromkeys((*common, *source, *destination)))


def _port_matches(rule: FirewallRule) -> list[list[list[Term]]]:
    """The alternatives for the source port, and those for the destination port."""
    ends = (from_ports, rule.source_ports), (to_ports, rule.destination_ports)
    return [
        match(rule.protocol, *ports) if rule.protocol and ports else [[]] for match, ports in ends
    ]
