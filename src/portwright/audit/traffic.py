"""All that a policy allows in one direction and IP version, as an exact set.

A first packet is a point in a plane. One axis is its *service*: the protocol, then the port or the
ICMP type and code. The other is the remote address; past the last address, each further point
stands for whatever one MAC sends, since that is how a /0 address pair is a member of a group.
Implicit traffic and anti-spoofing are left out: no rule changes them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from portwright.model import TIERS, Direction, Port
from portwright.policy import (
    Clause,
    PolicyError,
    PolicyIndex,
    PortPolicy,
    Prefix,
    Remote,
    clause_of,
)
from portwright.policy.overlap import ALL_SERVICES, services_of

from .spans import Span, Spans, contains, minus, union

ADDRESSES = {4: 1 << 32, 6: 1 << 128}
ANYWHERE = {version: (0, count + (1 << 48)) for version, count in ADDRESSES.items()}
# Many wide rules times many narrow ones is quadratic. This bounds it to a few seconds.
_MOST_STEPS = 3_000_000

Traffic: TypeAlias = list[tuple[Span, Spans]]
"""Sorted, disjoint spans of services, each with the addresses that it is allowed for."""


class TooIntricate(Exception):
    """The exact set would take too long to work out."""


class Box(NamedTuple):
    """Of the boxes that hold a packet, the lowest `rank` decides. Even ranks deny."""

    services: Span
    rank: int
    addresses: Spans


def addresses_of(prefix: Prefix, mac: int | None = None) -> Span:
    count = ADDRESSES[prefix.version]
    if mac is not None:
        return count + mac, count + mac + 1
    if not prefix.length:
        return ANYWHERE[prefix.version]
    return prefix.address, prefix.address + (count >> prefix.length)


def rank_of(tier: int, action: str) -> int:
    return 2 * tier + (action == "allow")


def open_policy(policy_index: PolicyIndex, port: Port | None) -> PortPolicy | None:
    """`None` for a port that passes nothing."""
    network = policy_index.state.networks.get(port.network_id) if port else None
    if port is None or network is None or not (port.admin_state_up and network.admin_state_up):
        return None
    try:
        return policy_index.policy(port)
    except PolicyError:
        return None


def alike(policy: PortPolicy | None) -> PortPolicy | None:
    """The policy without what belongs to one port alone."""
    return policy and replace(policy, mac=0, sources=())


class Policies:
    """The boxes of one state. Each group and remote is worked out once."""

    def __init__(self, policy_index: PolicyIndex) -> None:
        self.policy_index = policy_index
        self._members: dict[tuple[Remote, int], Spans] = {}
        self._clauses: dict[str, list[Clause]] = {}

    def members(self, remote: Remote, version: int) -> Spans:
        if (remote, version) not in self._members:
            members = self.policy_index.members(remote)
            spans = (addresses_of(*member) for member in members if member[0].version == version)
            self._members[remote, version] = union(spans)
        return self._members[remote, version]

    def remotes(self, policy: PortPolicy | None) -> list[Remote]:
        summaries = (
            (self.policy_index.summary(ranked.group) for ranked in policy.groups) if policy else ()
        )
        return sorted({s.remote for summary in summaries for s in summary.rule_sets if s.remote})

    def boxes(self, policy: PortPolicy | None, direction: Direction, version: int) -> set[Box]:
        """A port with no policy is closed."""
        if policy is None:
            return set()
        gathered: dict[tuple[Span, int], list[Span]] = defaultdict(list)
        boxes = set()
        for tier, group in policy.groups:
            for clause in self._clauses_of(group):
                _, own_direction, action, remote = clause.rule_set
                if (own_direction, clause.version) != (direction, version):
                    continue
                if clause.rule_set in policy.lookups.left_out:
                    continue
                key = services_of(clause), rank_of(tier, action)
                if remote is None:
                    gathered[key].append(addresses_of(clause.prefix))
                else:
                    boxes.add(Box(*key, self.members(remote, version)))
        if not policy.secured:
            gathered[ALL_SERVICES, rank_of(len(TIERS), "allow")].append(ANYWHERE[version])
        return boxes | {Box(*key, union(spans)) for key, spans in gathered.items()}

    def _clauses_of(self, group: str) -> list[Clause]:
        if group not in self._clauses:
            rules = self.policy_index.state.security_groups[group].rules
            self._clauses[group] = [c for rule in rules if (c := clause_of(group, rule))]
        return self._clauses[group]


def allowed(boxes: Iterable[Box]) -> Traffic:
    return difference(set(), set(boxes))[0]


def difference(old: set[Box], new: set[Box]) -> tuple[Traffic, Traffic]:
    """What only `new` allows, and what only `old` does. Raises `TooIntricate`."""
    boxes = [(box, box in old, box in new) for box in old | new]
    gains: Traffic = []
    losses: Traffic = []
    for services, active in _sweep([box for box, _, _ in boxes], [a != b for _, a, b in boxes]):
        before = _addresses(boxes[i][0] for i in active if boxes[i][1])
        after = _addresses(boxes[i][0] for i in active if boxes[i][2])
        for traffic, addresses in ((gains, minus(after, before)), (losses, minus(before, after))):
            if addresses:
                traffic.append((services, addresses))
    return gains, losses


def services_at(traffic: Traffic, *points: int) -> Spans:
    """What is allowed for any of these points of the address axis."""
    return union(span for span, spans in traffic if any(contains(spans, p) for p in points))


def _sweep(boxes: list[Box], changed: list[bool]) -> Iterator[tuple[Span, set[int]]]:
    """Each span of services that a changed box has, with the indexes of all boxes there."""
    edges: dict[int, list[int]] = defaultdict(list)
    for index, box in enumerate(boxes):
        for edge in box.services:
            edges[edge].append(index)
    active: set[int] = set()
    changes = size = steps = 0
    for start, end in pairwise(sorted(edges)):
        for index in edges[start]:
            sign = -1 if index in active else 1
            active ^= {index}
            changes += sign * changed[index]
            size += sign * (len(boxes[index].addresses) + 1)
        if changes:
            if (steps := steps + size) > _MOST_STEPS:
                raise TooIntricate
            yield (start, end), active


def _addresses(boxes: Iterable[Box]) -> Spans:
    by_rank: dict[int, list[Spans]] = defaultdict(list)
    for box in boxes:
        by_rank[box.rank].append(box.addresses)
    result: Spans = ()
    for rank in sorted(by_rank, reverse=True):
        spans = chain.from_iterable(by_rank[rank])
        result = union((*result, *spans)) if rank % 2 else minus(result, union(spans))
    return result
