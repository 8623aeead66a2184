"""The checks across objects, on a state as it would be after a change.

Only what the change touches is looked at, so the cost follows the change, and a fault that
stands elsewhere in the state does not block it.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from .errors import Problem, quote
from .kinds import NOUNS, key_of
from .limits import MAX_OBJECTS, MAX_PROBLEMS, MAX_RULES
from .objects import Claim, Key, Network, Port, SecurityGroup, StateObject, claim
from .state import Change, State


def check_change(state: State, change: Change) -> list[Problem]:
    """The first reasons to refuse `change`, if there are any. The state stays as it is."""
    after = _After(state, change)
    problems = chain(
        _totals(after), _removals(after), _references(after), _claims(after), _statefulness(after)
    )
    return list(islice(problems, MAX_PROBLEMS))


class _After:
    """A view of the state with the change laid over it."""

    def __init__(self, state: State, change: Change) -> None:
        self.before = state
        self.put = {key_of(value): value for value in change.put}
        self.removed = dict.fromkeys(key for key in change.remove if key not in self.put)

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
