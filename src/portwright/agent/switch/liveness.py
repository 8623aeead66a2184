"""Notices a daemon of Open vSwitch that hangs, and so keeps its connections open."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from portwright.agent.health import Link
from portwright.openflow import Connection, ProtocolError, Rejected
from portwright.ovsdb import OvsdbError

from .connection import Switch

_INTERVAL = 2.0
_DATABASE_TIMEOUT = 5.0


class Liveness:
    """Asks ovs-vswitchd and ovsdb-server a trivial question every two seconds.

    `controlled` returns the OpenFlow connection while the agent is in control of the bridge.
    """

    def __init__(self, switch: Switch, controlled: Callable[[], Connection | None]) -> None:
        self._switch = switch
        self._controlled = controlled
        self._link = Link()
        self._database_asked: float | None = None

    @property
    def vswitchd_answers(self) -> bool:
        connection = self._controlled()
        return connection is not None and not connection.stalled

    @property
    def database_answers(self) -> bool:
        asked = self._database_asked
        is_late = asked is not None and time.monotonic() - asked > _DATABASE_TIMEOUT
        return self._switch.has_database and not is_late

    def check(self) -> Link:
        """The state of both daemons together, brought up to date."""
        daemons = {"ovs-vswitchd": self.vswitchd_answers, "ovsdb-server": self.database_answers}
        silent = [f"{name} does not answer" for name, answers in daemons.items() if not answers]
        self._link.set_error("; ".join(silent) or None)
        return self._link

    async def keep(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ask_vswitchd())
            tasks.create_task(self._ask_database())
            while True:
                await asyncio.sleep(_INTERVAL)
                self.check()

    async def _ask_vswitchd(self) -> None:
        """The connection itself judges how late an answer may be, by the work that it has sent."""
        while True:
            await asyncio.sleep(_INTERVAL)
            if (connection := self._controlled()) is not None:
                with suppress(ConnectionError, ProtocolError, Rejected):
                    await connection.fragment_mode()

    async def _ask_database(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            self._database_asked = time.monotonic()
            with suppress(ConnectionError, OvsdbError):
                await self._switch.database.transact()
            self._database_asked = None
