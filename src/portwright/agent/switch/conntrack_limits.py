"""Limits the connections in each port's conntrack zone, so that no port can fill the host's table.

A limit is a command to `ovs-vswitchd`, the thread that also takes bundles. So limits are sent
together, a moment after the flows, and no port's first packet waits for one.
"""

import asyncio
import logging
from collections.abc import Iterable

from portwright.ovsdb import OvsdbError

from .connection import Switch

log = logging.getLogger(__name__)

_DELAY = 0.1
_RETRY = 2.0
_ZONES_AT_ONCE = 100


class ZoneLimits:
    def __init__(self, switch: Switch, limit: int) -> None:
        self._switch = switch
        self._limit = limit
        self._limited: set[int] = set()
        self._unsent: dict[int, bool] = {}
        self._due = asyncio.Event()

    def start_over(self) -> None:
        """The switch may have forgotten every limit."""
        self._limited.clear()

    def add(self, zone: int) -> None:
        if zone not in self._limited:
            self._limited.add(zone)
            self._unsent[zone] = True
            self._due.set()

    def remove(self, zones: Iterable[int]) -> None:
        for zone in zones:
            self._limited.discard(zone)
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

    async def _send(self, zones: dict[int, bool]) -> None:
        items = list(zones.items())
        for at in range(0, len(items), _ZONES_AT_ONCE):
            some = items[at : at + _ZONES_AT_ONCE]
            if limits := [f"zone={zone},limit={self._limit}" for zone, used in some if used]:
                await self._switch.dpctl("ct-set-limits", *limits)
            if unused := ",".join(str(zone) for zone, used in some if not used):
                await self._switch.dpctl("ct-del-limits", f"zone={unused}")
