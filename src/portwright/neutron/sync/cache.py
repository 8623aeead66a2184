"""A copy of the part of Neutron's database that this host needs. No I/O.

Pushes and replies arrive in any order. Of two versions of an object the higher revision stands, and
a deletion stands for good. A reply is otherwise the truth about all that it was asked, except for
what has been heard of since it was asked.
"""

import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace

from portwright.model import Rule
from portwright.neutron.rpc.objects import (
    ADDRESS_GROUP,
    GROUP,
    MEMBERS,
    PORT,
    PROJECT_GROUPS,
    RULE,
    RULES,
    TYPES,
    Query,
    Resource,
)

# A revision is needed only for as long as an older message can still be on its way.
_REMEMBERED = 100_000


class Mirror:
    """`changed` has the objects and `RULES` that have changed, for the caller to take.

    `claims` tells whether a port has anything to do with this host. `failed` are the queries whose
    last asking was refused, and `refused` those of them that have no earlier answer.
    """

    def __init__(self, claims: Callable[[Resource], bool]) -> None:
        self.held: dict[str, dict[str, Resource]] = {type_: {} for type_ in TYPES}
        self.rules: dict[str, dict[str, Rule]] = {}
        self.claimed: set[str] = set()
        self.hosted: dict[str, set[str]] = {}
        self.wanted: set[Query] = set()
        self.answered: set[Query] = set()
        self.failed: set[Query] = set()
        self.refused: dict[Query, str] = {}
        self.changed: set[Query] = set()
        self._claims = claims
        self._remotes: dict[str, Counter[Query]] = {}
        self._doubted: set[Query] = set()
        self._asked: dict[Query, int] = {}
        self._clock = itertools.count(1)
        self._heard: OrderedDict[Query, tuple[float, int]] = OrderedDict()

    def remotes(self, group: str) -> Iterable[Query]:
        """The `MEMBERS` and address groups that a group's rules name."""
        return self._remotes.get(group, ())

    def has_heard_of(self, key: Query) -> bool:
        """Whether a push or a reply has spoken of the object, held or not."""
        return key in self._heard

    def want(self, queries: set[Query]) -> None:
        """Replaces what is wanted, and forgets all else."""
        dropped, self.wanted = self.wanted - queries, queries
        self.answered &= queries
        self.failed &= queries
        self._doubted &= queries
        for query in dropped:
            self._asked.pop(query, None)
            self.refused.pop(query, None)
        for query in dropped:
            for resource in self._scope(query):
                if not self._concerns(resource):
                    self._drop(resource.type, resource.id)

    def doubt(self, queries: Iterable[Query]) -> None:
        """Has these asked again. Until then their old answers stand."""
        self._doubted.update(queries)

    def due(self) -> set[Query]:
        return ((self.wanted - self.answered) | (self._doubted & self.wanted)) - self._asked.keys()

    @property
    def in_step(self) -> bool:
        return not self._asked and not self.due()

    def ask(self, queries: Iterable[Query]) -> int:
        """Notes that these are being asked. The answer must bring back the ticket."""
        ticket = next(self._clock)
        for query in queries:
            self._asked[query] = ticket
            self._doubted.discard(query)
        return ticket

    def answer(self, queries: Iterable[Query], ticket: int, found: Iterable[Resource]) -> None:
        queries = [query for query in queries if self._close(query, ticket)]
        named = set()
        for resource in found if queries else ():
            named.add(resource.id)
            revision, when = self._heard.get(Query(resource.type, resource.id), (0, 0))
            # A tie goes to the push: a QoS rule's change bears its policy's last revision.
            if when < ticket or revision < resource.revision:
                self._take(resource)
        for query in queries:
            for held in self._scope(query):
                _, when = self._heard.get(Query(held.type, held.id), (0, 0))
                if held.id not in named and when < ticket:
                    self._disown(query, held)

    def answer_hosted(self, query: Query, ticket: int, port_ids: Iterable[str]) -> None:
        if self._close(query, ticket):
            self.hosted[query.id] = set(port_ids)

    def refuse(self, query: Query, ticket: int, cause: str) -> None:
        """The server cannot answer this one question. An earlier answer still stands."""
        had_answer = query in self.answered and query not in self.refused
        if self._close(query, ticket):
            self.failed.add(query)
            if not had_answer:
                self.refused[query] = cause

    def push(self, resource: Resource, *, deleted: bool) -> None:
        key = Query(resource.type, resource.id)
        if resource.type == PORT:
            for port_ids in self.hosted.values():
                port_ids.discard(resource.id)
        if deleted:
            self._hear(key, math.inf)
            self._drop(*key)
            self._cascade(key)
        elif self._heard.get(key, (0, 0))[0] <= resource.revision:
            self._take(resource)
            if resource.id in self.held[resource.type] and resource.type != RULE:
                self.answered.add(key)
                self.refused.pop(key, None)

    def _close(self, query: Query, ticket: int) -> bool:
        if self._asked.get(query) != ticket:
            return False
        del self._asked[query]
        self.failed.discard(query)
        self.refused.pop(query, None)
        self.answered.add(query)
        self.changed.add(query)
        return True

    def _hear(self, key: Query, revision: float) -> None:
        self._heard[key] = revision, next(self._clock)
        self._heard.move_to_end(key)
        if len(self._heard) > _REMEMBERED:
            self._heard.popitem(last=False)

    def _take(self, resource: Resource) -> None:
        self._hear(Query(resource.type, resource.id), resource.revision)
        if not self._concerns(resource):
            self._drop(resource.type, resource.id)
        elif self.held[resource.type].get(resource.id) != resource:
            self._hold(resource)

    def _hold(self, resource: Resource) -> None:
        self._drop(resource.type, resource.id)
        self.held[resource.type][resource.id] = resource
        if resource.rule is not None:
            group = resource.fields["security_group_id"]
            self.rules.setdefault(group, {})[resource.id] = resource.rule
            self._remotes.setdefault(group, Counter()).update(_remote_of(resource.rule))
            self.changed.add(Query(RULES, group))
            return
        if resource.type == PORT and self._claims(resource):
            self.claimed.add(resource.id)
        self.changed.add(Query(resource.type, resource.id))

    def _drop(self, type_: str, id_: str) -> None:
        if (resource := self.held[type_].pop(id_, None)) is None:
            return
        if resource.rule is None:
            self.claimed.discard(id_)
            self.changed.add(Query(type_, id_))
            return
        group = resource.fields["security_group_id"]
        del self.rules[group][id_]
        self._remotes[group] -= Counter(_remote_of(resource.rule))
        if not self.rules[group]:
            del self.rules[group], self._remotes[group]
        self.changed.add(Query(RULES, group))

    def _cascade(self, deleted: Query) -> None:
        """The database deletes the rules that name a deleted group, and sends no notice of it."""
        remote = Query(MEMBERS, deleted.id) if deleted.subject == GROUP else deleted
        for group in [group for group, remotes in self._remotes.items() if remote in remotes]:
            for id_, rule in list(self.rules[group].items()):
                if remote in _remote_of(rule):
                    self.push(self.held[RULE][id_], deleted=True)

    def _disown(self, query: Query, held: Resource) -> None:
        if query.subject == MEMBERS:
            others = [group for group in held.groups if group != query.id]
            held = replace(held, fields=held.fields | {"security_group_ids": others})
            if self._concerns(held):
                self._hold(held)
                return
        self._drop(held.type, held.id)

    def _concerns(self, resource: Resource) -> bool:
        wanted, fields = self.wanted, resource.fields
        if resource.type == RULE:
            return Query(RULES, fields.get("security_group_id", "")) in wanted
        if Query(resource.type, resource.id) in wanted:
            return True
        if resource.type == PORT:
            is_member = any(Query(MEMBERS, group) in wanted for group in resource.groups)
            return is_member or self._claims(resource)
        project = Query(PROJECT_GROUPS, fields.get("project_id") or "")
        return resource.type == GROUP and project in wanted

    def _scope(self, query: Query) -> list[Resource]:
        """What is held that a full answer to the query would have in it."""
        subject, id_ = query
        if subject in TYPES:
            return [self.held[subject][id_]] if id_ in self.held[subject] else []
        if subject == RULES:
            return [self.held[RULE][rule] for rule in self.rules.get(id_, ())]
        if subject == MEMBERS:
            return [port for port in self.held[PORT].values() if id_ in port.groups]
        if subject == PROJECT_GROUPS:
            return [g for g in self.held[GROUP].values() if g.fields.get("project_id") == id_]
        return []


def _remote_of(rule: Rule) -> list[Query]:
    if rule.remote_group_id is not None:
        return [Query(MEMBERS, rule.remote_group_id)]
    if rule.remote_address_group_id is not None:
        return [Query(ADDRESS_GROUP, rule.remote_address_group_id)]
    return []
