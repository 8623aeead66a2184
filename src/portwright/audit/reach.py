"""Who can open connections to whom, among the ports of one host and from outside."""

from collections.abc import Sequence
from itertools import permutations
from typing import TypeAlias

from msgspec import Struct

from portwright.model import DIRECTIONS, Direction, Port
from portwright.policy import Directory, PortPolicy, parse_prefix

from .spans import Spans, common
from .traffic import Policies, TooIntricate, Traffic, alike, allowed, open_policy, services_at
from .words import address_owners, describe_services, describe_traffic

_Key: TypeAlias = tuple[PortPolicy | None, Direction, int]
_UNKNOWN = "too many rules to work out"


class Reach(Struct, frozen=True):
    """`pairs` has, by sender and receiver, what both ends allow between their fixed IPs. `allowed`
    has all that each port's own policy allows."""

    pairs: dict[str, dict[str, list[str]]]
    allowed: dict[str, list[str]]


def reach(directory: Directory, ports: Sequence[Port], closed: Sequence[str] = ()) -> Reach:
    """Only ports of one network make a pair: what a router does between two is not known here."""
    survey = _Survey(directory, ports, closed)
    pairs: dict[str, dict[str, list[str]]] = {port.id: {} for port in ports}
    for sender, receiver in permutations(ports, 2):
        if sender.network_id == receiver.network_id and (what := survey.between(sender, receiver)):
            pairs[sender.id][receiver.id] = what
    return Reach(pairs, {port.id: survey.of_port(port) for port in ports})


class _Survey:
    def __init__(self, directory: Directory, ports: Sequence[Port], closed: Sequence[str]) -> None:
        self._policies = Policies(directory)
        self._owners = address_owners(directory.state.ports.values())
        self._of = {
            p.id: None if p.id in closed else alike(open_policy(directory, p)) for p in ports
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
        for version in (4, 6):
            out: _Key = self._of[sender.id], "egress", version
            in_: _Key = self._of[receiver.id], "ingress", version
            suffix = " over IPv6" if version == 6 else ""
            if self._allowed(out) is None or self._allowed(in_) is None:
                lines.append(_UNKNOWN + suffix)
            elif services := common(self._with(out, receiver), self._with(in_, sender)):
                lines.append(describe_services(services, version) + suffix)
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
