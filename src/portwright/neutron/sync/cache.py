"""A cache of the part of Neutron's database that this host needs. No I/O.

Pushes and replies arrive in any order, so three rules decide which version of an object is kept:

- The higher revision wins, and a deletion wins for good.
- A reply replaces the cached object, unless a push for it arrived after the fetch began.
- An object that a reply should have had and lacks is dropped, with the same exception.
"""

import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from portwright.neutron.rpc.objects import (
    ADDRESS_GROUP,
    EARLY,
    GROUP,
    HOSTED,
    ID,
    IN_GROUP,
    NETWORK,
    OF_GROUP,
    PORT,
    RULE,
    STATELESS,
    Query,
    Resource,
    members_of,
)

# A revision is needed only for as long as an older message can still be on its way.
_REMEMBERED = 100_000


class Changes(NamedTuple):
    """The queries whose `objects` have changed, and those whose `status` has: a query is
    answered, refused or overdue."""

    objects: set[Query]
    status: set[Query]


class ResourceCache:
    """The objects that match a wanted query, and the ports for which `names_host` is true.

    A query is wanted, then due, then asked, then answered. `invalidate` makes it due again, and
    its old answer stands meanwhile. No operation costs more with more objects that it leaves alone.
    """

    def __init__(self, names_host: Callable[[Resource], bool]) -> None:
        self._names_host = names_host
        self._index: dict[Query, dict[str, Resource]] = {}
        self._columns: dict[str, set[str]] = {RULE: {OF_GROUP}, PORT: {IN_GROUP}}
        self._remotes: dict[str, Counter[Query]] = {}
        self._hosted: dict[Query, set[str]] = {}
        self._wanted: set[Query] = set()
        self._due: set[Query] = set()
        self._asked: dict[Query, int] = {}
        self._answered: set[Query] = set()
        self._overdue: set[Query] = set()
        self._failed: set[Query] = set()
        self._refusals: dict[Query, str] = {}
        self._changes = Changes(set(), set())
        self._clock = itertools.count(1)
        self._seen: OrderedDict[Query, tuple[float, int]] = OrderedDict()

    # Reading

    def get(self, type_: str, id_: str) -> Resource | None:
        return self._index.get(Query(type_, id_), {}).get(id_)

    def find(self, query: Query) -> Collection[Resource]:
        return self._index.get(query, {}).values()

    def hosted(self, query: Query) -> Collection[str]:
        return self._hosted.get(query, ())

    def remotes(self, group: str) -> Collection[Query]:
        """The members and the address groups that a group's rules name."""
        return self._remotes.get(group, ())

    def has_seen(self, type_: str, id_: str) -> bool:
        """Whether a push or a reply has spoken of the object, cached or not."""
        return Query(type_, id_) in self._seen

    def is_wanted(self, query: Query) -> bool:
        return query in self._wanted

    def is_answered(self, query: Query) -> bool:
        """A refusal is an answer too."""
        return query in self._answered

    def is_due(self, query: Query) -> bool:
        return query in self._due

    def is_pending(self, query: Query) -> bool:
        """Whether the query is due or being fetched, with or without an earlier answer."""
        return query in self._due or query in self._asked

    def is_awaited(self, query: Query) -> bool:
        """Whether the query has no answer yet, and is still worth waiting for."""
        return query in self._wanted and query not in self._answered and query not in self._overdue

    def refusal(self, query: Query) -> str | None:
        """Why the server cannot answer the query, if it has no earlier answer either."""
        cause = self._refusals.get(query)
        return cause and f"Neutron cannot send the {query}: {cause}"

    @property
    def failed(self) -> list[Query]:
        """The queries whose last fetch was refused."""
        return list(self._failed)

    @property
    def in_sync(self) -> bool:
        return not self._asked and not self._due

    @property
    def has_changes(self) -> bool:
        return any(self._changes)

    def __len__(self) -> int:
        return sum(query.column == ID for query in self._index)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes(set(), set())
        return changes

    # What is wanted

    def want(self, query: Query) -> None:
        self._wanted.add(query)
        self._index_column(query)
        # Pushes have kept a cached object current.
        is_cached = query.column == ID and query in self._index
        (self._answered if is_cached else self._due).add(query)

    def forget(self, query: Query) -> None:
        for queries in (self._wanted, self._due, self._answered, self._overdue, self._failed):
            queries.discard(query)
        self._asked.pop(query, None)
        self._refusals.pop(query, None)
        for resource in list(self.find(query)):
            if not self._is_needed(resource):
                self._drop(resource.type, resource.id)

    def invalidate(self, queries: Iterable[Query] | None = None) -> None:
        """Has these queries, or all, fetched again."""
        self._due |= self._wanted if queries is None else self._wanted.intersection(queries)

    def invalidate_types(self, types: Collection[str]) -> None:
        self._due.update(query for query in self._wanted if query.type in types)

    def invalidate_object(self, type_: str, id_: str) -> None:
        """Has this object fetched again: by its id if it is wanted so, or else as it was found."""
        by_id, cached = Query(type_, id_), self.get(type_, id_)
        self.invalidate(
            self._queries_of(cached) if cached and by_id not in self._wanted else [by_id]
        )

    # Fetching

    def due(self) -> set[Query]:
        return {query for query in self._due if query not in self._asked}

    def ask(self, queries: Iterable[Query]) -> int:
        """Notes that these are being fetched. The answer must bring the ticket back."""
        ticket = next(self._clock)
        for query in queries:
            self._asked[query] = ticket
            self._due.discard(query)
        return ticket

    def answer(self, queries: Iterable[Query], ticket: int, found: Iterable[Resource]) -> None:
        queries = [query for query in queries if self._close(query, ticket)]
        if queries:
            named = self._take_reply(ticket, found)
            for query in queries:
                self._disown_all(query, ticket, self._index.get(query, {}).keys() - named)

    def amend(
        self, query: Query, ticket: int, found: Iterable[Resource], ids: Collection[str] = ()
    ) -> None:
        """Takes in a part of an answer. Of the objects with `ids`, only those found still match."""
        if self._asked.get(query) == ticket:
            self._disown_all(query, ticket, set(ids) - self._take_reply(ticket, found))

    def confirm(self, query: Query, ticket: int) -> None:
        """What is cached is the answer."""
        self._close(query, ticket)

    def answer_hosted(self, query: Query, ticket: int, port_ids: Iterable[str]) -> None:
        if self._close(query, ticket):
            self._hosted[query] = set(port_ids)

    def refuse(self, query: Query, ticket: int, cause: str) -> None:
        """The server cannot answer this one query. An earlier answer still stands."""
        had_answer = query in self._answered and query not in self._refusals
        if self._close(query, ticket):
            self._failed.add(query)
            if not had_answer:
                self._refusals[query] = cause

    def mark_overdue(self, queries: Iterable[Query]) -> None:
        """New ports stop waiting for these queries, whose fetch goes on."""
        late = set(filter(self.is_awaited, queries))
        self._overdue |= late
        self._changes.status.update(late)

    def push(self, resource: Resource, *, deleted: bool) -> None:
        key, cached = Query(resource.type, resource.id), self.get(resource.type, resource.id)
        if resource.type == PORT:
            self._confirm_hosted(key)
        if deleted:
            self._see(key, math.inf)
            self._drop(resource.type, resource.id)
            self._cascade(key)
        elif resource.type == NETWORK and cached and resource.version < cached.version:
            # An older version lacks the fields that mark a network as one that we cannot carry.
            self.invalidate([key])
        elif self._seen.get(key, (0, 0))[0] <= resource.revision:
            self._take(resource)
            if key in self._wanted and (key not in self._answered or key in self._refusals):
                self._set_answered(key)
                self._due.discard(key)

    def _take_reply(self, ticket: int, found: Iterable[Resource]) -> set[str]:
        named = set()
        for resource in found:
            named.add(resource.id)
            revision, when = self._seen.get(Query(resource.type, resource.id), (0, 0))
            # A tie goes to the push: Neutron pushes some changes under the previous revision.
            if when < ticket or revision < resource.revision:
                self._take(resource)
            elif revision == resource.revision and not self.get(resource.type, resource.id):
                self._take(resource)  # It was pushed, but nothing wanted it at that moment.
        return named

    def _disown_all(self, query: Query, ticket: int, ids: Iterable[str]) -> None:
        for id_ in ids:
            cached = self._index.get(query, {}).get(id_)
            if cached and self._seen.get(Query(query.type, id_), (0, 0))[1] < ticket:
                self._disown(query, cached)

    def _close(self, query: Query, ticket: int) -> bool:
        if self._asked.get(query) != ticket:
            return False
        del self._asked[query]
        self._set_answered(query)
        return True

    def _set_answered(self, query: Query) -> None:
        self._failed.discard(query)
        self._overdue.discard(query)
        self._refusals.pop(query, None)
        self._answered.add(query)
        self._changes.status.add(query)

    def _confirm_hosted(self, key: Query) -> None:
        """From its first push on, a port's own bindings say whether it is this host's."""
        for port_ids in self._hosted.values():
            if key.value in port_ids:
                port_ids.remove(key.value)
                self._changes.objects.add(key)

    # Storing

    def _see(self, key: Query, revision: float) -> None:
        self._seen[key] = revision, next(self._clock)
        self._seen.move_to_end(key)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)

    def _take(self, resource: Resource) -> None:
        self._see(Query(resource.type, resource.id), resource.revision)
        if not self._is_needed(resource):
            self._drop(resource.type, resource.id)
        elif self.get(resource.type, resource.id) != resource:
            self._store(resource)

    def _store(self, resource: Resource) -> None:
        self._drop(resource.type, resource.id)
        for query in self._queries_of(resource):
            self._index.setdefault(query, {})[resource.id] = resource
            self._changes.objects.add(query)
        if remote := _remote_of(resource):
            self._remotes.setdefault(resource.fields[OF_GROUP], Counter())[remote] += 1

    def _drop(self, type_: str, id_: str) -> None:
        if (resource := self.get(type_, id_)) is None:
            return
        for query in self._queries_of(resource):
            del self._index[query][id_]
            if not self._index[query]:
                del self._index[query]
            self._changes.objects.add(query)
        if remote := _remote_of(resource):
            remotes = self._remotes[group := resource.fields[OF_GROUP]]
            remotes[remote] -= 1
            if not remotes[remote]:
                del remotes[remote]
            if not remotes:
                del self._remotes[group]

    def _cascade(self, deleted: Query) -> None:
        """The database deletes the rules that name a deleted group, and sends no notice of it."""
        remote = members_of(deleted.value) if deleted.type == GROUP else deleted
        if deleted.type not in (GROUP, ADDRESS_GROUP):
            return
        for group in [group for group, remotes in self._remotes.items() if remote in remotes]:
            for rule in list(self.find(Query(RULE, group, OF_GROUP))):
                if _remote_of(rule) == remote:
                    self.push(rule, deleted=True)

    def _disown(self, query: Query, cached: Resource) -> None:
        """The server says that this object does not match the query."""
        if query.column == IN_GROUP:
            others = [group for group in cached.groups if group != query.value]
            cached = replace(cached, fields=cached.fields | {IN_GROUP: others})
            if self._is_needed(cached):
                self._store(cached)
                return
        self._drop(cached.type, cached.id)
        # It may still exist, and match another query.
        self.invalidate(other for other in self._queries_of(cached) if other != query)

    def _is_needed(self, resource: Resource) -> bool:
        if not self._wanted.isdisjoint(self._queries_of(resource)):
            return True
        return resource.type == PORT and self._names_host(resource)

    def _queries_of(self, resource: Resource) -> set[Query]:
        """Every query that the object matches, among the columns that have been asked for."""
        queries = {Query(resource.type, resource.id)}
        for column in self._columns.get(resource.type, ()):
            queries.update(_matches(resource, column))
        return queries

    def _index_column(self, query: Query) -> None:
        columns = self._columns.setdefault(query.type, set())
        if query.column in (ID, EARLY, STATELESS, HOSTED) or query.column in columns:
            return
        columns.add(query.column)
        for key in [key for key in self._index if (key.type, key.column) == (query.type, ID)]:
            resource = self._index[key][key.value]
            for match in _matches(resource, query.column):
                self._index.setdefault(match, {})[resource.id] = resource


def _matches(resource: Resource, column: str) -> Iterator[Query]:
    found = resource.fields.get(column)
    for value in found if isinstance(found, list) else [found]:
        if value is not None:
            yield Query(resource.type, str(value), column)


def _remote_of(resource: Resource) -> Query | None:
    if (rule := resource.rule) is None:
        return None
    if rule.remote_group_id is not None:
        return members_of(rule.remote_group_id)
    if rule.remote_address_group_id is not None:
        return Query(ADDRESS_GROUP, rule.remote_address_group_id)
    return None
