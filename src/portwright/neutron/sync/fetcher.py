"""Asks the server what the mirror lacks, in two lanes, so that no port waits for a big group.

Objects by id are fetched in batches, at once. Whole groups, of rules or of members, take turns.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from portwright.agent.config import Config
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import (
    EARLY_RULES,
    GROUP,
    HOSTED,
    MEMBERS,
    PORT,
    PROJECT_GROUPS,
    RULE,
    RULES,
    TYPES,
    Query,
    Resource,
)
from portwright.neutron.rpc.retry import persist

from .cache import Mirror

if TYPE_CHECKING:
    from portwright.neutron.rpc.client import Server

log = logging.getLogger(__name__)

_BATCH = 100
_BIG_AT_ONCE = 2


class Fetcher:
    def __init__(
        self, server: "Server", mirror: Mirror, config: Config, on_answer: Callable[[], None]
    ) -> None:
        self._server = server
        self._mirror = mirror
        self._on_answer = on_answer
        self._big = asyncio.Semaphore(_BIG_AT_ONCE)
        # A range that covers a service's port without starting there comes with the other rules.
        self._early_ports = [None, 1, *{s.port for s in config.provider.infrastructure()}]

    def start_due(self, tasks: asyncio.TaskGroup) -> None:
        mirror = self._mirror
        batches: dict[str, list[Query]] = {}
        for query in sorted(mirror.due()):
            early = Query(EARLY_RULES, query.id)
            if query.subject in (*TYPES, EARLY_RULES):
                batches.setdefault(query.subject, []).append(query)
            # The big reply would otherwise slow the small one down, at the server.
            elif query.subject != RULES or early in mirror.answered or early not in mirror.wanted:
                tasks.create_task(self._fetch([query], mirror.ask([query])))
        for queries in batches.values():
            for start in range(0, len(queries), _BATCH):
                batch = queries[start : start + _BATCH]
                tasks.create_task(self._fetch(batch, mirror.ask(batch)))

    async def _fetch(self, queries: Sequence[Query], ticket: int) -> None:
        mirror, first = self._mirror, queries[0]
        try:
            if first.subject == HOSTED:
                ids = await persist(lambda: self._server.hosted_ports(first.id), (Unreachable,))
                mirror.answer_hosted(first, ticket, ids)
            else:
                mirror.answer(
                    queries, ticket, await persist(lambda: self._pull(queries), (Unreachable,))
                )
        except Refused as error:
            if len(queries) == 1:
                log.error("Neutron cannot send the %s: %s", first, error)
                mirror.refuse(first, ticket, str(error))
            else:
                # One object that the server cannot read fails its whole batch.
                half = len(queries) // 2
                await self._fetch(queries[:half], ticket)
                await self._fetch(queries[half:], ticket)
        self._on_answer()

    async def _pull(self, queries: Sequence[Query]) -> list[Resource]:
        subject, ids, pull = queries[0].subject, [query.id for query in queries], self._server.pull
        log.debug("fetching %s: %s", subject, " ".join(ids))
        if subject == EARLY_RULES:
            ports = self._early_ports
            return await pull(
                RULE, security_group_id=ids, direction=["egress"], port_range_min=ports
            )
        if subject == PROJECT_GROUPS:
            return await pull(GROUP, project_id=ids)
        if subject in TYPES:
            return await pull(subject, id=ids)
        async with self._big:
            if subject == MEMBERS:
                return await pull(PORT, security_group_ids=ids)
            return await pull(RULE, security_group_id=ids)
