"""What an object refers to, and what it claims for itself alone."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from .objects import Network, Port, Scope, SecurityGroup, StateObject

Kind: TypeAlias = Literal["networks", "address_groups", "security_groups", "qos_policies", "ports"]
Key: TypeAlias = tuple[Kind, str]
Claim: TypeAlias = tuple[str, str | None, str | int | None]


def references(value: StateObject) -> dict[Key, str]:
    """The objects that `value` names, each with the first field that does."""
    found: dict[Key, str] = {}
    if isinstance(value, Port):
        found["networks", value.network_id] = "network_id"
        for group in value.security_groups:
            found["security_groups", group] = "security_groups"
    if isinstance(value, Port | Network) and value.qos_policy_id is not None:
        found["qos_policies", value.qos_policy_id] = "qos_policy_id"
    if isinstance(value, SecurityGroup):
        for network in value.apply_to.networks if isinstance(value.apply_to, Scope) else ():
            found["networks", network] = "apply_to.networks"
        for key, index, field in _remotes(value):
            if key not in found:
                found[key] = f"security_group_rules[{index}].{field}"
    return found


def _remotes(group: SecurityGroup) -> Iterator[tuple[Key, int, str]]:
    for index, rule in enumerate(group.rules):
        if rule.remote_group_id is not None:
            yield ("security_groups", rule.remote_group_id), index, "remote_group_id"
        elif rule.remote_address_group_id is not None:
            yield ("address_groups", rule.remote_address_group_id), index, "remote_address_group_id"


def claim(value: StateObject) -> Claim | None:
    """A port's MAC address on its network, or a network's segment."""
    if isinstance(value, Port):
        return "mac", value.network_id, value.mac_address
    if isinstance(value, Network) and value.network_type != "local":
        return value.network_type, value.physical_network, value.segmentation_id
    return None
