"""Puts names in place of UUIDs, so that a state and its explanations can be read."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from portwright.model import TYPES, Kind, Scope, State, StateObject, limits
from portwright.model.kinds import CORE


def with_names_as_ids(state: State) -> Iterator[StateObject]:
    """An object keeps its id if its name is empty, or is not its alone."""
    ids = {kind: _new_ids(state, kind) for kind in TYPES}
    networks, groups = ids["networks"], ids["security_groups"]
    for kind in TYPES:
        for value in state.of_kind(kind).values():
            changes: dict[str, Any] = {"id": ids[kind][value.id]}
            if changes["id"] == value.name:
                changes["name"] = ""
            for (other, id_), field in value.references().items():
                if other not in CORE:
                    changes[field] = ids[other][id_]
            if kind in ("subnets", "ports"):
                changes["network_id"] = networks[value.network_id]
            if kind == "ports":
                changes["fixed_ips"] = tuple(
                    replace(fixed, subnet_id=ids["subnets"].get(fixed.subnet_id, fixed.subnet_id))
                    for fixed in value.fixed_ips
                )
                changes["security_groups"] = tuple(groups[id_] for id_ in value.security_groups)
            if kind == "security_groups":
                changes["rules"] = tuple(
                    replace(
                        rule,
                        remote_group_id=groups.get(rule.remote_group_id),
                        remote_address_group_id=ids["address_groups"].get(
                            rule.remote_address_group_id
                        ),
                    )
                    for rule in value.rules
                )
                if isinstance(scope := value.apply_to, Scope):
                    renamed = tuple(networks[id_] for id_ in scope.networks)
                    changes["apply_to"] = replace(scope, networks=renamed)
            yield replace(value, **changes)


def _new_ids(state: State, kind: Kind) -> dict[str, str]:
    objects = state.of_kind(kind)
    uses = Counter([*objects, *(value.name for value in objects.values())])
    return {
        id_: value.name
        if uses[value.name] == 1 and 0 < len(value.name) <= limits.MAX_ID_LENGTH
        else id_
        for id_, value in objects.items()
    }
