"""Each port's phase as the switch has confirmed it, and when it got there."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from portwright.agent.dataplane.planner import Phase

log = logging.getLogger(__name__)


@dataclass(slots=True)
class PortStatus:
    """A port's confirmed phase.

    `timeline` has Unix times: `known`, and since the last plug `plugged` and the phases.
    """

    phase: Phase = "waiting"
    error: str | None = None
    timeline: dict[str, float] = field(default_factory=lambda: {"known": time.time()})


# Told a port's id and record at each change of phase or device, and `None` when it leaves.
Listener = Callable[[str, PortStatus | None], None]


class PortStatuses:
    """The status of every local port, and those who listen for changes to it."""

    def __init__(self) -> None:
        self.ports: dict[str, PortStatus] = {}
        self.listeners: list[Listener] = []
        # Told a port's id whenever the switch has confirmed anything of it, new phase or not.
        self.watchers: list[Callable[[str], None]] = []
        self._plugged: dict[str, float] = {}

    def device_changed(self, id_: str, *, present: bool) -> None:
        """A new device starts a new timeline, even if the old one left in the same instant."""
        if present:
            self._plugged[id_] = time.time()
        else:
            self._plugged.pop(id_, None)
        if (record := self.ports.get(id_)) is not None:
            record.timeline = {"known": record.timeline["known"]}
            if record.phase in ("provider", "complete"):
                self.set(id_, "waiting")

    def set(self, id_: str, phase: Phase, error: str | None = None) -> None:
        is_new = id_ not in self.ports
        record = self.ports.setdefault(id_, PortStatus())
        if id_ in self._plugged:
            record.timeline["plugged"] = self._plugged[id_]
        self._tell_watchers(id_)
        if not is_new and (record.phase, record.error) == (phase, error):
            return
        record.phase, record.error = phase, error
        if phase in ("provider", "complete"):
            # A port that was in service before it had a record, as after a restart, took no time.
            record.timeline[phase] = record.timeline["known"] if is_new else time.time()
        if error is not None:
            log.error("port %s is closed: %s", id_, error, extra={"port": id_, "phase": phase})
        else:
            log.info("port %s is %s", id_, phase, extra={"port": id_, "phase": phase})
        self._tell(id_, record)

    def remove(self, id_: str) -> None:
        if self.ports.pop(id_, None) is not None:
            self._tell(id_, None)
            self._tell_watchers(id_)

    def _tell_watchers(self, id_: str) -> None:
        for watcher in self.watchers:
            watcher(id_)

    def _tell(self, id_: str, record: PortStatus | None) -> None:
        for listener in self.listeners:
            listener(id_, record)
