"""The agent's connections to Open vSwitch. Each is made again when it is lost."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from portwright.agent.config import Config
from portwright.agent.dataplane.devices import Devices
from portwright.agent.errors import AgentError
from portwright.agent.retry import retry
from portwright.openflow import Connection, PacketIn, ProtocolError
from portwright.ovsdb import Database, Interface, OvsdbError, appctl

from .requirements import HOW_TO_START, why_unusable
from .uplink_ports import add_uplink_ports, check_mapped_bridges

log = logging.getLogger(__name__)

NO_ANSWER = f"Open vSwitch does not answer. {HOW_TO_START}"
_LONGEST_PAUSE = 0.5
# A restart of the switch takes less than this, and needs no line in the log.
_QUIET_FOR = 1.0
# Our own lost connection can hold the bridge's lock until the database notices.
_LOCK_ATTEMPTS = 8
# The userspace datapath drops smaller fragments; this is the least that it can be set to.
_SMALLEST_FRAGMENT = "400"
# All ports share one table of fragments that wait for the rest of their datagram. It holds 1,000
# by default, and this is the most that it can be set to.
_MOST_FRAGMENTS = "5000"


class BridgeTaken(AgentError):
    """Another agent holds the bridge."""


class Switch:
    """The database and OpenFlow connections. `on_interfaces` must update `devices`."""

    def __init__(
        self,
        config: Config,
        devices: Devices,
        on_interfaces: Callable[[dict[str, Interface | None]], None],
    ) -> None:
        self.devices = devices
        self.datapath: str = config.datapath or "system"
        self._config = config
        self._on_interfaces = on_interfaces
        self._database: Database | None = None
        self._database_changed = asyncio.Event()

    @property
    def has_database(self) -> bool:
        return self._database is not None and not self._database.closed.done()

    @property
    def database(self) -> Database:
        if self._database is None:
            raise ConnectionError("Open vSwitch's database is not open")
        return self._database

    async def open_database(self) -> None:
        """Takes the bridge, and learns its interfaces."""
        config = self._config
        path = config.ovs_rundir / "db.sock"
        try:
            database = await Database.open(path)
        except OSError as error:
            raise AgentError(why_unusable(path, error)) from None
        first = True

        def on_change(changes: dict[str, Interface | None]) -> None:
            nonlocal first
            gone = dict.fromkeys(self.devices.interfaces) if first else {}
            first = False
            self._on_interfaces(gone | changes)

        try:
            if not await database.lock(config.bridge):
                raise BridgeTaken(f"another Portwright agent already runs bridge {config.bridge}")
            datapath = config.datapath if self._database is None else self.datapath
            await database.ensure_bridge(config.bridge, datapath)
            self.datapath = (await database.bridges())[config.bridge].datapath_type
            if self._database is None:
                await check_mapped_bridges(database, config, self.datapath)
            await database.watch(config.bridge, on_change)
            await database.watch_fail_mode(config.bridge, self._database_changed.set)
        except BaseException as error:
            database.close()
            if isinstance(error, OvsdbError | ConnectionError):
                raise AgentError(f"Open vSwitch's database at {path}: {error}") from None
            raise
        database.closed.add_done_callback(lambda _: self._database_changed.set())
        self._database = database

    async def keep_database(self, report: Callable[[str], None]) -> None:
        """Keeps the database open and the bridge secure, and tells `report` what it repaired."""
        while await self._database_changed.wait():
            self._database_changed.clear()
            if not self.has_database:
                await self._reopen_database()
            with suppress(ConnectionError, OvsdbError):
                bridge = (await self.database.bridges()).get(self._config.bridge)
                # Any other mode forwards everything after the switch's next restart.
                if bridge is not None and bridge.fail_mode != "secure":
                    report("the bridge's fail mode was changed")
                    await self.database.ensure_bridge(self._config.bridge, None)

    async def _reopen_database(self) -> None:
        """Meanwhile the last known interfaces stand."""
        log.warning("lost Open vSwitch's database; reconnecting")
        complain, refusals = _complaining(), itertools.count(1)

        def failed(error: BaseException) -> None:
            if not isinstance(error, BridgeTaken):
                complain(str(error))
            elif next(refusals) == _LOCK_ATTEMPTS:
                raise error

        pauses = (0.05, _LONGEST_PAUSE)
        await retry(self.open_database, (AgentError,), pauses=pauses, on_failure=failed)
        log.info("connected to Open vSwitch's database again")

    async def connect(self, on_packet: Callable[[PacketIn], None]) -> Connection:
        """Waits for the bridge, with the numbers of its interfaces up to date."""
        complain = _complaining()

        def failed(error: BaseException) -> None:
            if self.has_database:
                complain(f"bridge {self._config.bridge} is not ready: {error}")

        return await retry(
            lambda: self._connect(on_packet),
            (OSError, OvsdbError, ProtocolError),
            pauses=(0.005, _LONGEST_PAUSE),
            on_failure=failed,
        )

    async def _connect(self, on_packet: Callable[[PacketIn], None]) -> Connection:
        config = self._config
        await self.database.ensure_bridge(config.bridge, self.datapath)
        await add_uplink_ports(self.database, config, self.devices.interfaces)
        await self.database.settle()
        connection = await Connection.open(config.ovs_rundir / f"{config.bridge}.mgmt", on_packet)
        try:
            await connection.configure()
            await self._raise_fragment_limits()
        except BaseException:
            connection.close()
            raise
        return connection

    async def appctl(self, command: str, *arguments: str) -> str:
        return await appctl(self._config.ovs_rundir, command, *arguments)

    async def dpctl(self, command: str, *arguments: str) -> str:
        """A command to the bridge's datapath."""
        name = f"{self.datapath}@ovs-{self.datapath}"
        return await self.appctl(f"dpctl/{command}", name, *arguments)

    def close(self) -> None:
        database, self._database = self._database, None
        if database is not None:
            database.close()

    async def _raise_fragment_limits(self) -> None:
        if self.datapath == "system":
            return
        try:
            for family in ("v4", "v6"):
                await self.dpctl("ipf-set-min-frag", family, _SMALLEST_FRAGMENT)
            await self.dpctl("ipf-set-max-nfrags", _MOST_FRAGMENTS)
        except OvsdbError as error:
            log.warning("stateful ports will lose fragments under 1,200 bytes: %s", error)


def _complaining() -> Callable[[str], None]:
    """A function that logs why something keeps failing, once for each cause."""
    quiet_until, told = time.monotonic() + _QUIET_FOR, set[str]()

    def complain(cause: str) -> None:
        if time.monotonic() > quiet_until and cause not in told:
            told.add(cause)
            log.warning("%s", cause)

    return complain


async def keep_session(config: Config, session: Callable[[Database], Awaitable[None]]) -> None:
    """Runs `session` on a database connection of its own, and again whenever that is lost."""
    while True:
        with suppress(OSError, OvsdbError):
            database = await Database.open(config.ovs_rundir / "db.sock")
            with closing(database):
                await session(database)
        await asyncio.sleep(_LONGEST_PAUSE)
