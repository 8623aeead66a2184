"""The desired state with the indexes that policy questions need."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from portwright.model import (
    DIRECTIONS,
    AddressGroup,
    Change,
    Key,
    Port,
    SecurityGroup,
    State,
    StateObject,
    key_of,
)

from .clauses import Remote
from .groups import GroupAnalysis, GroupSummary, analyse
from .lookups import TooManyDenies, fit, needed, over_limit
from .ports import PolicyError, PortPolicy, member_addresses, policy_of
from .prefixes import Prefix, parse_prefix

Address = tuple[Prefix, int | None]


class PolicyIndex:
    """The desired state, indexed to tell who is in a remote and what a port's policy is.

    Applying a change costs in proportion to the change, not to the state.
    """

    def __init__(
        self, objects: Iterable[StateObject] = (), *, security_groups: bool = True
    ) -> None:
        self.security_groups = security_groups  # Whether the groups that ports list are enforced.
        self.state = State()
        self.mandatory: dict[str, SecurityGroup] = {}
        self._members: dict[Remote, Counter[Address]] = {}
        self._analyses: dict[str, GroupAnalysis] = {}
        self._proposed: dict[str, GroupAnalysis] = {}
        self.apply(Change(tuple(objects)))

    def apply(self, change: Change) -> dict[Remote, dict[Address, bool]]:
        """Applies the change. Returns the addresses that joined (`True`) or left each remote."""
        put = set(map(key_of, change.put))
        keys = put.union(change.remove)
        # Ports may list a group that does not exist. They all join when it is created, and all
        # leave when it is deleted.
        flipping = [
            Remote("security_groups", id_)
            for kind, id_ in keys
            if kind == "security_groups"
            and ((kind, id_) in put) != (id_ in self.state.security_groups)
        ]
        before = {remote: self.members(remote) for remote in flipping}
        shift: Counter[tuple[Remote, Address]] = Counter()
        for key in keys:
            shift.subtract(self._contribution(key))
        self.state.apply(change)
        for key in keys:
            shift.update(self._contribution(key))
            if key[0] == "security_groups":
                self._index_group(key[1])
        moved = self._move(shift)
        for remote, old in before.items():
            moved[remote] = dict.fromkeys(old, False) | dict.fromkeys(self.members(remote), True)
        return moved

    def members(self, remote: Remote) -> list[Address]:
        """A remote that does not exist has no members, even while ports still list it."""
        return list(self._members.get(remote, ())) if self.state.get(remote) else []

    def policy(self, port: Port) -> PortPolicy:
        """Raises `PolicyError` if the port must stay closed."""
        mandatory = self.mandatory.values()
        policy = policy_of(port, self.state, mandatory, security_groups=self.security_groups)
        try:
            return replace(policy, lookups=fit(self._analyses_of(policy)))
        except TooManyDenies as error:
            raise PolicyError(str(error)) from None

    def summary(self, group: str) -> GroupSummary:
        return self.analysis(self.state.security_groups[group]).summary

    def analysis(self, group: SecurityGroup) -> GroupAnalysis:
        """The group may also be a new version that the state does not have yet."""
        known = self._analyses.get(group.id)
        if known is None or known.group is not group:
            known = self._proposed.get(group.id)
        if known is None or known.group is not group:
            known = analyse(group)
        in_state = self.state.security_groups.get(group.id) is group
        (self._analyses if in_state else self._proposed)[group.id] = known
        return known

    def propose(self) -> None:
        """Starts on a new change, whose groups' analyses are kept in case it is applied."""
        self._proposed = {}

    def policy_warnings(self, policy: PortPolicy) -> list[str]:
        """What of a port's groups is not enforced as it is written."""
        warnings = [line for ranked in policy.groups for line in self.warnings(ranked.group)]
        for direction in DIRECTIONS:
            cut = sorted({s.group for s in policy.lookups.left_out if s.direction == direction})
            if cut:
                cause = over_limit(needed(self._analyses_of(policy), direction), direction)
                names = ", ".join(cut[:5]) + (f" and {len(cut) - 5} more" if cut[5:] else "")
                warnings.append(f"{cause}, so allow rules of these groups are left out: {names}")
        return warnings

    def warnings(self, group: str) -> tuple[str, ...]:
        """The group's rules that fail closed, and the remotes it names that are missing."""
        _, summary, _, warnings = self.analysis(self.state.security_groups[group])
        for remote in dict.fromkeys(s.remote for s in summary.rule_sets if s.remote):
            target = self.state.get(remote)
            if target is None:
                warnings += (f"group {group} names {remote.id}, which does not exist",)
            elif isinstance(target, AddressGroup) and target.fault is not None:
                warnings += (f"address group {remote.id} is incomplete: {target.fault}",)
        return warnings

    def _move(self, shift: Counter[tuple[Remote, Address]]) -> dict[Remote, dict[Address, bool]]:
        moved: dict[Remote, dict[Address, bool]] = {}
        for (remote, address), count in shift.items():
            members = self._members.setdefault(remote, Counter())
            was = members.pop(address, 0)
            if was + count:
                members[address] = was + count
            exists = remote.kind == "address_groups" or remote.id in self.state.security_groups
            if exists and bool(was) != bool(was + count):
                moved.setdefault(remote, {})[address] = not was
            if not members:
                del self._members[remote]
        return moved

    def _analyses_of(self, policy: PortPolicy) -> list[GroupAnalysis]:
        return [self.analysis(self.state.security_groups[id_]) for _, id_ in policy.groups]

    def _index_group(self, id_: str) -> None:
        group = self.state.security_groups.get(id_)
        self._analyses.pop(id_, None)
        if (proposed := self._proposed.pop(id_, None)) and proposed.group is group:
            self._analyses[id_] = proposed
        if group is not None and group.apply_to is not None:
            self.mandatory[id_] = group
        else:
            self.mandatory.pop(id_, None)

    def _contribution(self, key: Key) -> list[tuple[Remote, Address]]:
        """The memberships that exist because of this object."""
        value = self.state.get(key)
        if isinstance(value, AddressGroup):
            remote = Remote("address_groups", value.id)
            return [(remote, (parse_prefix(text), None)) for text in value.addresses]
        if isinstance(value, Port):
            addresses = member_addresses(value)
            groups = value.security_groups
            return [(Remote("security_groups", g), a) for g in groups for a in addresses]
        return []
