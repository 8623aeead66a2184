"""Listens for the pushes of each object type, in the version that the servers can send."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TYPE_CHECKING

from .objects import Resource, parse_version

if TYPE_CHECKING:
    from .client import Server

log = logging.getLogger(__name__)

_LOOK_EVERY = 2.0
# What was pushed before the new queue existed is still in the old one.
_OVERLAP = 10.0


class Subscriptions:
    """The push topics that this host listens on. They follow `server.versions`.

    `register` tells the server of new versions. `on_gap` is called if pushes may have been missed,
    and `on_switch` with the types whose version has changed.
    """

    def __init__(
        self,
        server: "Server",
        on_push: Callable[[list[Resource], bool], None],
        register: Callable[[Mapping[str, str]], Awaitable[None]],
        on_gap: Callable[[], None],
        on_switch: Callable[[Collection[str]], None],
    ) -> None:
        self._server = server
        self._on_push = on_push
        self._register = register
        self._on_gap = on_gap
        self._on_switch = on_switch
        self._versions: dict[str, str] = {}

    async def subscribe(self) -> None:
        """Listens first and registers then, so that every push that was asked for is heard."""
        versions = self._server.versions.chosen()
        new = _topics(versions) - _topics(self._versions)
        await asyncio.gather(*(self._server.listen_for_pushes(t, self._on_push) for t in new))
        self._versions = versions
        await self._register(versions)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            if (old := self._versions) == self._server.versions.chosen():
                continue
            await self.subscribe()
            log.info("now listening on %s", ", ".join(_topics(self._versions) - _topics(old)))
            # A server that is older than what we had registered has sent us nothing.
            if any(parse_version(self._versions[t]) < parse_version(old[t]) for t in old):
                self._on_gap()
            # An API worker takes up to a minute to hear of a new agent's versions, and until then
            # it pushes only in its own.
            self._on_switch({type_ for type_ in old if old[type_] != self._versions[type_]})
            await asyncio.sleep(_OVERLAP)
            for topic in _topics(old) - _topics(self._versions):
                await self._server.stop_listening(topic)


def _topics(versions: Mapping[str, str]) -> set[str]:
    return {f"neutron-vo-{type_}-{version}" for type_, version in versions.items()}
