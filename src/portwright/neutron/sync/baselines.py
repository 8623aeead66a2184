"""Tells what has changed in a large group, so that a resync need not fetch all of it. No I/O.

Rules. Neutron raises a group's revision with each rule that comes or goes. So the rules stand if
the group still has the revision that it had before they were fetched. The exception is a rule that
the database deletes with its remote group, which can happen only once that group has no members.

Members. The server can send just those that were updated after a given time, which leaves the ones
that have gone. It can also list the members' addresses, for a small part of what their ports cost.
A cached member is still there if that list has an address that no other member holds.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeAlias

from portwright.neutron.rpc.objects import (
    GROUP,
    IN_GROUP,
    OF_GROUP,
    Query,
    Resource,
    members_of,
    rules_of,
)

from .cache import ResourceCache
from .port_binding import LocalPort

# A group's addresses by ethertype. The server lists only the ethertypes that rules name it for.
Addresses: TypeAlias = Mapping[str, Set[str]]

# Fewer rules or members than this cost the server little more than the calls that would check them.
LARGE = 50
# The server stamps an update by its own clock, and before the update is committed.
_CLOCK_MARGIN = timedelta(minutes=10)
# To list a port's remote addresses, the server reads its rules. This many cost as much as a member.
_RULES_PER_MEMBER = 10


class Baseline(NamedTuple):
    """The `time` and the group's `revision` just before a fetch, and the rules that it brought."""

    time: datetime
    revision: int
    rule_ids: frozenset[str] = frozenset()

    @property
    def changed_since(self) -> str:
        return f"{self.time - _CLOCK_MARGIN:%Y-%m-%dT%H:%M:%SZ}"


class Baselines:
    """The last fetch of each large group's rules or members, and which are due for a mere check."""

    def __init__(self, cache: ResourceCache, ports: Mapping[str, LocalPort]) -> None:
        self._cache = cache
        self._ports = ports
        self._last: dict[Query, Baseline] = {}
        self._checks: set[Query] = set()

    def is_large(self, query: Query) -> bool:
        return query.column in (OF_GROUP, IN_GROUP) and len(self._cache.find(query)) >= LARGE

    def before_fetch(self, query: Query) -> Baseline:
        header = self._cache.get(GROUP, query.value)
        return Baseline(datetime.now(UTC), header.revision if header else 0)

    def fetched(self, query: Query, before: Baseline, found: Iterable[Resource]) -> None:
        if self.is_large(query):
            ids = frozenset(each.id for each in found if each.fields.get(OF_GROUP) == query.value)
            self._last[query] = before._replace(rule_ids=ids)

    def begin_resync(self, *, full: bool) -> None:
        """Call it before the cache is invalidated. A fetch that is due already stays a fetch."""
        cache = self._cache
        self._last = {query: last for query, last in self._last.items() if cache.is_wanted(query)}
        checks = {query for query in self._last if query in self._checks or not cache.is_due(query)}
        self._checks = set() if full else checks

    def take_check(self, query: Query) -> Baseline | None:
        """What to check this query against, if a check will do this once."""
        is_check = query in self._checks and self.is_large(query)
        self._checks.discard(query)
        is_known = self._cache.is_answered(query) and not self._cache.refusal(query)
        return self._last[query] if is_check and is_known else None

    def doubtful_rules(self, query: Query) -> list[str]:
        """The id of one rule for each remote group that may have been deleted."""
        cache = self._cache
        empty = {
            remote.value
            for remote in cache.remotes(query.value)
            if remote.column == IN_GROUP and (cache.is_pending(remote) or not cache.find(remote))
        }
        rules = cache.find(query) if empty else ()
        naming = {each.rule.remote_group_id: each.id for each in rules if each.rule}
        return sorted(naming[group] for group in empty)

    def rules_stand(self, query: Query, last: Baseline) -> bool:
        """Ask once the group itself has been fetched again."""
        cache = self._cache
        header = cache.get(GROUP, query.value)
        if header is None or Query(GROUP, query.value) in cache.failed:
            return False
        # A late push may have brought back a rule, and the push of its deletion may be lost.
        cached = {rule.id for rule in cache.find(query)}
        return 0 < last.revision == header.revision and cached == last.rule_ids

    def port_naming(self, group: str) -> str | None:
        """The local port with the fewest rules, of those that name the group for every ethertype
        that any does. None if asking about it would cost more than fetching the members."""
        cache, members = self._cache, members_of(group)
        ports = {id_: local.port.security_groups for id_, local in self._ports.items()}
        ethertypes = {
            own: self._ethertypes(own, group) for own in set[str]().union(*ports.values())
        }
        needed = set[str]().union(*ethertypes.values())
        costs = [
            (sum(len(cache.find(rules_of(own))) for own in groups), id_)
            for id_, groups in ports.items()
            if needed and needed == set[str]().union(*(ethertypes[own] for own in groups))
        ]
        affordable = _RULES_PER_MEMBER * len(cache.find(members))
        return min(costs)[1] if costs and min(costs)[0] < affordable else None

    def _ethertypes(self, own: str, remote: str) -> set[str]:
        """Those for which one group's rules name another."""
        if members_of(remote) not in self._cache.remotes(own):
            return set()
        rules = filter(None, (each.rule for each in self._cache.find(rules_of(own))))
        return {rule.ethertype for rule in rules if rule.remote_group_id == remote}


def unconfirmed(members: Collection[Resource], listed: Addresses) -> list[str]:
    """The cached members that the server's list does not show to be in the group as they are."""
    held = {member.id: _addresses(member, listed) for member in members}
    holders = Counter(address for own in held.values() for address in own)
    known = set[str]().union(*listed.values())
    return [
        id_
        for id_, own in held.items()
        if not own <= known or all(holders[address] > 1 for address in own)
    ]


def accounts_for(members: Collection[Resource], listed: Addresses) -> bool:
    """Whether the cached members hold every address that the server lists."""
    held = set[str]().union(*(_addresses(member, listed) for member in members))
    return all(addresses <= held for addresses in listed.values())


def _addresses(port: Resource, ethertypes: Collection[str]) -> set[str]:
    lists = (port.fields.get(key) or () for key in ("fixed_ips", "allowed_address_pairs"))
    texts = (str(entry.get("ip_address")) for entries in lists for entry in entries)
    return {text for text in texts if ("IPv6" if ":" in text else "IPv4") in ethertypes}
