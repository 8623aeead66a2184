"""Which ports Neutron is yet to be told are up, or down. No I/O.

A port that went down and came up again is reported down first, however short the gap: Nova waits
for the event that only a change of status sends (LP 1963899).
"""

from collections.abc import Iterable
from typing import NamedTuple

from portwright.agent.dataplane.planner import Phase
from portwright.neutron.sync.port_binding import LocalPort, is_leaving, is_rebinding


class _Reported(NamedTuple):
    """What Neutron said of a port when it was last known to be up."""

    active_host: str
    revision: int


class PendingReports:
    """The status reports that the server is still owed. `up` and `down` have them in order."""

    def __init__(self, host: str, report_up: str) -> None:
        self.up: dict[str, None] = {}
        self.down: dict[str, None] = {}
        self._host = host
        self._early = report_up == "provider"
        # None for a port that was reported down.
        self._reported: dict[str, _Reported | None] = {}

    def observe(self, id_: str, phase: Phase | None, local: LocalPort | None) -> None:
        """Call it when a port's phase changes, or what Neutron says of it. None: it has left."""
        told = self._reported.get(id_)
        if local is None or phase is None:
            self._lower(id_, owed=told is not None)
            del self._reported[id_]
            return
        binding, resource = local.binding, local.resource
        bound_here = binding.active_host == self._host
        early = told is not None or (self._early and not binding.arriving)
        if phase != "complete" and not (phase == "provider" and early):
            if phase != "provider":
                misjudged = id_ not in self._reported and bound_here and local.is_active
                self._lower(id_, owed=told is not None or misjudged)
            return
        if told is not None and (is_rebinding(resource) or is_leaving(resource, self._host)):
            return  # Nova would take our report for that of the port's next host (LP 1901707).
        now = _Reported(binding.active_host, resource.revision)
        # The server sets a port down by itself when it binds it anew, and waits to hear from us.
        reset = bound_here and (not local.is_active or (told and told.active_host != self._host))
        if told is None or (reset and told != now):
            self.up[id_] = None
        self._reported[id_] = now

    def is_up(self, id_: str) -> bool:
        """Whether the port's last report, sent or not, says that it is up."""
        return self._reported.get(id_) is not None

    def repeat(self, ids: Iterable[str]) -> None:
        """Owes the reports of these ports again, if they are up."""
        self.up.update((id_, None) for id_ in ids if self.is_up(id_))

    def take(self, ids: Iterable[str], *, up: bool) -> None:
        """These reports are being sent."""
        for id_ in ids:
            del (self.up if up else self.down)[id_]

    def failed(self, ids: Iterable[str], *, up: bool) -> None:
        """Owes these reports again, unless they are out of date."""
        for id_ in ids:
            if self.is_up(id_):
                self.up[id_] = None
            if not up:
                self.down[id_] = None

    def _lower(self, id_: str, *, owed: bool) -> None:
        self._reported[id_] = None
        self.up.pop(id_, None)
        if owed:
            self.down[id_] = None
