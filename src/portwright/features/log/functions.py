"""A rate-limited log of accepted and dropped connections, with the rule that decided."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from portwright.functions import EgressFirewall, IngressFirewall
from portwright.pipeline import (
    COPIED,
    EGRESS,
    INGRESS,
    IPV4,
    IPV6,
    NEXT,
    BoundPort,
    Drops,
    Filtering,
    Flow,
    Function,
    PacketEvent,
    Record,
    Role,
    SendToAgent,
    Settings,
    Slot,
    Table,
    on_port,
    parse_frame,
)

MAX_RATE = 1000


class LogSettings(Settings, frozen=True):
    """With no `ports` and no `groups`, every filtered port is logged."""

    events: tuple[Literal["accept", "drop"], ...] = ("accept", "drop")
    ports: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    rate: Annotated[int, Meta(ge=1, le=MAX_RATE)] = 10
    burst: Annotated[int, Meta(ge=1, le=MAX_RATE)] = 25


class LogFunction(Function):
    """Sends a port's new connections and drops to the agent, and puts each into words."""

    slot = Slot.POSTFILTER
    role = Role.WATCH
    # Any settings that have `rate` and `burst`.
    settings: Any
    firewall: ClassVar[type[EgressFirewall | IngressFirewall]]

    accepted = Table(miss=NEXT)
    dropped = Drops()

    def events(self, port: BoundPort) -> Sequence[str]:
        """Which of "accept" and "drop" are logged for the port."""
        raise NotImplementedError

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        if port.policy.filtering is Filtering.NONE or not (events := self.events(port)):
            return
        settings, here = self.settings, [on_port(port), COPIED.eq(0)]
        if "accept" in events:
            send = SendToAgent("accept", settings.rate, settings.burst)
            yield self.accepted.flow([*here, self.firewall.admitted.eq(1)], send, NEXT)
        if "drop" in events:
            send = SendToAgent("drop", settings.rate, settings.burst)
            yield from (self.dropped.flow([*here, family], send) for family in (IPV4, IPV6))

    def on_packet(self, event: PacketEvent) -> Iterator[Record]:
        packet = parse_frame(event.frame, self.direction)
        if packet is None or packet.local is None:
            return
        verdict = event.explain(packet)
        agrees = (verdict.verdict == "allow") == (event.topic == "accept")
        if agrees:
            reason = verdict.reason
        elif event.dropped_by not in (None, self.firewall.name):
            reason = f"dropped by {event.dropped_by}"
        elif event.port.provider_rules is not None:
            reason = "the port's rules are still loading"
        else:
            reason = "its connection is invalid or revoked, or the rules have just changed"
        yield Record(
            f"{event.topic} {packet} at port {event.port.id}: {reason}",
            {
                "event": event.topic,
                "port": event.port.id,
                "direction": self.direction,
                "protocol": packet.protocol,
                "local": packet.local.host,
                "remote": packet.remote.host,
                "src_port": packet.src_port,
                "dst_port": packet.dst_port,
                "group": verdict.group if agrees else None,
                "rule": verdict.rule if agrees else None,
            },
        )


class _ConnectionLog(LogFunction):
    """The log for one direction, as the agent's settings ask for it."""

    settings_type = LogSettings
    settings: LogSettings

    def events(self, port: BoundPort) -> Sequence[str]:
        ports, groups = self.settings.ports, self.settings.groups
        named = port.id in ports or any(ranked.group in groups for ranked in port.policy.groups)
        return self.settings.events if named or not (ports or groups) else ()


class EgressLog(_ConnectionLog):
    """Logs the connections that a port opens, and what its filters drop of what it sends."""

    name = "egress-log"
    direction = EGRESS
    firewall = EgressFirewall
    needs = (EgressFirewall.admitted,)
    before = ("dscp", "egress-bandwidth")


class IngressLog(_ConnectionLog):
    """Logs the connections opened to a port, and what its filters keep from it."""

    name = "ingress-log"
    direction = INGRESS
    firewall = IngressFirewall
    needs = (IngressFirewall.admitted,)
    before = ("ingress-bandwidth",)


CONNECTION_LOG = (EgressLog, IngressLog)
