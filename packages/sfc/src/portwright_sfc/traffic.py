"""The packets that a flow classifier selects, and the matches that find them."""

from collections.abc import Iterator
from itertools import product
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from portwright.functions import headers
from portwright.model import Port
from portwright.pipeline import (
    Prefix,
    Term,
    fields,
    from_ports,
    from_prefix,
    parse_prefix,
    to_ports,
    to_prefix,
)

from .objects import FlowClassifier

_Range = tuple[int, int]


class Traffic(Struct, frozen=True):
    """A set of IP packets. A protocol or a range of ports that is `None` matches all."""

    protocol: int | None
    sources: tuple[Prefix, ...]
    destinations: tuple[Prefix, ...]
    source_ports: _Range | None
    destination_ports: _Range | None

    @classmethod
    def of(
        cls, classifier: FlowClassifier, source: Port | None = None, destination: Port | None = None
    ) -> Self:
        """A logical port's addresses stand in for a prefix that the classifier leaves out."""
        version = classifier.version
        return cls(
            classifier.protocol_number,
            _prefixes(version, classifier.source_ip_prefix, source),
            _prefixes(version, classifier.destination_ip_prefix, destination),
            classifier.source_ports,
            classifier.destination_ports,
        )

    @property
    def version(self) -> int:
        return self.sources[0].version

    def replies(self) -> Self:
        return replace(
            self,
            sources=self.destinations,
            destinations=self.sources,
            source_ports=self.destination_ports,
            destination_ports=self.source_ports,
        )

    def on_any_port(self) -> Self:
        return replace(self, source_ports=None, destination_ports=None)

    def overlaps(self, other: Self) -> bool:
        protocols = self.protocol, other.protocol
        return (
            (None in protocols or protocols[0] == protocols[1])
            and _ranges_overlap(self.source_ports, other.source_ports)
            and _ranges_overlap(self.destination_ports, other.destination_ports)
            and any(a.overlaps(b) for a, b in product(self.sources, other.sources))
            and any(a.overlaps(b) for a, b in product(self.destinations, other.destinations))
        )

    def matches(self) -> Iterator[list[Term]]:
        """One match for each flow."""
        transports: list[list[Term]] = [[]]
        if (protocol := self.protocol) is not None:
            named: list[list[Term]] = [[fields.IP_PROTO.eq(protocol)]]
            sent_from = from_ports(protocol, *self.source_ports) if self.source_ports else named
            sent_to = (
                to_ports(protocol, *self.destination_ports) if self.destination_ports else named
            )
            transports = [[*a, *b] for a, b in product(sent_from, sent_to)]
            if self.version == 4 and (self.source_ports or self.destination_ports):
                # Only a datagram's first fragment has ports, and all of them must go one way.
                transports.append([*named[0], headers.FRAGMENT])
        sources, destinations = map(from_prefix, self.sources), map(to_prefix, self.destinations)
        for source, destination, transport in product(sources, destinations, transports):
            yield list(dict.fromkeys([*source, *destination, *transport]))

    def ipv6_fragments(self) -> Iterator[list[Term]]:
        """Only the first fragment shows a datagram's protocol, so the addresses alone decide."""
        if self.version == 6:
            for source, destination in product(self.sources, self.destinations):
                yield list(
                    dict.fromkeys([*from_prefix(source), *to_prefix(destination), headers.FRAGMENT])
                )


def _prefixes(version: int, given: str | None, port: Port | None) -> tuple[Prefix, ...]:
    if given is not None:
        return (parse_prefix(given),)
    # A router's port carries other machines' packets.
    fixed = () if port is None or port.trusted else port.fixed_ips
    own = (parse_prefix(each.ip_address) for each in fixed)
    return tuple(prefix for prefix in own if prefix.version == version) or (Prefix(version, 0, 0),)


def _ranges_overlap(a: _Range | None, b: _Range | None) -> bool:
    return a is None or b is None or (a[0] <= b[1] and b[0] <= a[1])
