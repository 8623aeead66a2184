"""The flows that make a tap's copies and bring them to the collector.

Copies are made after the tapped port's filters, so they show only what those let pass.

Between hosts this speaks the stock agent's protocol. A copy carries its service's tunnel key and
an extra VLAN tag. At first it goes to every peer, tagged `_TO_ALL`. The collector's host sends it
back tagged `_ANSWER`, and for the next minute copies go to that host alone, tagged `_DIRECT`.
"""

from collections.abc import Iterator

from msgspec import Struct

from portwright.functions import headers
from portwright.model import Direction
from portwright.pipeline import (
    COPIED,
    EGRESS,
    INGRESS,
    MULTICAST,
    NEXT,
    SOURCE,
    BoundPort,
    Call,
    CopyToCollector,
    CopyToPeer,
    CopyToSwitchPort,
    Flow,
    Function,
    Label,
    Learn,
    Learned,
    Lookup,
    Note,
    PopVlan,
    Role,
    Set,
    Slot,
    Table,
    Term,
    Unclaimed,
    fields,
    on_port,
    to_prefix,
)

_DIRECT, _TO_ALL, _ANSWER = 0, 1, 2
_REMEMBER_SECONDS = 60


class Service(Struct, frozen=True):
    """A tap service. Without a tunnel `key`, its copies do not cross between hosts."""

    id: str
    key: int | None


class Mirror(Struct, frozen=True):
    """The tunnel port of a tap mirror, and the address at its other end."""

    switch_port: str
    remote_ip: str


class Taps(Struct, frozen=True):
    """What a port has to do with taps: where its traffic is copied to, and what it collects."""

    services: tuple[tuple[Direction, Service], ...]
    mirrors: tuple[tuple[Direction, Mirror], ...]
    collects: tuple[Service, ...]


class _Tap(Function):
    """The function that copies one direction of tapped ports."""

    slot = Slot.POSTFILTER
    role = Role.WATCH

    ports = Table(miss=NEXT)
    arrivals = Unclaimed()
    collectors = Lookup()
    remember = Lookup()
    hosts = Learned()
    tunnels = Lookup()

    service = Label(16)
    host = Label(16, pool="port")

    def flows(self) -> Iterator[Flow]:
        match, load = ((self.service, self.service),), ((self.host, SOURCE),)
        yield self.remember.flow([], Learn(self.hosts, match, load, _REMEMBER_SECONDS))

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if (taps := port.data_of(Taps)) is None:
            return
        mirrors = [mirror for direction, mirror in taps.mirrors if direction == self.direction]
        copies: list[object] = [Note(f"mirrors it to {mirror.remote_ip}") for mirror in mirrors]
        for direction, service in taps.services:
            if direction == self.direction:
                copies += Set(self.service, service.id), Call(self.collectors)
                yield from self._remote_flows(port, service)
        copies += (CopyToSwitchPort(mirror.switch_port) for mirror in mirrors)
        if copies:
            yield self.ports.flow([on_port(port), COPIED.eq(0)], *copies, NEXT)
        for service in taps.collects:
            yield from self._collector_flows(port, service)

    def _remote_flows(self, port: BoundPort, service: Service) -> Iterator[Flow]:
        """A collector that is up on this host has a higher flow in `collectors`, and wins."""
        if (key := service.key) is None:
            return
        wanted = self.service.eq(service.id)
        find_host = Set(self.host, None), Call(self.hosts), Call(self.tunnels)
        yield self.collectors.flow([wanted, on_port(port)], *find_host)
        note = f"copies it to tap service {service.id}"
        to_all = Note(f"{note}, by way of every peer"), CopyToPeer(key, vlan=_TO_ALL)
        direct = Note(f"{note}, on another host"), CopyToPeer(key, self.host, vlan=_DIRECT)
        yield self.tunnels.flow([wanted, self.host.eq(None)], *to_all, priority=200)
        yield self.tunnels.flow([wanted], *direct)
        learn = Set(self.service, service.id), Call(self.remember)
        yield self.arrivals.flow(_arriving(key, _ANSWER), *learn)

    def _collector_flows(self, port: BoundPort, service: Service) -> Iterator[Flow]:
        wanted = self.service.eq(service.id)
        note = Note(f"copies it to tap service {service.id}, at port {port.id}")
        yield self.collectors.flow([wanted], note, CopyToCollector(port.id), priority=200)
        # Copies skip the collector's filters, which may be another feature's. If those allow such a
        # packet, the collector gets the original.
        note = Note(f"makes no copy for tap service {service.id}: it is for the collector")
        for match in _addressed_to(port):
            yield self.collectors.flow([wanted, *match], note, priority=300)


def _addressed_to(port: BoundPort) -> Iterator[list[Term]]:
    """The frames that the port's VM may take as sent to it alone."""
    for mac in port.policy.macs:
        yield [fields.ETH_DST.eq(mac)]
    yield from ([MULTICAST, *to_prefix(prefix)] for _, prefix in port.policy.sources)
    # OVS cannot see past a second tag, and Linux strips any number of priority tags.
    yield from ([MULTICAST, hidden] for hidden in headers.HIDDEN_TAGS)


def _arriving(key: int, tag: int) -> list[Term]:
    return [fields.TUN_ID.eq(key), fields.VLAN_VID.eq(fields.VLAN_PRESENT | tag)]


class EgressTap(_Tap):
    """Copies what a tapped port's filters let out, and takes in the copies from other hosts."""

    name = "egress-tap"
    direction = EGRESS
    after = ("dscp", "egress-bandwidth")

    def _collector_flows(self, port: BoundPort, service: Service) -> Iterator[Flow]:
        yield from super()._collector_flows(port, service)
        if (key := service.key) is not None:
            collect = Set(self.service, service.id), Call(self.collectors)
            answer = CopyToPeer(key, SOURCE, vlan=_ANSWER)
            yield self.arrivals.flow(_arriving(key, _DIRECT), PopVlan(), *collect)
            yield self.arrivals.flow(_arriving(key, _TO_ALL), PopVlan(), answer, *collect)


class IngressTap(_Tap):
    """Copies what a tapped port's filters let in."""

    name = "ingress-tap"
    direction = INGRESS
    after = ("ingress-bandwidth",)
