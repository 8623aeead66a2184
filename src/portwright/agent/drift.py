"""Notices what others do to the bridge.

The switch reports each foreign change to a flow. It reports none to groups, meters or the fragment
mode, so those few are read at intervals.
"""

import logging
import time
from collections import deque
from collections.abc import Callable

from portwright.openflow import Connection, FlowEntry, decode_match, format_match, split_key
from portwright.pipeline import Learned
from portwright.pipeline.manager import Manager, Update

from .writer import Difference, compare_flows, compare_resources

log = logging.getLogger(__name__)

INTERVAL = 2.0
_FRAGMENT_MODE = "nx-match"
_REMEMBERED = 20


class Drift:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.repairs = 0
        self.recent: deque[dict[str, object]] = deque(maxlen=_REMEMBERED)
        self._wake = wake
        self._tables: set[int] = set()
        self._learned_tables: set[int] = set()
        self._next_look = 0.0

    def delay(self) -> float:
        """How long until there is something to look at."""
        return 0 if self._tables else max(0, self._next_look - time.monotonic())

    def table_changed(self, table: int, manager: Manager) -> None:
        if isinstance(manager.layout.tables.get(table), Learned):
            self._learned_tables.add(table)  # Traffic changes these all day.
        else:
            self._tables.add(table)
            self._wake()

    async def look(self, connection: Connection, manager: Manager) -> Update:
        """The repairs that are due. Nothing else may write to the switch meanwhile."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + INTERVAL
            self._tables |= self._learned_tables
            self._learned_tables = set()
        tables, self._tables = self._tables, set()
        if await connection.fragment_mode() != _FRAGMENT_MODE:
            await connection.configure()
            self._report("the bridge's fragment mode was changed")
        update = await compare_resources(connection, manager)
        for noun, changes in (("group", update.groups), ("meter", update.meters)):
            for id_, body in changes.items():
                self._report(
                    f"{noun} {id_} was {'added' if body is None else 'changed or deleted'}"
                )
        for table in sorted(tables):
            wanted = manager.compiler.flows.in_table(table)
            found = compare_flows(wanted, await connection.dump_flows(table), manager.layout)
            self._report_flows(found, str(manager.layout.tables.get(table, table)))
            update.flows |= found.update.flows
        return update

    def report_foreign(self, flows: list[FlowEntry]) -> None:
        for entry in flows[:_REMEMBERED]:
            self._report(f"no function owns the flow {describe_entry(entry)}")
        if len(flows) > _REMEMBERED:
            self._report(f"no function owns {len(flows) - _REMEMBERED} more flows")

    def _report_flows(self, found: Difference, table: str) -> None:
        self.report_foreign(found.foreign)
        if harmed := len(found.update.flows) - len(found.foreign):
            self._report(f"{harmed} flows of table {table} were changed or deleted")

    def _report(self, what: str) -> None:
        self.repairs += 1
        self.recent.append({"time": time.time(), "what": what})
        log.warning("putting right: %s", what)


def describe_entry(entry: FlowEntry) -> str:
    table, priority, match = split_key(entry.key)
    text = f"table={table},priority={priority},cookie={entry.cookie:#x}"
    return ",".join(filter(None, (text, format_match(decode_match(match)))))
