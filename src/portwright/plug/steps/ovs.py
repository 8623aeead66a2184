"""The step that puts a port's interface on an Open vSwitch bridge.

An interface that still has its device is never recreated or renumbered, and its tag is never
touched, so plugging again costs a running guest nothing (LP 2023300, LP 1670628).
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from msgspec import Struct

from portwright.binding import DeviceName
from portwright.ovsdb import Database
from portwright.ovsdb.notation import as_map, named, optional, select
from portwright.plug.errors import PlugError
from portwright.plug.machine import Machine
from portwright.plug.transaction import Changes, Step
from portwright.plug.vif import Vif

from .ofports import reserve_ofport


class _Keys(Struct):
    """The one key of `vif_details` that says which bridge to use."""

    bridge_name: DeviceName | None = None


@dataclass(frozen=True)
class OvsInterface(Step):
    """The step that puts a port's interface on an Open vSwitch bridge.

    With `awaited`, the device is yet to be made by the hypervisor, and so has no ofport.
    """

    bridge: str
    name: str
    port_id: str
    mac: str
    type: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    mtu: int | None = None
    awaited: bool = False

    @classmethod
    def of(cls, vif: Vif, name: str, **fields: Any) -> Self:
        """The port's interface, on the bridge that its binding names or else the host's."""
        bridge = vif.read(_Keys).bridge_name or vif.host.bridge
        return cls(bridge, name, vif.port.id, vif.port.mac_address, **fields)

    def __str__(self) -> str:
        return f"port {self.name} on {self.bridge}"

    async def check(self, machine: Machine) -> None:
        # A new device under a name that the switch is waiting for would at once be that other port.
        async with answering(machine) as database:
            await self._own_row(database)

    async def apply(self, machine: Machine, changes: Changes) -> None:
        async with answering(machine) as database:
            row = await self._own_row(database)
            if row and self.name in changes.new_devices:
                # The userspace switch goes on reading the deleted device of this name.
                await database.delete_port(self.name)
                await database.settle()
                row = None
            if row:
                await self._update(database, row, changes)
            else:
                ofport = await reserve_ofport(database, self.bridge)
                changes.about_to(f"add {self}", partial(self.remove, machine))
                await self._write(database, self._columns, ofport_request=ofport)
            if not self.awaited:
                await database.settle()
                row = await self._row(database)
                if row is None or row["ofport"] in (None, -1):
                    raise PlugError(row["error"] if row and row["error"] else "it got no ofport")

    async def remove(self, machine: Machine) -> bool:
        async with answering(machine) as database:
            row = await self._row(database)
            if row is None or row["external_ids"].get("iface-id") != self.port_id:
                return False
            return await database.delete_port(self.name)

    @property
    def _columns(self) -> dict[str, Any]:
        ids = {"iface-id": self.port_id, "attached-mac": self.mac, "iface-status": "active"}
        mtu = {} if self.mtu is None else {"mtu_request": self.mtu}
        return {"type": self.type, "options": self.options, "external_ids": ids, **mtu}

    async def _write(self, database: Database, columns: dict[str, Any], **more: Any) -> None:
        await database.add_port(self.bridge, self.name, **columns, **more)

    async def _update(self, database: Database, row: dict[str, Any], changes: Changes) -> None:
        new = self._columns
        new["external_ids"] = row["external_ids"] | new["external_ids"]
        if new != (old := {column: row[column] for column in new}):
            changes.about_to(f"update {self}", partial(self._write, database, old))
        # Even if it changes nothing, this finds out whether the port is on another bridge.
        await self._write(database, self._columns)

    async def _own_row(self, database: Database) -> dict[str, Any] | None:
        """The interface, if there is one. Raises if it or the port is already somebody else's."""
        if (row := await self._row(database)) is None:
            if others := await self.names_on_switch(database):
                raise PlugError(f"the port is already on the switch, as {others[0]}")
        elif (owner := row["external_ids"].get("iface-id")) != self.port_id:
            whose = f"port '{owner}'" if owner else "no port"
            raise PlugError(f"it exists, and belongs to {whose}")
        return row

    async def _row(self, database: Database) -> dict[str, Any] | None:
        maps, optionals = ("external_ids", "options"), ("ofport", "error", "mtu_request")
        (result,) = await database.transact(
            select("Interface", named(self.name), "type", *maps, *optionals)
        )
        for row in result["rows"]:
            return (
                {"type": row["type"]}
                | {column: dict(row[column][1]) for column in maps}
                | {column: optional(row[column]) for column in optionals}
            )
        return None

    async def names_on_switch(self, database: Database) -> list[str]:
        """The interfaces that bear this port's id."""
        same_port = [["external_ids", "includes", as_map({"iface-id": self.port_id})]]
        (result,) = await database.transact(select("Interface", same_port, "name"))
        return [row["name"] for row in result["rows"]]


@asynccontextmanager
async def answering(machine: Machine) -> AsyncIterator[Database]:
    """The database, for a block that fails if it outlasts the machine's patience."""
    try:
        async with asyncio.timeout(machine.patience):
            yield await machine.ovsdb()
    except TimeoutError:
        raise PlugError(f"Open vSwitch did not answer in {machine.patience:g} s") from None
