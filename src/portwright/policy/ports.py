"""A port's policy: how it is filtered, by which groups, and which sources it may use."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from portwright.model import TIERS, Port, SecurityGroup, State

from .prefixes import Prefix, link_local, parse_mac, parse_prefix


class Filtering(Enum):
    STATEFUL = "stateful"
    STATELESS = "stateless"
    DENIES_ONLY = "denies only"  # Port security is off, but the operator's groups apply.
    NONE = "none"


class Source(NamedTuple):
    mac: int
    prefix: Prefix


class Ranked(NamedTuple):
    """A group, and its tier as an index into `TIERS`."""

    tier: int
    group: str


class PortPolicy(Struct, frozen=True):
    filtering: Filtering
    groups: tuple[Ranked, ...]
    mac: int
    sources: tuple[Source, ...]

    @property
    def secured(self) -> bool:
        """Whether anti-spoofing applies, and what no rule allows is dropped."""
        return self.filtering in (Filtering.STATEFUL, Filtering.STATELESS)

    @property
    def macs(self) -> list[int]:
        """The port's own MAC, then those of its address pairs."""
        return list(dict.fromkeys((self.mac, *(source.mac for source in self.sources))))


class PolicyError(Exception):
    """A port's policy cannot be known, so the port must stay closed."""


def policy_of(port: Port, state: State, mandatory: Iterable[SecurityGroup]) -> PortPolicy:
    """`mandatory` are the groups that have an `apply_to`."""
    if port.fault is not None:
        raise PolicyError(port.fault)
    secured = port.port_security_enabled and not port.trusted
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
    derived = [Source(own, link_local(own)) for own in (mac, *(s.mac for s in named))]
    return PortPolicy(filtering, tuple(groups), mac, tuple(dict.fromkeys(named + derived)))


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
        mac = parse_mac(pair.mac_address or port.mac_address)
        yield Source(mac, parse_prefix(pair.ip_address))
