"""How many packets each rule has decided, from the switch's own flow counters."""

import asyncio
from itertools import chain
from typing import Any

from portwright.agent.errors import NotFound
from portwright.openflow import Connection
from portwright.policy import clause_of, describe_rule, rule_name

from .flow_counters import fetch_flows
from .view import View

_RULES_AT_ONCE = 500


async def rule_hits(agent: View, connection: Connection, group_id: str | None) -> dict[str, Any]:
    """A rule that has no flow in the switch has `None` for its counters."""
    groups = agent.state.security_groups
    if group_id is not None and group_id not in groups:
        raise NotFound(f"there is no security group '{group_id}'")
    chosen = [group for id_, group in sorted(groups.items()) if group_id in (None, id_)]
    keys_of = agent.manager.compiler.keys_of
    clauses = (clause_of(group.id, rule) for group in chosen for rule in group.rules)
    entries = await fetch_flows(connection, chain.from_iterable(map(keys_of, clauses)))
    rows = []
    for group in chosen:
        for index, rule in enumerate(group.rules):
            keys = keys_of(clause_of(group.id, rule))
            flows = [entries[key] for key in keys if key in entries]
            rows.append(
                {
                    "group": group.id,
                    "rule": rule_name(rule, index),
                    "direction": rule.direction,
                    "action": rule.action,
                    "match": describe_rule(rule),
                    "packets": sum(flow.packets for flow in flows) if flows else None,
                    "bytes": sum(flow.bytes for flow in flows) if flows else None,
                }
            )
            if len(rows) % _RULES_AT_ONCE == 0:
                await asyncio.sleep(0)
    return {"rules": rows}
