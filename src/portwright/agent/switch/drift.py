"""Notices what others do to the bridge, and repairs it.

The switch reports each foreign change to a flow. It reports none to groups, meters or the fragment
mode, so those few are read at intervals. Each repair also renews the flows that have a timeout.
"""

import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, aclosing

from portwright.openflow import (
    Connection,
    FlowEntry,
    ProtocolError,
    decode_match,
    format_match,
    split_key,
)
from portwright.pipeline import Learned
from portwright.pipeline.manager.manager import Manager, Update

from .compare import Comparison, Difference, compare_resources, flows_to_rebind, flows_to_renew
from .dumps import PART, dump_table
from .writer import write

log = logging.getLogger(__name__)

INTERVAL = 2.0
# A look that has been due for this long goes ahead of new ports.
_TIMEOUT = 0.5
_READINGS = 3
_FRAGMENT_MODE = "nx-match"
_REMEMBERED = 20


class Drift:
    """The tables that others may have changed, and the repairs made so far."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.repairs = 0
        self.recent: deque[dict[str, object]] = deque(maxlen=_REMEMBERED)
        self._wake = wake
        self._tables: set[int] = set()
        self._learned_tables: set[int] = set()
        self._deleted: set[bytes] = set()
        self._due = self._next_round = self._rested = 0.0

    def delay(self) -> float:
        """How long until there is something to look at."""
        return max(0, self._due - time.monotonic())

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._due + _TIMEOUT

    def start_over(self) -> None:
        """The whole switch is being compared."""
        self._due = self._next_round = time.monotonic() + INTERVAL
        self._tables, self._deleted = set(), set()

    def table_changed(self, table: int, manager: Manager) -> None:
        if isinstance(manager.layout.tables.get(table), Learned):
            self._learned_tables.add(table)  # Traffic changes these all day.
        else:
            self.suspect([table])

    def suspect(self, tables: Iterable[int]) -> None:
        for table in tables:
            self._tables.add(table)
            self._due = min(self._due, max(time.monotonic(), self._rested))
            self._wake()

    def check_deleted(self, flows: list[FlowEntry]) -> None:
        """The switch dumps some matches in a form that does not delete them, so look again."""
        self._deleted = {entry.key for entry in flows}
        self.suspect({key[0] for key in self._deleted})

    async def repair(
        self, connection: Connection, manager: Manager, give_way: Callable[[], Awaitable[None]]
    ) -> None:
        """Only `give_way` may write to the switch meanwhile. It runs as large tables are read."""
        started = time.monotonic()
        if started >= self._next_round:
            self._next_round = started + INTERVAL
            self._tables |= self._learned_tables
            self._learned_tables = set()
        if await connection.fragment_mode() != _FRAGMENT_MODE:
            await connection.configure()
            self.report("the bridge's fragment mode was changed")
        update, tables = await self._read(connection, manager, give_way)
        self._report_resources(update)
        update.flows |= flows_to_rebind(update, manager) | flows_to_renew(manager)
        foreign, emptied = [], []
        for table, found in sorted(tables.items()):
            if any(entry.key in self._deleted for entry in found.foreign):
                emptied.append(table)
                update.flows |= manager.compiler.flows.in_table(table)
            else:
                update.flows |= found.update.flows
                foreign += found.foreign
            self._report_flows(found, str(manager.layout.tables.get(table, table)))
        await write(connection, update, manager.layout, emptied)
        # However fast someone edits, half of the time is left for the queue.
        self._rested = 2 * time.monotonic() - started
        self._due = self._rested if self._tables else max(self._rested, self._next_round)
        self.check_deleted(foreign)

    async def _read(
        self, connection: Connection, manager: Manager, give_way: Callable[[], Awaitable[None]]
    ) -> tuple[Update, dict[int, Difference]]:
        """One edit can span tables, and be reported in parts. To restore some of them alone might
        restore an allow without the deny that outranks it, so it reads until no more is heard."""
        found: dict[int, Comparison] = {}
        flows = manager.compiler.flows
        with ExitStack() as stack:
            for _ in range(_READINGS):
                tables, self._tables = self._tables, set()
                sizes = await connection.table_sizes() if tables else {}
                for table in tables:
                    written, size = stack.enter_context(flows.recording()), sizes.get(table, 0)
                    found[table] = Comparison(flows.in_table(table), written, manager.layout)
                    async with aclosing(dump_table(connection, flows, table, size)) as parts:
                        async for part in parts:
                            found[table].add(part)
                            if size > PART:
                                await give_way()
                update = await compare_resources(connection, manager)
                if not self._tables:
                    break
        return update, {table: comparison.result() for table, comparison in found.items()}

    def report(self, what: str) -> None:
        self.repairs += 1
        self.recent.append({"time": time.time(), "what": what})
        log.warning("repairing: %s", what)

    def report_foreign(self, flows: list[FlowEntry]) -> None:
        for entry in flows[:_REMEMBERED]:
            self.report(f"no function owns the flow {describe_flow(entry.key, entry.cookie)}")
        if len(flows) > _REMEMBERED:
            self.report(f"no function owns {len(flows) - _REMEMBERED} more flows")

    def _report_resources(self, update: Update) -> None:
        for noun, changes in (("group", update.groups), ("meter", update.meters)):
            for id_, body in changes.items():
                self.report(f"{noun} {id_} was {'added' if body is None else 'changed or deleted'}")

    def _report_flows(self, found: Difference, table: str) -> None:
        self.report_foreign(found.foreign)
        if harmed := len(found.update.flows) - len(found.foreign):
            self.report(f"{harmed} flows of table {table} were changed or deleted")


def describe_flow(key: bytes, cookie: int) -> str:
    table, priority, match = split_key(key)
    try:
        terms = format_match(decode_match(match))
    except ProtocolError:
        terms = f"match=0x{match.hex()}"
    return ",".join(filter(None, (f"table={table},priority={priority},cookie={cookie:#x}", terms)))
