"""Blocks outgoing mail, except from ports that have a permit."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from portwright.feature import Feature, StateView
from portwright.model import Id, IpPrefix, Key, Object
from portwright.pipeline import (
    DROP,
    EGRESS,
    FAMILIES,
    NEXT,
    BoundPort,
    Flow,
    Function,
    Slot,
    Table,
    on_port,
    parse_prefix,
    to_ports,
    to_prefix,
)

[SMTP] = to_ports(6, 25, 25)


class MailPermit(Object, frozen=True):
    """Lets one port send mail to these relays."""

    section = "mail_permits"
    noun = "mail permit"

    port_id: Id
    relays: tuple[IpPrefix, ...] = ("0.0.0.0/0", "::/0")

    def __post_init__(self) -> None:
        if not self.relays:
            raise ValueError("relays: is empty; leave it out to permit every relay")

    def references(self) -> Mapping[Key, str]:
        return {("ports", self.port_id): "port_id"}


class Relays(NamedTuple):
    """Where one port may send mail."""

    prefixes: frozenset[str]


class MailFilter(Function):
    """Drops TCP to port 25 that no permit covers."""

    name, direction, slot = "mail-permits", EGRESS, Slot.FILTER
    mail = Table(miss=NEXT)

    def flows(self) -> Iterator[Flow]:
        for family in FAMILIES.values():
            yield self.mail.flow([family, *SMTP], DROP)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if relays := port.data_of(Relays):
            for prefix in relays.prefixes:
                match = [on_port(port), *to_prefix(parse_prefix(prefix)), *SMTP]
                yield self.mail.flow(match, NEXT, priority=200)


class MailPermits(Feature):
    """Let only ports with a permit send mail."""

    name = "mail-permits"
    kinds = (MailPermit,)
    functions = (MailFilter,)

    def port_data(self, port: BoundPort, state: StateView) -> Relays | None:
        permits = state.referring_to(("ports", port.id), MailPermit)
        relays = frozenset(relay for p in permits if p.fault is None for relay in p.relays)
        return Relays(relays) if relays else None

    def status(self, state: StateView) -> Iterator[str]:
        yield f"ports that may send mail: {len({p.port_id for p in state.all(MailPermit)})}"
