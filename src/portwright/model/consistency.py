"""The checks across objects, on a state as it would be after a change.

Only what the change touches is looked at, so the cost follows the change, and a fault that
stands elsewhere in the state does not block it.
"""

from collections import Counter
from collections.abc import Iterator
from ipaddress import ip_network
from itertools import chain, islice, pairwise

from .dhcp_options import encode_option
from .errors import Problem, quote
from .kinds import NOUNS, key_of
from .limits import MAX_OBJECTS, MAX_PROBLEMS, MAX_RULES
from .objects import Claim, Key, Network, Port, SecurityGroup, StateObject, Subnet, claim
from .state import Change, State


def check_change(state: State, change: Change) -> list[Problem]:
    """The first reasons to refuse `change`, if there are any. The state stays as it is."""
    after = _After(state, change)
    problems = chain(
        _totals(after),
        _removals(after),
        _references(after),
        _claims(after),
        _statefulness(after),
        _overlaps(after),
        _addressing(after),
    )
    return list(islice(problems, MAX_PROBLEMS))


def port_warnings(state: State, port: Port) -> Iterator[Problem]:
    """What is allowed, but is probably a mistake or has no effect."""
    key = key_of(port)
    for index, fixed in enumerate(port.fixed_ips):
        users = state.users_of(("ip", port.network_id, fixed.ip_address))
        if other := next((user for user in users if user != key), None):
            cause = f"{_named(other)} also has {fixed.ip_address} on the same network"
            yield Problem(cause, *key, f"fixed_ips[{index}]")
    for index, pair in enumerate(port.allowed_address_pairs):
        if not pair.usable:
            cause = f"has no effect, since no frame can come from the multicast {pair.mac_address}"
            yield Problem(cause, *key, f"allowed_address_pairs[{index}]")


class _After:
    """A view of the state with the change laid over it."""

    def __init__(self, state: State, change: Change) -> None:
        self.before = state
        self.put = {key_of(value): value for value in change.put}
        self.removed = dict.fromkeys(key for key in change.remove if key not in self.put)
        self._subnets: dict[str, list[Subnet]] = {}
        for value in self.put.values():
            if isinstance(value, Subnet):
                self.subnets_of(value.network_id).append(value)

    def subnets_of(self, network_id: str) -> list[Subnet]:
        if network_id not in self._subnets:
            self._subnets[network_id] = [
                subnet
                for subnet in self.before.subnets_of(network_id)
                if key_of(subnet) not in self.put and key_of(subnet) not in self.removed
            ]
        return self._subnets[network_id]

    def get(self, key: Key) -> StateObject | None:
        return None if key in self.removed else self.put.get(key) or self.before.get(key)

    def untouched_users(self, target: Key | Claim) -> Iterator[Key]:
        users = self.before.users_of(target)
        return (key for key in users if key not in self.put and key not in self.removed)


def _named(key: Key) -> str:
    return f"{NOUNS.get(key[0], key[0])} {quote(key[1])}"


def _totals(after: _After) -> Iterator[Problem]:
    objects, rules = Counter[str](), 0
    for key in chain(after.put, after.removed):
        for value, sign in ((after.get(key), 1), (after.before.get(key), -1)):
            objects[key[0]] += sign if value is not None else 0
            rules += sign * len(value.rules) if isinstance(value, SecurityGroup) else 0
    for kind, more in objects.items():
        if more > 0 and len(after.before.of_kind(kind)) + more > MAX_OBJECTS:
            yield Problem(f"the state would have more than the limit of {MAX_OBJECTS:,} {kind}")
    if rules > 0 and after.before.rule_count + rules > MAX_RULES:
        yield Problem(f"the state would have more than the limit of {MAX_RULES:,} rules")


def _removals(after: _After) -> Iterator[Problem]:
    for key in after.removed:
        if after.before.get(key) is None:
            yield Problem("does not exist", *key)
            continue
        users = ((user, after.before.get(user)) for user in after.untouched_users(key))
        if user := next((user for user, value in users if value and value.in_files), None):
            yield Problem(f"is still in use by {_named(user)}", *key)


def _references(after: _After) -> Iterator[Problem]:
    for key, value in after.put.items():
        for target, field in value.references().items():
            if after.get(target) is None:
                fate = "would be removed" if target in after.removed else "does not exist"
                yield Problem(f"{_named(target)} {fate}", *key, field)


