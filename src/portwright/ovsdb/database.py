"""The connection to the Open vSwitch database: reading, watching and changing it."""

import asyncio
import os
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Self

from .changes import ROOT, Bridge, WantedPort, adoption, new_bridge, protocol_changes
from .jsonrpc import OvsdbError, describe_error
from .notation import (
    Operation,
    Row,
    members,
    mutate,
    named,
    optional,
    select,
)
from .peer import Peer
from .replica import Interface, Replica, monitored_tables

_NONE: Mapping[str, str] = MappingProxyType({})
_UNINITIALISED = "the database is not initialised: run `ovs-vsctl --no-wait init`"


class Database:
    """A connection to `db.sock`. After its loss, every call raises `ConnectionError`."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.closed = peer.closed
        # Our own read-then-write changes take turns; against others', the schema's unique names do.
        self._changing = asyncio.Lock()
        self._applied: int | None = None
        self._progress = asyncio.Event()
        self.closed.add_done_callback(lambda _: self._progress.set())

    @classmethod
    async def open(cls, path: str | os.PathLike[str]) -> Self:
        return cls(await Peer.open(path))

    def close(self) -> None:
        self._peer.close()

    async def transact(self, *operations: Operation) -> list[dict[str, Any]]:
        """Runs RFC 7047 operations, all or none, and returns their results."""
        results: list[dict[str, Any]] = await self._peer.call("transact", ROOT, *operations)
        for result in results:
            if result and "error" in result:
                raise OvsdbError(describe_error(result))
        return results

    async def lock(self, name: str) -> bool:
        """Takes an advisory lock for as long as this connection lasts, unless another has it."""
        identifier = "portwright_" + name.encode().hex()
        if (await self._peer.call("lock", identifier))["locked"]:
            return True
        await self._peer.call("unlock", identifier)
        return False

    async def _select(self, *selections: Operation) -> list[Row | None]:
        """The first row of each selection."""
        return [next(iter(result["rows"]), None) for result in await self.transact(*selections)]

    async def bridges(self) -> dict[str, Bridge]:
        columns = ("name", "datapath_type", "fail_mode", "protocols")
        (result,) = await self.transact(select("Bridge", [], *columns))
        return {
            row["name"]: Bridge(
                row["datapath_type"] or "system",
                optional(row["fail_mode"]),
                tuple(members(row["protocols"])),
            )
            for row in result["rows"]
        }

    async def ensure_bridge(self, name: str, datapath: str | None) -> None:
        """Creates or adopts a bridge, without waiting for the switch. None takes any datapath."""
        async with self._changing:
            bridge = (await self.bridges()).get(name)
            if bridge is None:
                *_, linked = await self.transact(*new_bridge(name, datapath or "system"))
                if not linked["count"]:
                    raise OvsdbError(_UNINITIALISED)
            elif changes := adoption(name, bridge, datapath):
                await self.transact(*changes)

    async def allow_openflow(self, name: str) -> bool:
        """Lets us speak to a bridge that is otherwise left alone. Says whether it exists."""
        bridge = (await self.bridges()).get(name)
        if bridge is not None and (changes := protocol_changes(name, bridge)):
            await self.transact(*changes)
        return bridge is not None

    async def ofport(self, interface: str) -> int | None:
        (row,) = await self._select(select("Interface", named(interface), "ofport"))
        number: int | None = optional(row["ofport"]) if row else None
        return None if number == -1 else number

    async def watch(
        self, bridge: str, on_change: Callable[[dict[str, Interface | None]], None]
    ) -> None:
        """Reports a bridge's interfaces before returning, then each change (None: it is gone)."""
        replica = Replica()
        first = True

        def on_update(tables: Any) -> None:
            nonlocal first
            if (changes := replica.apply(tables)) or first:
                first = False
                on_change(changes)

        await self._peer.monitor(ROOT, monitored_tables(bridge), on_update)

    async def monitor(self, tables: dict[str, Any], on_update: Callable[[Any], None]) -> None:
        """Reports the rows of these tables before returning, and then each change, as `update2`."""
        await self._peer.monitor(ROOT, tables, on_update)

    async def watch_fail_mode(self, bridge: str, on_change: Callable[[], None]) -> None:
        """Calls back before returning, and then whenever the bridge's fail mode may differ."""
        tables = {"Bridge": [{"columns": ["fail_mode"], "where": named(bridge)}]}
        await self._peer.monitor(ROOT, tables, lambda _: on_change())

    async def add_port(
        self,
        bridge: str,
        name: str,
        *,
        type: str = "",
        external_ids: Mapping[str, str] = _NONE,
        options: Mapping[str, str] = _NONE,
        ofport_request: int | None = None,
        mtu_request: int | None = None,
    ) -> bool:
        """Makes a port stand as described, and says whether that changed anything.

        On an existing port, other `external_ids` stay, and so does a column given as None.
        """
        numbers = {"ofport_request": ofport_request, "mtu_request": mtu_request}
        wanted = WantedPort(name, type, external_ids, options, _given(numbers))
        async with self._changing:
            port, interface = await self._select(
                select("Port", named(name), "_uuid"),
                select("Interface", named(name), "type", "external_ids", "options", *numbers),
            )
            if port is None:
                *_, linked = await self.transact(*wanted.creation(bridge))
                if not linked["count"]:
                    raise OvsdbError(f"cannot add port {name}: there is no bridge {bridge}")
                return True
            (owner,) = await self._select(select("Bridge", _holding(port), "name"))
            if owner is None or interface is None:
                raise OvsdbError(f"port {name} is a bond, or has just been deleted")
            if owner["name"] != bridge:
                raise OvsdbError(f"port {name} is on bridge {owner['name']}, not on {bridge}")
            if changes := wanted.changes(interface):
                await self.transact(*changes)
            return bool(changes)

    async def delete_port(self, name: str) -> bool:
        """Removes a port from whichever bridge has it, and says whether there was one."""
        async with self._changing:
            (port,) = await self._select(select("Port", named(name), "_uuid"))
            if port is None:
                return False
            removal = mutate("Bridge", _holding(port), ["ports", "delete", port["_uuid"]])
            (result,) = await self.transact(removal)
            return bool(result["count"])

    async def settle(self) -> None:
        """Waits until `ovs-vswitchd` has applied every change so far, and watches have seen it."""
        async with self._changing:
            if self._applied is None:
                await self._peer.monitor(ROOT, {ROOT: [{"columns": ["cur_cfg"]}]}, self._advance)
        _, result = await self.transact(
            mutate(ROOT, [], ["next_cfg", "+=", 1]), select(ROOT, [], "next_cfg")
        )
        if not result["rows"]:
            raise OvsdbError(_UNINITIALISED)
        while (self._applied or 0) < result["rows"][0]["next_cfg"]:
            self._peer.check()
            self._progress.clear()
            await self._progress.wait()
        # Other monitors may hear of the switch's transaction just after this one.
        await self._peer.call("echo")

    def _advance(self, tables: Any) -> None:
        self._applied = self._applied or 0
        for change in tables.get(ROOT, {}).values():
            for row in change.values():
                self._applied = (row or {}).get("cur_cfg", 0)
        self._progress.set()


def _given(columns: Row) -> Row:
    return {column: value for column, value in columns.items() if value is not None}


def _holding(port: Row) -> list[list[Any]]:
    return [["ports", "includes", port["_uuid"]]]
