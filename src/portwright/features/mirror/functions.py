"""Port mirroring, before or after the filter."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from portwright.pipeline import (
    EGRESS,
    INGRESS,
    NEXT,
    BoundPort,
    Copy,
    Flow,
    FlowError,
    Function,
    Role,
    Settings,
    Slot,
    Table,
    on_port,
)


class Session(Settings, frozen=True):
    """Copies what `port` sends or receives to `to`, a local port with port security off."""

    port: str
    to: str
    direction: Literal["ingress", "egress", "both"] = "both"
    at: Literal["before-filter", "after-filter"] = "after-filter"

    def __post_init__(self) -> None:
        if self.port == self.to:
            raise ValueError(f"port {self.port} cannot be mirrored to itself")


class MirrorSettings(Settings, frozen=True):
    """The `[extension.mirror]` table."""

    sessions: tuple[Session, ...] = ()


class _Mirror(Function):
    """The mirror for one direction, on one side of the filter."""

    role = Role.WATCH
    settings_type = MirrorSettings
    settings: MirrorSettings
    at: ClassVar[str]
    ports = Table(miss=NEXT)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        sessions = [
            session
            for session in self.settings.sessions
            if session.at == self.at and session.direction in (self.direction, "both")
        ]
        if port.policy.secured and any(session.to == port.id for session in sessions):
            raise FlowError("it is a session's collector, and gets no copies with port security on")
        if collectors := {session.to for session in sessions if session.port == port.id}:
            yield self.ports.flow([on_port(port)], *map(Copy, sorted(collectors)), NEXT)


class EgressPremirror(_Mirror):
    """Copies all that a port sends."""

    name, direction, slot, at = "egress-premirror", EGRESS, Slot.PREFILTER, "before-filter"


class IngressPremirror(_Mirror):
    """Copies all that is sent to a port."""

    name, direction, slot, at = "ingress-premirror", INGRESS, Slot.PREFILTER, "before-filter"


class EgressMirror(_Mirror):
    """Copies what a port's filter lets out, as it leaves."""

    name, direction, slot, at = "egress-mirror", EGRESS, Slot.POSTFILTER, "after-filter"
    after = ("dscp", "egress-bandwidth")


class IngressMirror(_Mirror):
    """Copies what a port's filter lets in, as it arrives."""

    name, direction, slot, at = "ingress-mirror", INGRESS, Slot.POSTFILTER, "after-filter"
    after = ("ingress-bandwidth",)


MIRROR = (EgressPremirror, EgressMirror, IngressPremirror, IngressMirror)
