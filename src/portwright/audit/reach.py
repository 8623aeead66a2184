"""Who can open connections to whom, among one host's ports, their neighbours and the outside."""

from collections.abc import Sequence
from functools import reduce
from itertools import chain, permutations, product, starmap
from typing import TypeAlias

from msgspec import Struct

from portwright.model import DIRECTIONS, Direction, Port
from portwright.policy import PolicyIndex, PortPolicy, parse_prefix

from .spans import Spans, common
from .traffic import Policies, TooIntricate, Traffic, alike, allowed, open_policy, services_at
from .words import address_owners, describe_services, describe_traffic

_Key: TypeAlias = tuple[PortPolicy | None, Direction, int]
_UNKNOWN = "too many rules to work out"
_NO_ADDRESS = "unknown, because one of them has no fixed IP"
_ONE_END = ", if the other host's rules allow it"


class Reach(Struct, frozen=True):
    """Who can open connections to whom.

    `pairs` has, by sender and receiver, what both ends allow between their fixed IPs. `allowed` has
    all that each port's own policy allows.
    """

    pairs: dict[str, dict[str, list[str]]]
    allowed: dict[str, list[str]]


def reach(
    policy_index: PolicyIndex,
    ports: Sequence[Port],
    closed: Sequence[str] = (),
    others: Sequence[Port] = (),
    *,
    others_rules_known: bool = True,
) -> Reach:
    """Only ports of one network make a pair: what a router does between two is not known here.

    `others` are ports of other hosts, which are paired with `ports` and not with each other.
    """
    survey = _Survey(policy_index, [*ports, *(others if others_rules_known else ())], closed)
    pairs: dict[str, dict[str, list[str]]] = {port.id: {} for port in (*ports, *others)}
    ends = chain(permutations(ports, 2), product(ports, others), product(others, ports))
    for sender, receiver in ends:
        if sender.network_id == receiver.network_id and (what := survey.between(sender, receiver)):
            pairs[sender.id][receiver.id] = what
    return Reach(pairs, {port.id: survey.of_port(port) for port in ports})


def _has_address(port: Port, version: int) -> bool:
    return any(parse_prefix(fixed.ip_address).version == version for fixed in port.fixed_ips)


class _Survey:
    """A cache of what each policy allows, for many pairs of ports."""

    def __init__(
        self, policy_index: PolicyIndex, ports: Sequence[Port], closed: Sequence[str]
    ) -> None:
        self._policies = Policies(policy_index)
        self._owners = address_owners(policy_index.state.ports.values())
        self._of = {
            p.id: None if p.id in closed else alike(open_policy(policy_index, p)) for p in ports
        }
        self._traffic: dict[_Key, Traffic | None] = {}
        self._services: dict[tuple[_Key, str], Spans] = {}
        self._lines: dict[_Key, list[str]] = {}

    def of_port(self, port: Port) -> list[str]:
        keys = [(self._of[port.id], way, version) for way in DIRECTIONS for version in (4, 6)]
        for key in keys:
            if key not in self._lines:
                self._lines[key] = self._describe(key)
        return [line for key in keys for line in self._lines[key]]

    def between(self, sender: Port, receiver: Port) -> list[str]:
        lines = []
        ends: list[tuple[Port, Direction, Port]] = [
            (sender, "egress", receiver),
            (receiver, "ingress", sender),
        ]
        for version in (4, 6):
            judges: list[tuple[_Key, Port]] = [
                ((self._of[port.id], direction, version), other)
                for port, direction, other in ends
                if port.id in self._of
            ]
            suffix = " over IPv6" if version == 6 else ""
            if any(self._allowed(key) is None for key, _ in judges):
                lines.append(_UNKNOWN + suffix)
            elif not all(self._allowed(key) for key, _ in judges):
                continue
            elif not (sender.fixed_ips and receiver.fixed_ips):
                return [_NO_ADDRESS]
            elif not (_has_address(sender, version) and _has_address(receiver, version)):
                continue
            elif services := reduce(common, starmap(self._with, judges)):
                caveat = "" if len(judges) == len(ends) else _ONE_END
                lines.append(describe_services(services, version) + suffix + caveat)
        return lines

    def _describe(self, key: _Key) -> list[str]:
        policy, direction, version = key
        if (traffic := self._allowed(key)) is None:
            return [f"{direction} over IPv{version}: {_UNKNOWN}"]
        names = {self._policies.members(r, version): r for r in self._policies.remotes(policy)}
        return describe_traffic(traffic, direction, version, names, self._owners)

    def _allowed(self, key: _Key) -> Traffic | None:
        if key not in self._traffic:
            try:
                self._traffic[key] = allowed(self._policies.boxes(*key))
            except TooIntricate:
                self._traffic[key] = None
        return self._traffic[key]

    def _with(self, key: _Key, other: Port) -> Spans:
        if (key, other.id) not in self._services:
            traffic, version = self._allowed(key) or [], key[2]
            prefixes = (parse_prefix(fixed.ip_address) for fixed in other.fixed_ips)
            points = [prefix.address for prefix in prefixes if prefix.version == version]
            self._services[key, other.id] = services_at(traffic, *points)
        return self._services[key, other.id]
