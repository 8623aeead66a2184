"""How many packets each rule has decided, from the switch's own flow counters."""

from itertools import chain
from typing import Any

import msgspec

from portwright.agent.errors import NotFound
from portwright.agent.turns import in_turns
from portwright.openflow import Connection
from portwright.policy import clause_of, describe_rule, rule_name

from .flow_counters import fetch_flows
from .view import View


async def rule_hits(agent: View, connection: Connection, group_id: str | None) -> dict[str, Any]:
    """A rule that has no flow in the switch has `None` for its counters."""
    groups = agent.state.security_groups
    if group_id is not None and group_id not in groups:
        raise NotFound(f"there is no security group '{group_id}'")
    chosen = [group for id_, group in sorted(groups.items()) if group_id in (None, id_)]
    compiler = agent.manager.compiler
    clauses = (clause_of(group.id, rule) for group in chosen for rule in group.rules)
    keys = chain.from_iterable(map(compiler.keys_of, clauses))
    entries = await fetch_flows(connection, compiler.flows, keys)
    rows = []
    rules = ((group.id, *each) for group in chosen for each in enumerate(group.rules))
    async for id_, index, rule in in_turns(rules):
        flows = [entries[key] for key in compiler.keys_of(clause_of(id_, rule)) if key in entries]
        row = {
            "group": id_,
            "rule": rule_name(rule, index),
            "direction": rule.direction,
            "action": rule.action,
            "match": describe_rule(rule),
            "packets": sum(flow.packets for flow in flows) if flows else None,
            "bytes": sum(flow.bytes for flow in flows) if flows else None,
        }
        # Encoding all the rows at the end would be one long step.
        rows.append(msgspec.Raw(msgspec.json.encode(row)))
    return {"rules": rows}
