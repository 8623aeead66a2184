"""What is to be bound, in terms that belong to no contender."""

from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address
from typing import NamedTuple

from portwright.testing import Endpoint


class Port(NamedTuple):
    id: str
    endpoint: Endpoint


class Rule(NamedTuple):
    """Lets TCP in from a /24 to one port. No two rules can be merged."""

    network: IPv4Address
    port: int

    @property
    def prefix(self) -> str:
        return f"{self.network}/24"

    @property
    def client(self) -> Endpoint:
        """A sender that the rule admits, behind the peer."""
        return PEER.endpoint._replace(ip=str(self.network + 1))


PEER = Port("peer", Endpoint("fa:16:3e:ff:00:01", "198.18.0.1"))
"""An unfiltered port that is bound before a trial. It plays the DHCP server and every client."""

SUBNET = "198.18.0.0/16"
MAX_RULES = 60_000


@dataclass(frozen=True)
class Workload:
    """Ports on the peer's network that share one stateful group, with egress open."""

    port_count: int
    rule_count: int

    @cached_property
    def ports(self) -> list[Port]:
        first = IPv4Address("198.18.1.1")
        return [
            Port(f"vm-{n}", Endpoint(f"fa:16:3e:00:{n.to_bytes(2).hex(':')}", str(first + n)))
            for n in range(self.port_count)
        ]

    @cached_property
    def rules(self) -> list[Rule]:
        first = IPv4Address("10.0.0.0")
        return [Rule(first + 256 * n, 1024 + n) for n in range(self.rule_count)]

    def spread(self, count: int) -> list[Rule]:
        """Up to `count` evenly spaced rules, the last one first."""
        return self.rules[:: -max(1, self.rule_count // count)][:count]
