"""Fetches what the cache lacks, by the cheapest calls, and so that no port waits for a big group.

Every call that returns a security group loads all of its rules at the server, even if it sends
none. So a new group is fetched in three steps, and a new port waits only for the first:

1. Two calls whose cost does not grow with the group. `EARLY` asks for the egress rules that may
   cover the infrastructure's ports. `STATELESS` asks for the group only if it is stateless, so
   for the usual group the reply is empty.
2. Its rules, and then the members and address groups that they name.
3. The group itself, for its name.

At the agent's start and in a resync, no new port waits. The group then comes before its rules, so
that its revision can vouch for them in the next resync: see `baselines`.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from portwright.agent.config import Config
from portwright.agent.retry import retry
from portwright.neutron.errors import NoReply, Refused, Unreachable
from portwright.neutron.rpc.objects import (
    EARLY,
    GROUP,
    HOSTED,
    ID,
    IN_GROUP,
    OF_GROUP,
    OLDEST_VERSIONS,
    PORT,
    RULE,
    STATELESS,
    Query,
    Resource,
    rules_of,
)

from .baselines import Baseline, Baselines, accounts_for, unconfirmed
from .cache import ResourceCache
from .port_binding import LocalPort

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_Lane: TypeAlias = AbstractAsyncContextManager[Any]

_BATCH = 100
# Groups that are asked for together often share members, and then each is sent once.
_BATCHES = {HOSTED: 1, OF_GROUP: 1, IN_GROUP: 10}
_SMALL_GROUPS_AT_ONCE = 10
_BIG_AT_ONCE = 4
# How long a new port waits for its early rules, or for a feature's objects.
_NEW_PORT_WAITS = 2.0
# Naming only a column spares the server the nested objects: a group's rules, and for each rule a
# look at whether its group is a default one. The reply still has every column.
_COLUMNS_ONLY = {"fields": ["id"]}


class Fetcher:
    """Turns the cache's due queries into calls. `on_answer` is called after each."""

    def __init__(
        self,
        server: "Server",
        cache: ResourceCache,
        ports: Mapping[str, LocalPort],
        config: Config,
        on_answer: Callable[[], None],
    ) -> None:
        self._server = server
        self._cache = cache
        self._baselines = Baselines(cache, ports)
        self._on_answer = on_answer
        self._big = asyncio.Semaphore(_BIG_AT_ONCE)
        # A resync makes one big call at a time, so that many hosts leave the server usable.
        self._background = asyncio.Lock()
        # A range that covers a service's port without starting there comes with the other rules.
        self._early_ports = [None, 1, *{s.port for s in config.provider.infrastructure()}]

    def resync(self, *, full: bool) -> None:
        """Makes every query due. Unless `full`, a large group is fetched only where it changed."""
        self._baselines.begin_resync(full=full)
        self._cache.invalidate()

    def start_due(self, tasks: asyncio.TaskGroup, *, starting: bool) -> None:
        cache = self._cache
        batches: dict[tuple[str, str, bool, int], list[Query]] = {}
        for query in sorted(cache.due()):
            again = cache.is_answered(query)
            if not self._must_wait(query, group_first=starting or again):
                kind = query.type, query.column, again, self._batch_size(query, again)
                batches.setdefault(kind, []).append(query)
        for (_, _, again, size), queries in batches.items():
            for start in range(0, len(queries), size):
                batch = queries[start : start + size]
                tasks.create_task(self._fetch(batch, cache.ask(batch), self._lane(batch[0], again)))

    def _batch_size(self, query: Query, again: bool) -> int:
        if again and query.column in (OF_GROUP, IN_GROUP):
            return 1 if self._baselines.is_large(query) else _SMALL_GROUPS_AT_ONCE
        return _BATCHES.get(query.column, _BATCH)

    def _lane(self, query: Query, again: bool) -> _Lane:
        """Calls whose cost grows with a group take turns. The others wait for nothing."""
        if query.column in (OF_GROUP, IN_GROUP):
            return self._background if again else self._big
        is_group = query.type == GROUP and query.column != STATELESS
        return self._background if is_group else nullcontext()

    async def _fetch(self, queries: Sequence[Query], ticket: int, lane: _Lane) -> None:
        async def attempt() -> None:
            async with lane:
                if first.column == HOSTED:
                    cache.answer_hosted(first, ticket, await self._server.hosted_ports(first.value))
                    return
                before = {query: baselines.before_fetch(query) for query in queries}
                if last and await self._check(first, ticket, last):
                    cache.confirm(first, ticket)
                    found = list(cache.find(first))
                else:
                    cache.answer(queries, ticket, found := await self._pull(queries))
                for query in queries:
                    baselines.fetched(query, before[query], found)

        def overdue() -> None:
            cache.mark_overdue(queries)
            self._on_answer()

        cache, baselines, first = self._cache, self._baselines, queries[0]
        checks = [baselines.take_check(query) for query in queries]
        last = checks[0] if len(checks) == 1 else None
        timer = asyncio.get_running_loop().call_later(_NEW_PORT_WAITS, overdue)
        try:
            await retry(attempt, (Unreachable,))
        except Refused as error:
            if len(queries) == 1:
                log.error("Neutron cannot send the %s: %s", first, error)
                cache.refuse(first, ticket, str(error))
            else:
                # One object that the server cannot read fails its whole batch.
                half = len(queries) // 2
                await self._fetch(queries[:half], ticket, lane)
                await self._fetch(queries[half:], ticket, lane)
        finally:
            timer.cancel()
        self._on_answer()

    async def _check(self, query: Query, ticket: int, last: Baseline) -> bool:
        """Whether the cached answer is up to date, or could be made so by fetching a part of it."""
        with suppress(Refused, Unreachable):
            if query.column == OF_GROUP:
                return await self._rules_stand(query, last)
            return await self._amend_members(query, ticket, last)
        return False

    async def _rules_stand(self, query: Query, last: Baseline) -> bool:
        ids = self._baselines.doubtful_rules(query)
        if ids and len(await self._pull([Query(RULE, id_) for id_ in ids])) < len(ids):
            return False
        return self._baselines.rules_stand(query, last)

    async def _amend_members(self, query: Query, ticket: int, last: Baseline) -> bool:
        cache, group = self._cache, query.value
        if (port_id := self._baselines.port_naming(group)) is None:
            return False
        log.debug("checking the %s", query)
        pull = partial(self._server.pull, PORT, security_group_ids=[group])
        # The database knows this filter of the REST API's, but the object's class does not list it.
        since = [last.changed_since]
        cache.amend(query, ticket, await pull(changed_since=since, validate_filters=False))
        if not (listed := await self._server.remote_addresses(port_id, group)):
            return False
        if ids := unconfirmed(cache.find(query), listed):
            cache.amend(query, ticket, await pull(id=ids), ids)
        return accounts_for(cache.find(query), listed)

    async def _pull(self, queries: Sequence[Query]) -> list[Resource]:
        type_, _, column = queries[0]
        values = [query.value for query in queries]
        log.debug("fetching %s by %s: %s", type_, column, " ".join(values))
        filters: dict[str, Sequence[object]] = {column: values}
        if column == EARLY:
            filters = {OF_GROUP: values, "direction": ["egress"]}
            filters["port_range_min"] = self._early_ports
        elif column == STATELESS:
            filters = {ID: values, "stateful": [False]}
        if type_ in (GROUP, RULE):
            filters |= _COLUMNS_ONLY
        try:
            return await self._server.pull(type_, **filters)
        except NoReply as error:
            # The agent's start must not wait for ever for one feature's objects.
            if type_ not in OLDEST_VERSIONS and await self._server.is_well():
                raise Refused(str(error)) from None
            raise

    def _must_wait(self, query: Query, *, group_first: bool) -> bool:
        """At the server a big call slows a small one down, so the small one goes first."""
        cache, rules = self._cache, rules_of(query.value)
        if group_first:
            return query == rules and cache.is_pending(Query(GROUP, query.value))
        if query == rules:
            early = Query(RULE, query.value, EARLY), Query(GROUP, query.value, STATELESS)
            return any(map(cache.is_awaited, early))
        is_header = (query.type, query.column) == (GROUP, ID)
        return is_header and cache.is_wanted(rules) and not cache.is_answered(rules)
