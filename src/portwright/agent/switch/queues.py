"""Keeps the queues that `Enqueue` actions name on the NICs of the physical bridges.

Each bridge gets one `linux-htb` QoS row, which all its NICs share. Our rows are marked in
`external_ids`, so those that are no longer wanted are found and deleted, also after a restart.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from portwright.agent.config import Config
from portwright.ovsdb import Database, OvsdbError
from portwright.ovsdb.notation import (
    EMPTY,
    Operation,
    Row,
    Where,
    as_map,
    insert,
    inserted,
    mutate,
    named,
    optional,
    select,
    update,
    uuids,
)

from .connection import keep_session

# The key in `external_ids` that names the integration bridge whose agent made a row.
_OWNER = "portwright-queues-of"
# Without a ceiling, Open vSwitch caps a NIC whose speed it cannot read at 100 Mbit/s. This is the
# most that it can tell the kernel before version 3.2, which counts bytes a second in 32 bits.
_CEILING = {"max-rate": str(8 * 0xFFFFFFFF)}


class Queues:
    """The wanted queues by number, and the task that puts them in the switch's database.

    `problems` says which guarantees do not hold, and why. The ports work all the same.
    """

    def __init__(self, config: Config) -> None:
        self.problems: list[str] = []
        self._config = config
        self._wanted: dict[int, Any] = {}
        self._is_known = asyncio.Event()
        self._due = asyncio.Event()
        # What the last pass went by. If the same needs a change now, someone has tampered.
        self._last: object = None

    def want(self, queues: Mapping[int, Any]) -> None:
        """Takes `Manager.queues()`. Nothing is written or removed before the first call."""
        self._is_known.set()
        if queues != self._wanted:
            self._wanted = dict(queues)
            self._due.set()

    async def keep(self, report: Callable[[str], None]) -> None:
        """Runs until it is cancelled, and tells `report` of each repair."""
        await self._is_known.wait()
        await keep_session(self._config, lambda database: self._session(database, report))

    async def _session(self, database: Database, report: Callable[[str], None]) -> None:
        database.closed.add_done_callback(lambda _: self._due.set())
        is_watching = False
        while not database.closed.done():
            # A host without guarantees does not pay for watching.
            if self._wanted and not is_watching:
                await database.monitor(self._watched(), lambda _: self._due.set())
                is_watching = True
            self._due.clear()
            await self._reconcile(database, report)
            await self._due.wait()

    def _watched(self) -> dict[str, Any]:
        bridges = self._config.uplinks.bridge_mappings.values()
        changes = {"initial": False, "insert": False, "delete": False}
        return {
            "Bridge": [{"columns": ["ports"], "where": [named(name)[0] for name in bridges]}],
            "Port": [{"columns": ["qos"], "select": changes}],
            "QoS": [{"columns": ["type", "queues", "other_config"]}],
            "Queue": [{"columns": ["other_config"]}],
        }

    async def _reconcile(self, database: Database, report: Callable[[str], None]) -> None:
        wanted, problems = self._wanted, []
        rates: dict[str, dict[int, int]] = {}
        for number, (*_, wire, kbps) in wanted.items():
            if bridge := self._config.uplinks.bridge_mappings.get(wire):
                rates.setdefault(bridge, {})[number] = kbps
            else:
                problems.append(f"physical network {wire} has no bridge")
        rows = await _Rows.read(database, self._config.bridge)
        nics = {bridge: await _nics(database, bridge, problems) for bridge in rates}
        operations: list[Operation] = []
        for bridge, ports in nics.items():
            free = [port for port in ports if uuids(port["qos"]) <= rows.qos.keys()]
            problems += (f"{p['name']} has another's QoS" for p in ports if p not in free)
            operations += rows.plan(bridge, rates[bridge], free)
        operations += rows.removal()
        self.problems = sorted(
            f"minimum bandwidths are not enforced: {text}" for text in set(problems)
        )
        basis = wanted, {bridge: {port["name"] for port in nics[bridge]} for bridge in nics}
        if operations:
            try:
                await database.transact(*operations)
            except OvsdbError as error:
                self.problems.append(f"the queues cannot be made: {error}")
                raise
            if self._last == (basis, self.problems):
                report("a NIC's queues were changed or deleted")
        self._last = basis, self.problems


class _Rows:
    """One agent's QoS and Queue rows, by UUID. `removal` deletes those that no `plan` has kept."""

    def __init__(self, owner: str, qos: Iterable[Row], queues: Iterable[Row]) -> None:
        self.qos = {row["_uuid"][1]: row for row in qos}
        self._queues = {row["_uuid"][1]: row for row in queues}
        self._owner = owner
        self._kept: set[str] = set()
        self._made = 0

    @classmethod
    async def read(cls, database: Database, owner: str) -> "_Rows":
        marked = _marked({_OWNER: owner})
        qos, queues = await database.transact(
            select("QoS", marked, "_uuid", "type", "queues", "other_config", "external_ids"),
            select("Queue", marked, "_uuid", "other_config"),
        )
        return cls(owner, qos["rows"], queues["rows"])

    def plan(self, bridge: str, rates: Mapping[int, int], nics: list[Row]) -> Iterator[Operation]:
        if not nics:
            return
        own = (row for row in self.qos.values() if _map(row, "external_ids").get("on") == bridge)
        columns = {"type": "linux-htb", "other_config": as_map(_CEILING)}
        if (row := next(own, None)) is None:
            target, making = self._insert("QoS", columns, on=bridge)
            yield making
        else:
            target = row["_uuid"]
            self._kept.add(target[1])
            if (row["type"], _map(row, "other_config")) != (columns["type"], _CEILING):
                yield update("QoS", _is(target), columns)
        yield from self._plan_queues(target, _map(row, "queues") if row else {}, rates)
        for nic in nics:
            if optional(nic["qos"]) != target:
                as_read = [*named(nic["name"]), ["qos", "==", nic["qos"]]]
                yield update("Port", as_read, {"qos": target})

    def _plan_queues(
        self, qos: list[str], present: dict[int, list[str]], rates: Mapping[int, int]
    ) -> Iterator[Operation]:
        added = []
        for number, kbps in rates.items():
            # A queue with no maximum of its own may borrow up to the NIC's ceiling.
            settings = {"min-rate": str(kbps * 1000)}
            row = self._queues.get(present[number][1]) if number in present else None
            if row is not None and _map(row, "other_config") == settings:
                self._kept.add(present.pop(number)[1])
            else:
                queue, making = self._insert("Queue", {"other_config": as_map(settings)})
                added.append([number, queue])
                yield making
        if present or added:
            stale = ["queues", "delete", ["set", list(present)]]
            yield mutate("QoS", _is(qos), stale, ["queues", "insert", ["map", added]])

    def _insert(self, table: str, columns: Row, **ids: str) -> tuple[list[str], Operation]:
        self._made += 1
        label, mark = f"row{self._made}", as_map({_OWNER: self._owner, **ids})
        return inserted(label), insert(table, label, columns | {"external_ids": mark})

    def removal(self) -> list[Operation]:
        return _removal(self.qos.keys() - self._kept, self._queues.keys() - self._kept)


