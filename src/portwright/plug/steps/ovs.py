"""The step that puts a port's interface on an Open vSwitch bridge.

An interface that is already there is never recreated or renumbered, and its tag is never touched,
so plugging again costs a running guest nothing (LP 2023300, LP 1670628).
"""

import asyncio
from collections.abc import Mapping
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
    bridge_name: DeviceName | None = None


@dataclass(frozen=True)
class OvsInterface(Step):
    """With `awaited`, the device is yet to be made by the hypervisor, and so has no ofport."""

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

    async def apply(self, machine: Machine, changes: Changes) -> None:
        try:
            async with asyncio.timeout(machine.patience):
                await self._apply(machine, await machine.ovsdb(), changes)
        except TimeoutError:
            raise PlugError(f"Open vSwitch did not answer in {machine.patience:g} s") from None

    async def remove(self, machine: Machine) -> bool:
        async with asyncio.timeout(machine.patience):
            database = await machine.ovsdb()
            row = await self._row(database)
            if row is None or row["external_ids"].get("iface-id") != self.port_id:
                return False
            return await database.delete_port(self.name)

    async def _apply(self, machine: Machine, database: Database, changes: Changes) -> None:
        ids = {"iface-id": self.port_id, "attached-mac": self.mac, "iface-status": "active"}
        add = partial(database.add_port, self.bridge, self.name, external_ids=ids)
        if (row := await self._row(database)) is None:
            if others := await self.names_on_switch(database):
                raise PlugError(f"the port is already on the switch, as {others[0]}")
            ofport = await reserve_ofport(database, self.bridge)
            changes.about_to(f"add {self}", partial(self.remove, machine))
            await add(
                type=self.type, options=self.options, mtu_request=self.mtu, ofport_request=ofport
            )
        elif (owner := row["external_ids"].get("iface-id")) != self.port_id:
            raise PlugError(
                f"it exists, and belongs to {f'port {owner!r}' if owner else 'no port'}"
            )
        else:
            old = {key: row[key] for key in ("type", "options", "mtu_request")}
            new = {"type": self.type, "options": self.options, "mtu_request": self.mtu}
            if self.mtu is None:
                new["mtu_request"] = old["mtu_request"]
            if new != old or not ids.items() <= row["external_ids"].items():
                changes.about_to(f"update {self}", partial(add, **old))
            await add(**new)  # type: ignore[arg-type]
        if not self.awaited:
            await database.settle()
            row = await self._row(database)
            if row is None or row["ofport"] in (None, -1):
                raise PlugError(row["error"] if row and row["error"] else "it got no ofport")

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
