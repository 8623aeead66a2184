"""Refuses a change that would take a port past the limit on table lookups."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from portwright.model import DIRECTIONS, Change, Port, Problem, SecurityGroup
from portwright.model.limits import MAX_PROBLEMS

from .groups import ACTIONS
from .index import PolicyIndex
from .lookups import MAX_LOOKUPS, needed, over_limit
from .ports import applies


def ports_over_limit(
    policy_index: PolicyIndex, change: Change, is_local: Callable[[Port], bool]
) -> list[Problem]:
    """A port that is over the limit already may be changed, as long as it needs no more."""
    policy_index.propose()
    return list(islice(_problems(policy_index, change, is_local), MAX_PROBLEMS))


def _problems(
    policy_index: PolicyIndex, change: Change, is_local: Callable[[Port], bool]
) -> Iterator[Problem]:
    state = policy_index.state
    put = {value.id: value for value in change.put if isinstance(value, SecurityGroup)}
    gone = set(change.remove)
    ports = {value.id: value for value in change.put if isinstance(value, Port)}
    for group in put.values():
        if group.id not in state.security_groups and group.apply_to is None:
            continue
        if not _may_cost_more(policy_index, group):
            continue
        users = state.users_of(("security_groups", group.id))
        for id_ in state.ports if group.apply_to else (id_ for k, id_ in users if k == "ports"):
            if ("ports", id_) not in gone:
                ports.setdefault(id_, state.ports[id_])
    imposed = [
        group
        for id_, group in (policy_index.mandatory | put).items()
        if group.apply_to is not None and (id_ in put or ("security_groups", id_) not in gone)
    ]
    for port in filter(is_local, ports.values()):
        listed = (put.get(id_) or state.security_groups.get(id_) for id_ in port.security_groups)
        after = _costs(policy_index, port, listed, imposed)
        if max(after) <= MAX_LOOKUPS:
            continue
        before = [0, 0]
        if old := state.ports.get(port.id):
            listed = (state.security_groups.get(id_) for id_ in old.security_groups)
            before = _costs(policy_index, old, listed, policy_index.mandatory.values())
        for direction, cost, old_cost in zip(DIRECTIONS, after, before, strict=True):
            if cost > max(MAX_LOOKUPS, old_cost):
                yield Problem(over_limit(cost, direction), "ports", port.id, "security_groups")


def _may_cost_more(policy_index: PolicyIndex, group: SecurityGroup) -> bool:
    old = policy_index.state.security_groups.get(group.id)
    if old is None or old.apply_to != group.apply_to:
        return True
    before, after = (policy_index.analysis(version).pages for version in (old, group))
    return any(
        sum(cost for _, cost in after[direction, action])
        > sum(cost for _, cost in before[direction, action])
        for direction in DIRECTIONS
        for action in ACTIONS
    )


def _costs(
    policy_index: PolicyIndex,
    port: Port,
    listed: Iterable[SecurityGroup | None],
    imposed: Iterable[SecurityGroup],
) -> list[int]:
    if port.trusted:
        return [0, 0]
    groups = {group.id: group for group in imposed if applies(group, port)}
    if port.port_security_enabled and policy_index.security_groups:
        groups |= {group.id: group for group in listed if group is not None}
    analyses = [policy_index.analysis(group) for group in groups.values()]
    return [needed(analyses, direction) for direction in DIRECTIONS]