async def _nics(database: Database, bridge: str, problems: list[str]) -> list[Row]:
    """The bridge's ports that lead to devices of the kernel's, bonds included."""
    bridges = await _rows(database, "Bridge", [named(bridge)], "ports", "datapath_type")
    nics = []
    for port in await _rows(database, "Port", _each(bridges, "ports"), "name", "qos", "interfaces"):
        interfaces = await _rows(database, "Interface", _each([port], "interfaces"), "type")
        if all(interface["type"] in ("", "system") for interface in interfaces):
            nics.append(port)
    if not nics:
        problems.append(f"bridge {bridge} has no NIC with a kernel driver")
    elif bridges[0]["datapath_type"] not in ("", "system"):
        problems.append(f"bridge {bridge} is in userspace, which cannot choose a NIC's queue")
    return nics


async def remove_own_queues(database: Database, bridge: str) -> None:
    await database.transact(*(await _Rows.read(database, bridge)).removal())


async def remove_queues(
    database: Database, qos_ids: Mapping[str, str], queue_ids: Mapping[str, str]
) -> None:
    """Deletes the QoS and Queue rows that have these `external_ids`, and frees their ports."""
    marks = ("QoS", qos_ids), ("Queue", queue_ids)
    found = await database.transact(*(select(t, _marked(ids), "_uuid") for t, ids in marks))
    await database.transact(*_removal(*([r["_uuid"][1] for r in each["rows"]] for each in found)))


def _removal(qos: Iterable[str], queues: Iterable[str]) -> list[Operation]:
    operations = []
    for uuid in qos:
        operations.append(update("Port", [["qos", "==", ["uuid", uuid]]], {"qos": EMPTY}))
        operations.append({"op": "delete", "table": "QoS", "where": _is(["uuid", uuid])})
    for uuid in queues:
        operations.append({"op": "delete", "table": "Queue", "where": _is(["uuid", uuid])})
    return operations


async def _rows(database: Database, table: str, each: list[Where], *columns: str) -> list[Row]:
    results = await database.transact(*(select(table, where, *columns) for where in each))
    return [row for result in results for row in result["rows"]]


def _each(rows: Iterable[Row], column: str) -> list[Where]:
    return [_is(["uuid", uuid]) for row in rows for uuid in sorted(uuids(row[column]))]


def _is(uuid: list[str]) -> Where:
    return [["_uuid", "==", uuid]]


def _marked(ids: Mapping[str, str]) -> Where:
    return [["external_ids", "includes", as_map(ids)]]


def _map(row: Row, column: str) -> dict[Any, Any]:
    return dict(row[column][1])
