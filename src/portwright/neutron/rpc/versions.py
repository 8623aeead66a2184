"""Chooses the version of each object type that this host registers and listens for. No I/O.

A server pushes each object in its own version and in every version that any agent has registered.
One registered version that a server does not know stops that server's pushes to every host. So a
version is registered only if a server has shown it, or if every supported release knows it.

Pulls name no version, so each reply shows that of the server that answered. During an upgrade the
servers differ: a lower version is followed at once, and a higher one only when no server has shown
a lower one for a while. Until then the new servers push the registered version too.
"""

import time
from collections.abc import Callable, Iterable, Mapping

from .objects import Resource, parse_version

_UPGRADE_SETTLES = 3600.0

_Version = tuple[int, ...]


class ObjectVersions:
    """The object versions that the servers have shown. `oldest` has one for each type in use."""

    def __init__(
        self, oldest: Mapping[str, str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._oldest = {type_: parse_version(text) for type_, text in oldest.items()}
        self._last_shown: dict[str, dict[_Version, float]] = {type_: {} for type_ in oldest}

    def saw(self, pulled: Iterable[Resource]) -> None:
        for type_, version in {(resource.type, resource.version) for resource in pulled}:
            self._note(type_, version)

    def saw_registered(self, versions: Mapping[str, object]) -> None:
        """Takes in what this host's last agent registered, which the servers push already."""
        for type_, text in versions.items():
            self._note(type_, parse_version(text))

    def is_known(self, type_: str) -> bool:
        return bool(self._last_shown.get(type_))

    def chosen(self) -> dict[str, str]:
        return {type_: "{}.{}".format(*self._lowest(type_)) for type_ in self._oldest}

    def _note(self, type_: str, version: _Version) -> None:
        if version and type_ in self._last_shown:
            self._last_shown[type_][version] = self._clock()

    def _lowest(self, type_: str) -> _Version:
        shown = self._last_shown[type_]
        since = max(shown.values(), default=0) - _UPGRADE_SETTLES
        recent = (version for version, when in shown.items() if when >= since)
        return min(recent, default=self._oldest[type_])
