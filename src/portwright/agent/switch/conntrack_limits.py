"""Limits the connections in each port's conntrack zone, so that no port can fill the host's table.

A limit is a command to `ovs-vswitchd`, the thread that also takes bundles. So limits are sent
together, a moment after the flows, and no port's first packet waits for one.

The userspace datapath keeps a counter for each limit. The kernel keeps a list of the zone's
connections, and walks it while new ones arrive, so a busy port can use up a CPU. There, a port has
no limit unless the operator sets one.
"""

import asyncio
import logging
import re
from collections.abc import Iterable
from contextlib import suppress

from portwright.ovsdb import OvsdbError

from .connection import Switch

log = logging.getLogger(__name__)

_DELAY = 0.1
_RETRY = 2.0
_ZONES_AT_ONCE = 100
_USERSPACE_DEFAULT = 131_072
_COUNT_EVERY = 5.0
# Connections end all the time, so a port that is refused new ones is seldom at exactly its limit.
_NEARLY_FULL = 0.95


class ZoneLimits:
    """The limits of the ports' zones. `full` has the count of each zone that is at its limit."""

    def __init__(self, switch: Switch, configured: int | None) -> None:
        self.full: dict[int, int] = {}
        self._switch = switch
        self._configured = configured
        self._limited: set[int] = set()
        self._unsent: dict[int, bool] = {}
        self._due = asyncio.Event()

    @property
    def limit(self) -> int:
        """0 is no limit. It is sent all the same, to lift one that an earlier start has set."""
        if self._configured is not None:
            return self._configured
        return 0 if self._switch.datapath == "system" else _USERSPACE_DEFAULT

    def start_over(self) -> None:
        """The switch may have forgotten every limit."""
        self._limited.clear()
        self.full = {}

    def add(self, zone: int) -> None:
        if zone not in self._limited:
            self._limited.add(zone)
            self._unsent[zone] = True
            self._due.set()

    def remove(self, zones: Iterable[int]) -> None:
        for zone in zones:
            self._limited.discard(zone)
            self.full.pop(zone, None)
            self._unsent[zone] = False
            self._due.set()

    async def keep(self) -> None:
        """Runs until it is cancelled."""
        failing = False
        while await self._due.wait():
            await asyncio.sleep(_RETRY if failing else _DELAY)
            self._due.clear()
            sending, self._unsent = self._unsent, {}
            try:
                await self._send(sending)
            except (OvsdbError, OSError) as error:
                if not failing:
                    log.warning("the ports' connections cannot be limited for now: %s", error)
                failing, self._unsent = True, sending | self._unsent
                self._due.set()
            else:
                failing = False

    async def count(self) -> None:
        """Keeps `full` up to date, until it is cancelled."""
        while True:
            await asyncio.sleep(_COUNT_EVERY)
            if self.limit and self._limited:
                with suppress(OvsdbError, OSError):
                    self._note_counts(await self._switch.dpctl("ct-get-limits"))

    def _note_counts(self, listing: str) -> None:
        found = re.findall(r"zone=(\d+),limit=\d+,count=(\d+)", listing)
        self.full = {
            int(zone): int(count)
            for zone, count in found
            if int(zone) in self._limited and int(count) >= _NEARLY_FULL * self.limit
        }

    async def _send(self, zones: dict[int, bool]) -> None:
        items = list(zones.items())
        for at in range(0, len(items), _ZONES_AT_ONCE):
            some = items[at : at + _ZONES_AT_ONCE]
            if limits := [f"zone={zone},limit={self.limit}" for zone, used in some if used]:
                await self._switch.dpctl("ct-set-limits", *limits)
            if unused := ",".join(str(zone) for zone, used in some if not used):
                await self._switch.dpctl("ct-del-limits", f"zone={unused}")
