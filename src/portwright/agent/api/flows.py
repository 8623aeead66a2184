"""The pipeline and the live flows, with names in place of numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from portwright.agent.errors import NotFound
from portwright.agent.switch.compare import is_learned
from portwright.agent.turns import in_turns
from portwright.openflow import Connection, FlowEntry, Term, decode_match, format_term, split_key
from portwright.openflow.fields import XREGS
from portwright.pipeline import Register, Table
from portwright.pipeline.function import Function, needed_functions
from portwright.pipeline.manager.action_types import describe_actions
from portwright.pipeline.manager.compiler import FlowOwner, scope_of
from portwright.pipeline.manager.conflicts import find_contention, find_undeliverable
from portwright.pipeline.manager.format import describe_match
from portwright.pipeline.manager.layout import cookie_of
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.manager.quarantine import Scope, scopes_of_port
from portwright.pipeline.stages import Stage

from .flow_counters import by_key, fetch_flows, fetch_tables


def describe_pipeline(manager: Manager, *, check: bool = False) -> dict[str, Any]:
    sizes = manager.compiler.flows.sizes()
    functions = manager.layout.functions.values()
    report: dict[str, Any] = {"functions": [_function(manager, f, sizes) for f in functions]}
    if check:
        report["contention"] = find_contention(manager)
        report["undeliverable"] = find_undeliverable(manager)
    return report


def _function(manager: Manager, function: Function, sizes: dict[int, int]) -> dict[str, Any]:
    layout = manager.layout
    tables = layout.tables_of(function)
    position = manager.order.positions.get(function.name)
    return {
        "name": function.name,
        "direction": function.direction,
        "slot": "stage" if isinstance(function, Stage) else function.slot.name.lower(),
        "role": position and str(position.role),
        "role_from": position and position.role_from,
        "why": position.why if position else "a fixed stage",
        "overruled": position.overruled if position else (),
        "summary": re.sub(r"\s+", " ", (function.__doc__ or "").strip().partition("\n\n")[0]),
        "tables": [layout.numbers[table] for table in tables],
        "table_names": [table.name for table in tables],
        "in_chain": bool(function.declared(Table)),
        "registers": {r.name: r.bits for r in function.declared(Register)},
        "needs": sorted(needed_functions(function)),
        "cookie": f"{cookie_of(function.name):#x}",
        "flows": sum(sizes[layout.numbers[table]] for table in tables),
        "quarantined": [str(f) for f in manager.quarantine if f.function == function.name],
    }


async def live_flows(
    connection: Connection, manager: Manager, port: str | None, function: str | None
) -> list[msgspec.Raw]:
    """A port's flows are its own, and those of the groups and remotes that it uses."""
    layout = manager.layout
    if function is not None and function not in layout.functions:
        raise NotFound(
            f"no function is named '{function}'; there are {', '.join(layout.functions)}"
        )
    scopes = None if port is None else _scopes(manager, port)

    def wanted(subject: FlowOwner) -> bool:
        return scopes is None or scope_of(subject) in scopes

    tables = None
    if function is not None:
        tables = {layout.numbers[table] for table in layout.tables_of(layout.functions[function])}
    flows = manager.compiler.flows
    if port is None:
        entries = await by_key(await fetch_tables(connection, flows, tables))
    else:
        keys = (named.key for named in manager.compiler.named_flows(wanted))
        chosen = (key for key in keys if tables is None or key[0] in tables)
        entries = await fetch_flows(connection, flows, chosen)
    order = {number: index for index, number in enumerate(layout.tables)}
    rows: dict[tuple[int, int], list[msgspec.Raw]] = defaultdict(list)

    def add(row: dict[str, Any]) -> None:
        """Sorting and encoding all the rows at the end would be one long step."""
        place = order.get(row["table"], len(order)), -row["priority"]
        rows[place].append(msgspec.Raw(msgspec.json.encode(row)))

    async for named in in_turns(manager.compiler.named_flows(wanted)):
        if (entry := entries.pop(named.key, None)) is not None:
            match, actions = describe_match(named.flow.match), describe_actions(named.flow.actions)
            add(_row(manager, entry, str(named.scope), match, actions))
    async for entry in in_turns(entries.values() if port is None else ()):
        owner = "learned" if is_learned(entry, layout) else None
        match = ", ".join(name_terms(manager, decode_match(split_key(entry.key)[2])))
        add(_row(manager, entry, owner, match or "any", owner or "unknown"))
    return list(chain.from_iterable(rows[place] for place in sorted(rows)))


def name_terms(manager: Manager, terms: Iterable[Term]) -> list[str]:
    terms = list(terms)
    registers = manager.read_registers(terms)
    named = [describe_match([register.eq(value)]) for register, value in registers.items()]
    return named + [format_term(term) for term in terms if term[0] not in XREGS]


def _scopes(manager: Manager, port: str) -> set[Scope]:
    plugged = manager.ports.get(port)
    if plugged is None:
        raise NotFound(f"port '{port}' has no flows: it is unknown here, or not up")
    scopes = set(scopes_of_port(plugged.port, manager.summaries))
    return {scope for scope in scopes if scope.kind not in ("host", "network")}


def _row(
    manager: Manager, entry: FlowEntry, owner: str | None, match: str, actions: str
) -> dict[str, Any]:
    number, priority, _ = split_key(entry.key)
    table = manager.layout.tables.get(number)
    return {
        "function": table.owner if table and owner else None,
        "table": number,
        "table_name": table.name if table else None,
        "priority": priority,
        "owner": owner,
        "match": match,
        "actions": actions,
        "packets": entry.packets,
        "bytes": entry.bytes,
    }
