"""Keeps the ports that features ask for in the switch's database.

Each such port carries its feature's name in `external_ids`, so that one which is no longer wanted
is found and deleted, also after a restart. Only the ports that were asked for anew, or that the
database says have changed, are read and compared.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

from portwright.agent.config import Config
from portwright.agent.dataplane.features import OWNER, Call
from portwright.feature import SwitchPort
from portwright.ovsdb import Database, OvsdbError
from portwright.ovsdb.changes import WantedPort
from portwright.ovsdb.notation import (
    EMPTY,
    Operation,
    Row,
    mutate,
    named,
    optional,
    select,
    update,
)

from .connection import keep_session

log = logging.getLogger(__name__)

_WATCHED = {
    "Bridge": [{"columns": ["name"]}],
    "Port": [{"columns": ["name", "tag"]}],
    "Interface": [{"columns": ["name", "type", "options", "external_ids"]}],
}


class Resources:
    """The features' switch ports: what is wanted, and the task that makes it so.

    `problems` says, by a port's name, why it does not stand as it should.
    """

    def __init__(self, config: Config, prefixes: tuple[str, ...]) -> None:
        self._prefixes = prefixes
        self.problems: dict[str, str] = {}
        self._config = config
        self._by_call: dict[Call, tuple[SwitchPort, ...]] = {}
        self._wanted: dict[str, dict[Call, SwitchPort]] = {}
        self._on_bridge: dict[str, set[str]] = {}
        self._dirty: set[str] = set()
        # The ports that stood as wanted when they were last compared.
        self._in_place: set[str] = set()
        self._names: dict[str, str] = {}
        self._due = asyncio.Event()

    def want(self, changes: Mapping[Call, tuple[SwitchPort, ...]]) -> None:
        for call, ports in changes.items():
            old = {port.name: port for port in self._by_call.pop(call, ())}
            new = {port.name: port for port in ports}
            if ports:
                self._by_call[call] = ports
            for name in old.keys() | new.keys():
                if old.get(name) != new.get(name):
                    self._want(name, call, new.get(name))

    def _want(self, name: str, call: Call, port: SwitchPort | None) -> None:
        for bridge in self._bridges_of(name):
            self._on_bridge[bridge].discard(name)
            if not self._on_bridge[bridge]:
                del self._on_bridge[bridge]
        wishes = self._wanted.setdefault(name, {})
        if port is None:
            del wishes[call]
        else:
            wishes[call] = port
        if not wishes:
            del self._wanted[name]
        for bridge in self._bridges_of(name):
            self._on_bridge.setdefault(bridge, set()).add(name)
        self._in_place.discard(name)
        self._suspect(name)

    def _suspect(self, name: str) -> None:
        self._dirty.add(name)
        self._due.set()

    async def keep(self, in_control: asyncio.Event, report: Callable[[str], None]) -> None:
        """Runs until it is cancelled, and tells `report` of each repair."""
        await in_control.wait()
        await keep_session(self._config, lambda database: self._session(database, report))

    async def _session(self, database: Database, report: Callable[[str], None]) -> None:
        database.closed.add_done_callback(lambda _: self._due.set())
        (found,) = await database.transact(select("Interface", [], "name", "type", "external_ids"))
        self._dirty |= {row["name"] for row in found["rows"] if self._is_ours(row["name"], row)}
        self._dirty |= self._wanted.keys()
        # A host that uses no such port does not pay for a second copy of each plug's notice.
        while not self._dirty and not database.closed.done():
            self._due.clear()
            await self._due.wait()
        self._names.clear()
        await database.monitor(_WATCHED, self._database_changed)
        while not database.closed.done():
            self._due.clear()
            names, self._dirty = sorted(self._dirty), set()
            await self._reconcile(database, names, report)
            await self._due.wait()

    def _database_changed(self, tables: Mapping[str, Mapping[str, Row]]) -> None:
        for table, rows in tables.items():
            for uuid, change in rows.items():
                ((kind, row),) = change.items()
                if kind in ("initial", "insert"):
                    self._names[uuid] = row["name"]
                name = self._names.pop(uuid) if kind == "delete" else self._names[uuid]
                if table == "Bridge":
                    self._bridge_changed(name)
                elif name in self._wanted:
                    self._suspect(name)

    def _bridge_changed(self, bridge: str) -> None:
        """Ports that come and go with their bridge have not been tampered with."""
        for name in self._on_bridge.get(bridge, ()):
            self._in_place.discard(name)
            self._suspect(name)

    async def _reconcile(
        self, database: Database, names: list[str], report: Callable[[str], None]
    ) -> None:
        """All changes go in one transaction, since the switch reconfigures itself after each."""
        plans: dict[str, list[Operation]] = {}
        found = await asyncio.gather(*(self._read(database, name) for name in names))
        for index, (name, rows) in enumerate(zip(names, found, strict=True)):
            if name in self._dirty:
                continue
            self.problems.pop(name, None)
            try:
                plans[name] = self._plan(name, f"n{index}", *rows)
            except OvsdbError as error:
                self._note_problem(name, error)
            else:
                is_due = name in self._wanted and not rows[2]
                if plans[name] and name in self._in_place and is_due:
                    report(f"switch port {name} was changed or deleted")
                if is_due:
                    self._in_place.add(name)
                else:
                    self._in_place.discard(name)
        if not (operations := [operation for plan in plans.values() for operation in plan]):
            return
        try:
            await database.transact(*operations)
        except OvsdbError:
            for name, plan in plans.items():
                try:
                    await database.transact(*plan)
                except OvsdbError as error:
                    self._note_problem(name, error)

    def _note_problem(self, name: str, error: OvsdbError) -> None:
        self._in_place.discard(name)
        self.problems[name] = f"switch port {name} cannot be made: {error}"

    def _bridges_of(self, name: str) -> set[str]:
        """The bridges without which a wanted port cannot stand."""
        if (wishes := self._wanted.get(name)) is None:
            return set()
        wish = wishes[min(wishes)]
        return {wish.bridge or self._config.bridge, *filter(None, [wish.only_with])}

    def _is_ours(self, name: str, interface: Row) -> bool:
        is_marked = OWNER in dict(interface["external_ids"][1])
        return is_marked or (interface["type"] == "patch" and name.startswith(self._prefixes))

    async def _read(self, database: Database, name: str) -> list[Any]:
        """The port, its interface, the bridges that it lacks, and the bridge that holds it."""
        needed = sorted(self._bridges_of(name))
        results = await database.transact(
            select("Port", named(name), "_uuid", "tag"),
            select("Interface", named(name), "type", "options", "external_ids"),
            *(select("Bridge", named(bridge), "name") for bridge in needed),
        )
        found = [next(iter(result["rows"]), None) for result in results]
        missing = [bridge for bridge, row in zip(needed, found[2:], strict=True) if row is None]
        rows: list[Any] = [*found[:2], missing]
        if rows[0] is None:
            return [*rows, None]
        (holder,) = await database.transact(select("Bridge", _holding(rows[0]), "name"))
        return [*rows, next(iter(holder["rows"]), None)]

    def _plan(
        self,
        name: str,
        label: str,
        port: Row | None,
        interface: Row | None,
        missing: list[str],
        holder: Row | None,
    ) -> list[Operation]:
        ours = interface is not None and self._is_ours(name, interface)
        removal = []
        if port is not None and ours:
            removal = [mutate("Bridge", _holding(port), ["ports", "delete", port["_uuid"]])]
        if (wishes := self._wanted.get(name)) is None:
            return removal
        call = min(wishes)
        wish = wishes[call]
        if any(other != wish for other in wishes.values()):
            self.problems[name] = f"switch port {name} is asked for twice, in different forms"
        if missing:
            if wish.only_with not in missing:
                self.problems[name] = f"switch port {name} waits for bridge {missing[0]}"
            return removal
        bridge = {"name": wish.bridge or self._config.bridge}
        ids = {**wish.external_ids, OWNER: call.feature}
        wanted = WantedPort(name, wish.type, ids, wish.options, {})
        tagging = update("Port", named(name), {"tag": EMPTY if wish.tag is None else wish.tag})
        if port is None or (ours and holder != bridge):
            return [*removal, *wanted.creation(bridge["name"], label), tagging]
        # Another's port of the same type is adopted; anything else, such as a VM's tap, is not.
        if interface is None or holder != bridge or not (ours or interface["type"] == wish.type):
            raise OvsdbError("another port has that name")
        return wanted.changes(interface) + ([] if optional(port["tag"]) == wish.tag else [tagging])


def _holding(port: Row) -> list[list[Any]]:
    return [["ports", "includes", port["_uuid"]]]
