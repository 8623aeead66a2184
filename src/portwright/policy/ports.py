"""A port's policy: how it is filtered, by which groups, and which sources it may use."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from portwright.model import TIERS, Port, SecurityGroup, State

from .lookups import Lookups
from .prefixes import Prefix, is_multicast, link_local, parse_mac, parse_prefix


class Filtering(Enum):
    """How the firewall judges a port's packets."""

    STATEFUL = "stateful"
    STATELESS = "stateless"
    DENIES_ONLY = "denies only"  # Port security is off, but the operator's groups apply.
    NONE = "none"


class Source(NamedTuple):
    """A MAC, and the IP addresses that a port may use with it."""

    mac: int
    prefix: Prefix


class Ranked(NamedTuple):
    """A group, and its tier as an index into `TIERS`."""

    tier: int
    group: str


class PortPolicy(Struct, frozen=True):
    """All that decides what one port may send and receive, but for the rules of its groups."""

    filtering: Filtering
    groups: tuple[Ranked, ...]
    mac: int
    sources: tuple[Source, ...]
    # Port security is on, but the host enforces no security groups.
    link_layer_only: bool = False
    lookups: Lookups = Lookups()

    @property
    def secured(self) -> bool:
        """Whether anti-spoofing applies, and what no rule allows is dropped."""
        return self.filtering in (Filtering.STATEFUL, Filtering.STATELESS)

    @property
    def checks_link_layer(self) -> bool:
        """Whether the port's source MAC, its ARP and its neighbour advertisements are checked."""
        return self.secured or self.link_layer_only

    @property
    def macs(self) -> list[int]:
        """The port's own MAC, then those of its address pairs that a frame can come from."""
        paired = (source.mac for source in self.sources if not is_multicast(source.mac))
        return list(dict.fromkeys((self.mac, *paired)))


class PolicyError(Exception):
    """A port's policy cannot be known, so the port must stay closed."""


def policy_of(
    port: Port, state: State, mandatory: Iterable[SecurityGroup], *, security_groups: bool = True
) -> PortPolicy:
    """Raises `PolicyError`. The `mandatory` groups, with an `apply_to`, are always enforced."""
    if port.fault is not None:
        raise PolicyError(port.fault)
    port_security = port.port_security_enabled and not port.trusted
    secured = port_security and security_groups
    own = [_listed(state, id_) for id_ in port.security_groups] if secured else []
    imposed = [] if port.trusted else [group for group in mandatory if applies(group, port)]
    for group in (*own, *imposed):
        if group.fault is not None:
            raise PolicyError(f"security group {group.id} is invalid: {group.fault}")
    kinds = {group.stateful for group in own}
    if len(kinds) > 1:
        raise PolicyError("its security groups mix stateful and stateless")
    if secured:
        filtering = Filtering.STATELESS if False in kinds else Filtering.STATEFUL
    else:
        filtering = Filtering.DENIES_ONLY if imposed else Filtering.NONE
    groups = sorted({Ranked(TIERS.index(group.tier), group.id) for group in (*own, *imposed)})
    mac = parse_mac(port.mac_address)
    named = list(_named_sources(port))
    macs = mac, *(source.mac for source in named if not is_multicast(source.mac))
    derived = [Source(own, link_local(own)) for own in macs]
    sources = tuple(dict.fromkeys(named + derived))
    return PortPolicy(filtering, tuple(groups), mac, sources, port_security and not secured)


def applies(group: SecurityGroup, port: Port) -> bool:
    """Whether the group's `apply_to` covers the port."""
    scope = group.apply_to
    if scope is None or isinstance(scope, str):
        return scope == "all"
    return port.network_id in scope.networks or port.project_id in scope.projects


def member_addresses(port: Port) -> set[tuple[Prefix, int | None]]:
    """What the port adds to each group that it lists: prefixes, with a MAC if they are /0."""
    if port.fault is not None:
        return set()
    return {(s.prefix, None if s.prefix.length else s.mac) for s in _named_sources(port)}


def _listed(state: State, id_: str) -> SecurityGroup:
    if (group := state.security_groups.get(id_)) is None:
        raise PolicyError(f"security group {id_} does not exist")
    return group


def _named_sources(port: Port) -> Iterator[Source]:
    for fixed in port.fixed_ips:
        yield Source(parse_mac(port.mac_address), parse_prefix(fixed.ip_address))
    for pair in port.allowed_address_pairs:
        if pair.usable:
            mac = parse_mac(pair.mac_address or port.mac_address)
            yield Source(mac, parse_prefix(pair.ip_address))