def _claims(after: _After) -> Iterator[Problem]:
    claimed: dict[Claim, Key] = {}
    for key, value in after.put.items():
        if (wanted := claim(value)) is None:
            continue
        holder = next(after.untouched_users(wanted), None) or claimed.setdefault(wanted, key)
        if holder == key:
            continue
        if isinstance(value, Port):
            cause = f"{_named(holder)} has {value.mac_address} on the same network"
            yield Problem(cause, *key, "mac_address")
        elif isinstance(value, Network):
            field = "physical_network" if value.network_type == "flat" else "segmentation_id"
            cause = f"{_named(holder)} is on the same {value.network_type} segment"
            yield Problem(cause, *key, f"provider:{field}")


def _statefulness(after: _After) -> Iterator[Problem]:
    for key, value in after.put.items():
        if isinstance(value, Port) and (mix := _mix(after, value)):
            yield Problem(f"cannot mix {mix}", *key, "security_groups")
        elif isinstance(value, SecurityGroup):
            old = after.before.security_groups.get(value.id)
            if old is not None and old.stateful == value.stateful:
                continue
            for user in after.untouched_users(key):
                if user[0] == "ports" and (mix := _mix(after, after.before.ports[user[1]])):
                    yield Problem(f"{_named(user)} would mix {mix}", *key, "stateful")
                    break


def _mix(after: _After, port: Port) -> str | None:
    groups = (after.get(("security_groups", id_)) for id_ in port.security_groups)
    ids = {group.stateful: group.id for group in groups if isinstance(group, SecurityGroup)}
    if len(ids) < 2:
        return None
    return f"the stateful group {quote(ids[True])} with the stateless group {quote(ids[False])}"


def _overlaps(after: _After) -> Iterator[Problem]:
    networks = (value.network_id for value in after.put.values() if isinstance(value, Subnet))
    for network in dict.fromkeys(networks):
        prefixes = [(ip_network(subnet.cidr), subnet) for subnet in after.subnets_of(network)]
        # Prefixes nest, so in this order one that holds any other also holds the next.
        prefixes.sort(key=lambda pair: (pair[0].version, pair[0]))
        for (outer, old), (inner, new) in pairwise(prefixes):
            if inner.network_address in outer:
                old, new = (old, new) if key_of(new) in after.put else (new, old)
                cause = (
                    f"{new.cidr} overlaps {old.cidr} of {_named(key_of(old))} on the same network"
                )
                if key_of(new) in after.put:
                    yield Problem(cause, *key_of(new), "cidr")


def _addressing(after: _After) -> Iterator[Problem]:
    """Checks ports against subnets, and blames whichever of the two the change has."""
    for key, value in after.put.items():
        if isinstance(value, Port):
            yield from _port_addressing(after, value)
        elif isinstance(value, Subnet):
            named = after.untouched_users(("in subnet", value.id, None))
            served = after.untouched_users(("dhcp options", value.network_id, None))
            ports = (after.before.ports[id_] for _, id_ in chain(named, served))
            if problem := next((p for port in ports for p in _port_addressing(after, port)), None):
                yield Problem(f"does not suit {problem}", *key)


def _port_addressing(after: _After, port: Port) -> Iterator[Problem]:
    for index, fixed in enumerate(port.fixed_ips):
        if fixed.subnet_id and isinstance(
            subnet := after.get(("subnets", fixed.subnet_id)), Subnet
        ):
            name, place = _named(key_of(subnet)), f"fixed_ips[{index}]"
            if subnet.network_id != port.network_id:
                cause = f"{name} is on another network, {quote(subnet.network_id)}"
                yield Problem(cause, *key_of(port), f"{place}.subnet_id")
            elif not subnet.holds(fixed.ip_address):
                cause = f"{fixed.ip_address} is outside {name}, which is {subnet.cidr}"
                yield Problem(cause, *key_of(port), f"{place}.ip_address")
    # Options have no effect without DHCP, and files from before subnets may have any.
    if port.extra_dhcp_opts and any(s.enable_dhcp for s in after.subnets_of(port.network_id)):
        for index, option in enumerate(port.extra_dhcp_opts):
            try:
                encode_option(option)
            except ValueError as error:
                field, _, cause = str(error).partition(": ")
                yield Problem(cause, *key_of(port), f"extra_dhcp_opts[{index}].{field}")
