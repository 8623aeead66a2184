"""The security groups that this host needs, and how much of each is known. No I/O.

A group is `partial` until its rules, and the members and address groups that they name, have all
arrived. Neutron's rules only allow, so a partial group never passes more than the whole one.
"""

from collections.abc import Callable, Iterable, Iterator

from portwright.model import SecurityGroup
from portwright.neutron.config.stock import Settings
from portwright.neutron.rpc.objects import (
    EARLY,
    GROUP,
    IN_GROUP,
    OF_PROJECT,
    RULE,
    STATELESS,
    Query,
    rules_of,
)

from . import translate
from .cache import ResourceCache


class Groups:
    """Answers questions about groups from the cache.

    `members_wait` says whether some of a group's cached members have yet to reach the engine.
    """

    def __init__(
        self, cache: ResourceCache, settings: Settings, members_wait: Callable[[str], bool]
    ) -> None:
        self._cache = cache
        self._settings = settings
        self._members_wait = members_wait

    def provider_queries(self) -> list[Query]:
        return [Query(GROUP, id_, OF_PROJECT) for id_ in self._settings.provider_projects]

    def provider_ids(self) -> set[str]:
        """The groups that are fetched before any port needs them."""
        owned = (group.id for query in self.provider_queries() for group in self._cache.find(query))
        return {*self._settings.provider_groups, *owned}

    def queries(self, id_: str) -> Iterator[Query]:
        yield from (Query(GROUP, id_), rules_of(id_), *self._cache.remotes(id_))
        if not self._cache.is_answered(rules_of(id_)):
            yield Query(RULE, id_, EARLY)
        if not self._cache.is_answered(Query(GROUP, id_)):
            yield Query(GROUP, id_, STATELESS)

    def is_stateful(self, id_: str) -> bool | None:
        """None while that is not known."""
        cache, probe = self._cache, Query(GROUP, id_, STATELESS)
        if (header := cache.get(GROUP, id_)) is not None:
            return header.fields.get("stateful") is not False
        if cache.is_answered(Query(GROUP, id_)):
            return True  # It is gone, or cannot be read. Either closes its ports.
        return True if cache.is_answered(probe) and not cache.refusal(probe) else None

    def awaits_early_rules(self, id_: str) -> bool:
        return any(map(self._cache.is_awaited, self._early_queries(id_)))

    def is_whole(self, id_: str) -> bool:
        remotes = self._cache.remotes(id_)
        return (
            self.is_stateful(id_) is not None
            and all(map(self._cache.is_answered, (rules_of(id_), *remotes)))
            and not any(self._members_wait(r.value) for r in remotes if r.column == IN_GROUP)
        )

    def translate(self, id_: str, *, partial: bool) -> SecurityGroup | None:
        """None if Neutron has no such group."""
        cache, query = self._cache, Query(GROUP, id_)
        if cause := cache.refusal(query) or cache.refusal(rules_of(id_)):
            return SecurityGroup(id_, fault=cause)
        header = cache.get(GROUP, id_)
        if header is None and cache.is_answered(query):
            return None
        # Rules that were taken for stateful ones would let replies pass that need rules of their
        # own. Without any rule, only the implicit traffic passes.
        rules = cache.find(rules_of(id_)) if self.is_stateful(id_) is not None else ()
        fields = header.fields if header else {"id": id_}
        settings = self._settings
        provider = (
            id_ in settings.provider_groups or fields.get(OF_PROJECT) in settings.provider_projects
        )
        known = filter(None, (rule.rule for rule in rules))
        return translate.security_group(fields, known, provider=provider, partial=partial)

    def _early_queries(self, id_: str) -> Iterable[Query]:
        return Query(RULE, id_, EARLY), Query(GROUP, id_, STATELESS)
