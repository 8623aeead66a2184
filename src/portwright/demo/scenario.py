"""What the demo will try, and how that is derived from a user's rules. No I/O.

An attempt carries no expectation. The agent's explanation supplies that, and a packet checks it.
"""

import socket
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from itertools import chain, islice, zip_longest
from typing import Literal, NamedTuple, get_args

from portwright.model import Direction, Ethertype, Rule, StateObject
from portwright.policy import ICMP, TCP, UDP, Remote

from .ports import DemoPorts, DemoVm

MAX_ATTEMPTS = 24
_RULES_PER_PORT = 4
_LOOKED_AT = 50
_STRANGERS = {4: "203.0.113.7", 6: "2001:db8:ffff::7"}
_DHCP_PORTS = (67, 68, 546, 547)

Protocol = Literal["tcp", "udp", "icmp"]


class End(NamedTuple):
    """One end of an attempt: the id of the port whose guest plays it, and its address."""

    port: str
    address: str


class Attempt(NamedTuple):
    """A TCP connection, a UDP datagram or a ping."""

    sender: End
    receiver: End
    protocol: Protocol
    port: int | None


@dataclass(frozen=True)
class Scenario:
    """The demo's ports, and the connections that it will try."""

    demo_ports: DemoPorts
    attempts: Sequence[Attempt]
    provider_attempts: Sequence[Attempt] = ()
    """Tried while rules load, and allowed by provider rules."""
    deferred_attempts: Sequence[Attempt] = ()
    """Tried while rules load, and allowed only by rules that are still on their way."""


def scenario_for(objects: Sequence[StateObject]) -> Scenario:
    """Tries a few rules of each port, and something that none of them names."""
    demo_ports = DemoPorts(objects, socket.gethostname())
    turns = zip_longest(
        *(_attempts(demo_ports, vm, n) for n, vm in enumerate(demo_ports.vms.values()))
    )
    attempts = [*dict.fromkeys(filter(None, chain.from_iterable(turns)))][:MAX_ATTEMPTS]
    return Scenario(demo_ports, sorted(attempts, key=lambda attempt: attempt.receiver))


def _attempts(demo_ports: DemoPorts, vm: DemoVm, turn: int) -> Iterator[Attempt]:
    """The most telling first: an allow rule, a TCP port that no rule names, denies, more allows."""

    def trying(rules: Iterable[Rule]) -> Iterator[Attempt]:
        return filter(None, (_attempt(demo_ports, vm, rule) for rule in islice(rules, _LOOKED_AT)))

    allows = [rule for rule in vm.rules if rule.action == "allow"]
    spread = deque(allows[:: -max(1, len(allows) // _RULES_PER_PORT)])
    spread.rotate(-turn)  # so that ports with the same groups show different rules
    allowed = trying(spread)
    named = {rule.port_range_min for rule in vm.rules}
    port = next((port for port in range(23, 65536) if port not in named), 23)
    unnamed = (Rule("ingress", family, TCP, port, port) for family in get_args(Ethertype))
    yield from islice(allowed, 1)
    yield from islice(trying(unnamed), 1)
    yield from islice(trying(rule for rule in vm.rules if rule.action == "deny"), 2)
    yield from islice(allowed, _RULES_PER_PORT - 1)


def _attempt(demo_ports: DemoPorts, vm: DemoVm, rule: Rule) -> Attempt | None:
    """Traffic that the rule matches, if guests can make any."""
    version = 4 if rule.ethertype == "IPv4" else 6
    own, service = vm.address(version), _service(rule, version)
    if not (own and service and (other := _other_end(demo_ports, vm, rule, version))):
        return None
    return Attempt(*_ordered(End(vm.port.id, own), other, rule.direction), *service)


def _ordered(own: End, other: End, direction: Direction) -> tuple[End, End]:
    return (other, own) if direction == "ingress" else (own, other)


def _service(rule: Rule, version: int) -> tuple[Protocol, int | None] | None:
    port = rule.port_range_min
    if rule.protocol in (None, TCP):
        return "tcp", port or 443
    if rule.protocol == UDP and port not in _DHCP_PORTS:
        return "udp", port or 53
    if rule.protocol == ICMP[version] and port in (None, 8 if version == 4 else 128):
        return "icmp", None
    return None


def _other_end(demo_ports: DemoPorts, vm: DemoVm, rule: Rule, version: int) -> End | None:
    network = vm.port.network_id
    prefixes = [ip_network(text) for text in _remote_prefixes(demo_ports, rule)]
    prefixes = [prefix for prefix in prefixes if prefix.version == version]
    for neighbour in demo_ports.on_network(network):
        address = neighbour.address(version)
        named = address and any(p.prefixlen and ip_address(address) in p for p in prefixes)
        if address and named and neighbour is not vm:
            return End(neighbour.port.id, address)
    stranger = ip_address(_STRANGERS[version])
    for prefix in prefixes[:_LOOKED_AT]:
        candidates = chain([stranger] * (stranger in prefix), islice(prefix.hosts(), _LOOKED_AT))
        if free := next((a for a in map(str, candidates) if demo_ports.is_free(network, a)), None):
            return End(demo_ports.helpers[network].port.id, free)
    return None


def _remote_prefixes(demo_ports: DemoPorts, rule: Rule) -> list[str]:
    if rule.remote_group_id is not None:
        remote = Remote("security_groups", rule.remote_group_id)
    elif rule.remote_address_group_id is not None:
        remote = Remote("address_groups", rule.remote_address_group_id)
    else:
        return [rule.remote_ip_prefix] if rule.remote_ip_prefix else ["0.0.0.0/0", "::/0"]
    members = sorted(
        prefix for prefix, mac in demo_ports.policy_index.members(remote) if mac is None
    )
    return [str(prefix) for prefix in members[:1000]]
