"""Keeps the stored subports of one of Neutron's trunks equal to the server's.

Pushes of subports have no revision and can overtake each other. So a push only names a port to ask
the server about, and so does each difference from a newly fetched trunk.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from portwright.model import key_of, parse_leniently
from portwright.neutron.adapter import Context, Resource

from .model import Subport, Trunk

_PULLED_AT_ONCE = 100


class Membership:
    """The subports of one trunk, by port id. `on_change` is told of each that it checks."""

    def __init__(self, context: Context, trunk_id: str, on_change: Callable[[str], None]) -> None:
        keys = context.state.users_of((Trunk.section, trunk_id))
        stored = context.state.of_kind(Subport.section)
        self.subports: dict[str, Subport] = {id_: stored[id_] for _, id_ in keys}
        self.due = asyncio.Event()
        self._context = context
        self._trunk_id = trunk_id
        self._on_change = on_change
        self._by_vlan = {sub.segmentation_id: id_ for id_, sub in self.subports.items()}
        self._compared: Resource | None = None
        self._to_check: set[str] = set()
        self._checking: list[str] = []

    @property
    def is_current(self) -> bool:
        return not self._to_check and not self._checking

    async def start(self, trunk: Resource, *, is_fresh: bool) -> None:
        """Takes the subports of a freshly fetched trunk as they are, without asking the server."""
        if is_fresh:
            listed = self._listed(trunk)
            await self._store({*self.subports, *listed}, listed)
        self.compare(trunk)
        # The pushes since that fetch were not followed.
        self._context.refetch("Trunk", self._trunk_id)

    async def end(self) -> None:
        """The trunk has left this host."""
        keys = list(self._context.state.users_of((Trunk.section, self._trunk_id)))
        await self._context.submit(remove=keys)
        self._expect(id_ for _, id_ in keys)

    def check(self, port_ids: Iterable[str]) -> None:
        self._to_check.update(port_ids)
        self.due.set()

    def compare(self, trunk: Resource) -> None:
        if trunk is not self._compared:
            self._compared, listed, known = trunk, self._listed(trunk), self.subports
            self.check(id_ for id_ in {*listed, *known} if listed.get(id_) != known.get(id_))

    async def step(self) -> None:
        while self._checking or self._to_check:
            self._checking = self._checking or list(islice(self._to_check, _PULLED_AT_ONCE))
            self._to_check.difference_update(self._checking)
            filters = {"port_id": self._checking, "trunk_id": [self._trunk_id]}
            found = await self._context.pull("SubPort", **filters)
            await self._store(self._checking, self._read(each.fields for each in found))
            self._checking = []

    async def _store(self, port_ids: Iterable[str], found: Mapping[str, Subport]) -> None:
        """Of `port_ids`, those that were not `found` have left the trunk."""
        # Two pairs with one VLAN would join their networks, so its last holder goes at once.
        ousted = {self._by_vlan.get(sub.segmentation_id) for sub in found.values() if not sub.fault}
        ids = {*port_ids, *filter(None, ousted)}
        gone = [self.subports[id_] for id_ in ids if id_ in self.subports and id_ not in found]
        # Another trunk of this host may have taken the port since.
        ours = [key_of(sub) for sub in gone if self._context.state.get(key_of(sub)) == sub]
        await self._context.submit(found.values(), ours)
        self._expect(ids)
        for id_ in ids:
            if old := self.subports.pop(id_, None):
                self._by_vlan.pop(old.segmentation_id, None)
            self._on_change(id_)
        self.subports |= found
        self._by_vlan |= {sub.segmentation_id: id_ for id_, sub in found.items() if not sub.fault}
        # An ousted port may still be in the trunk, under another VLAN.
        self._to_check.update(ids.difference(port_ids))

    def _expect(self, port_ids: Iterable[str]) -> None:
        """The server binds a few subports a second, and the guest need not wait for that."""
        stored = self._context.state.of_kind(Subport.section)
        for id_ in port_ids:
            self._context.expect_binding(id_, expected=id_ in stored)

    def _listed(self, trunk: Resource) -> dict[str, Subport]:
        return self._read(trunk.fields.get("sub_ports") or ())

    def _read(self, entries: Iterable[Mapping[str, Any]]) -> dict[str, Subport]:
        raw = ({**entry, "id": entry["port_id"], "trunk_id": self._trunk_id} for entry in entries)
        read = (parse_leniently(Subport.section, each) for each in raw)
        return {sub.id: sub for sub in read if isinstance(sub, Subport)}
