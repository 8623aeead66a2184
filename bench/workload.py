"""What is to be bound, in terms that belong to no contender."""

from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address
from typing import NamedTuple

from portwright.testing import Endpoint, frames


class Port(NamedTuple):
    id: str
    endpoint: Endpoint


PEER = Port("peer", Endpoint("fa:16:3e:ff:00:01", "198.18.0.1"))
"""An unfiltered port that is bound before a trial. It plays the DHCP server and every client."""

SUBNET = "198.18.0.0/15"
MAX_RULES = 60_000

_FIRST_VM, _FIRST_MEMBER = IPv4Address("198.18.1.1"), IPv4Address("198.19.0.1")
_FIRST_NETWORK, _NETWORKS = IPv4Address("10.0.0.0"), 2**16
_FIRST_PORT = 1024
_RANGE_WIDTH = 100


class Rule(NamedTuple):
    """Lets TCP in from a /24 to the ports from `low` to `high`."""

    network: IPv4Address
    low: int
    high: int

    @property
    def prefix(self) -> str:
        return f"{self.network}/24"

    @property
    def client(self) -> Endpoint:
        """A sender that the rule admits, behind the peer."""
        return PEER.endpoint._replace(ip=str(self.network + 1))

    def hit(self, port: Port, source_port: int) -> bytes:
        return frames.tcp(self.client, port.endpoint, self.high, source_port)

    def near_miss(self, port: Port, source_port: int) -> bytes:
        return frames.tcp(self.client, port.endpoint, self.high + 1, source_port)


class Group(NamedTuple):
    """A stateful group with open egress, and the ports that are in it."""

    id: str
    ports: list[Port]
    rules: list[Rule]

    def spread(self, count: int) -> list[Rule]:
        """Up to `count` evenly spaced rules, the last one first."""
        return self.rules[:: -max(1, len(self.rules) // count)][:count]


@dataclass(frozen=True)
class Workload:
    """Ports on the peer's network. No two rules are equal, and none can be merged."""

    port_count: int
    rule_count: int
    own_groups: bool = False
    """Whether each port has `rule_count` rules of its own. Otherwise all share one group."""
    ranges: bool = False
    """Whether each rule has a range of TCP ports, which overlaps those of its neighbours."""
    first: int = 0
    """The number of the first port, for a workload that joins another."""
    first_rule: int = 0
    """The number of the first rule, for a workload that replaces another's."""
    shared_groups: int = 1
    """How many groups, of `rule_count` rules each, the ports share."""

    @cached_property
    def ports(self) -> list[Port]:
        numbers = range(self.first, self.first + self.port_count)
        return [Port(f"vm-{n}", _endpoint(0, n, _FIRST_VM)) for n in numbers]

    @cached_property
    def groups(self) -> list[Group]:
        shared = [self.ports] * self.shared_groups
        members = [[port] for port in self.ports] if self.own_groups else shared
        return [
            Group(f"group{n}", ports, self._rules(self.first_rule + n * self.rule_count))
            for n, ports in enumerate(members, self.first)
        ]

    def _rules(self, first: int) -> list[Rule]:
        rules = []
        for n in range(first, first + self.rule_count):
            low = _FIRST_PORT + n % MAX_RULES
            high = low + _RANGE_WIDTH - 1 if self.ranges else low
            rules.append(Rule(_FIRST_NETWORK + 256 * (n % _NETWORKS), low, high))
        return rules


def extra_rule(number: int) -> Rule:
    """A rule that no workload has. It admits the addresses of the first ports."""
    return Rule(_FIRST_VM - 1, 500 + 2 * number, 500 + 2 * number)


def member(number: int) -> Port:
    """A port of another host. Its address has no neighbour with which it could be merged."""
    return Port(f"member-{number}", _endpoint(1, 2 * number, _FIRST_MEMBER))


def _endpoint(kind: int, number: int, first: IPv4Address) -> Endpoint:
    return Endpoint(f"fa:16:3e:{kind:02x}:{number.to_bytes(2).hex(':')}", str(first + number))
