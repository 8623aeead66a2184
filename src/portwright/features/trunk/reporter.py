"""Binds the subports of one of Neutron's trunks to this host, and reports the trunk's status."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

from portwright.neutron.adapter import (
    Context,
    LocalPort,
    Refused,
    Resource,
    Unreachable,
    active_binding,
    retry,
)

from .membership import Membership
from .model import SUBPORT_OWNER

log = logging.getLogger(__name__)

_WORKING = ("provider", "complete")
# The server binds subports one by one, and a call must end before it times out.
_BOUND_AT_ONCE = 10


class TrunkReporter:
    """The task of one trunk. Its work follows the ports that have changed, not the trunk's size.

    Only an agent makes a trunk ACTIVE, and each change to its subports takes that back. Only the
    host with the parent's active binding binds them, so a migration to this host that is called off
    moves nothing.
    """

    def __init__(self, context: Context, host: str, trunk: Resource) -> None:
        self.id, self.parent_id = trunk.id, str(trunk.fields["port_id"])
        self.members = Membership(context, self.id, self._checked)
        self._context = context
        self._host = host
        self._due = asyncio.Event()
        self._changed = set(self.members.subports)
        # The subports that are not bound to this host, that are on their way, and that are closed.
        self._unbound: set[str] = set()
        self._coming: set[str] = set()
        self._closed: set[str] = set()
        # For each port that the server was asked to bind, the revision that we had of it.
        self._asked: dict[str, int | None] = {}
        self._reported: object = None
        # Counts the events that may have changed the status at the server.
        self._resets = 0
        self._parent_revision: int | None = None
        self._is_list_stale = False

    def port_changed(self, id_: str) -> None:
        self._changed.add(id_)
        self._due.set()

    def subport_pushed(self, id_: str) -> None:
        self.members.check([id_])
        self._is_list_stale = True

    def forget(self) -> None:
        """The server may have missed what it was told."""
        self._asked = {}
        self._resets += 1

    async def run(self) -> None:
        def failed(error: BaseException) -> None:
            log.warning("trunk %s cannot be followed or reported: %s", self.id, error)

        async def repeat(due: asyncio.Event, step: Callable[[], Awaitable[None]]) -> None:
            while await due.wait():
                due.clear()
                await retry(step, (Unreachable, Refused), on_failure=failed)

        # Binding is slow, and the removal of a subport must not wait for it.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat(self.members.due, self.members.step))
            tasks.create_task(repeat(self._due, self._step))

    def _checked(self, id_: str) -> None:
        """Its coming or going has set the trunk DOWN."""
        self._asked.pop(id_, None)
        self._resets += 1
        self.port_changed(id_)

    async def _step(self) -> None:
        context = self._context
        while self._changed:
            self._classify(self._changed.pop())
        parent, works = context.ports.get(self.parent_id), context.phase(self.parent_id) in _WORKING
        if self._is_list_stale and not works:
            # The parent's next report waits for the subports that the fetched trunk lists.
            self._is_list_stale = False
            context.refetch("Trunk", self.id)
        binding = active_binding(parent.resource) if parent else {}
        target = (binding.get("profile") or {}).get("migrating_to")
        is_active = parent is not None and parent.binding.active_host == self._host
        if not (parent and works and (is_active or target == self._host)):
            self.forget()
            return
        due = (id_ for id_ in self._unbound if is_active and self._needs_binding(id_, target))
        if ids := list(islice(due, _BOUND_AT_ONCE)):
            await self._bind(ids)
            self._due.set()
            return
        status = "DEGRADED" if self._closed else None if self._coming else "ACTIVE"
        if not target:
            # A new binding of the parent sets the trunk DOWN. At the start of a migration the
            # target mends that, as a stock agent does, and two reports would clash at the server.
            self._parent_revision = parent.resource.revision
        report = status, self._resets, self._parent_revision
        if status is not None and self.members.is_current and report != self._reported:
            await self._call("update_trunk_status", trunk_id=self.id, status=status)
            self._reported = report

    def _classify(self, id_: str) -> None:
        for ids in (self._unbound, self._coming, self._closed):
            ids.discard(id_)
        if (subport := self.members.subports.get(id_)) is None:
            return
        local, phase = self._context.ports.get(id_), self._context.phase(id_)
        if subport.fault is not None or phase == "error":
            self._closed.add(id_)
        elif phase not in ("complete", "down") or (local and local.binding.provisional):
            self._coming.add(id_)
        if subport.fault is None and _host_of(local) != self._host:
            self._unbound.add(id_)

    def _needs_binding(self, id_: str, target: str | None) -> bool:
        # A stock agent on a migration's target binds the subports there while the guest is here.
        if _host_of(self._context.ports.get(id_)) in (self._host, target or self._host):
            return False
        return id_ not in self._asked or self._asked[id_] != self._revision(id_)

    async def _bind(self, ids: list[str]) -> None:
        self._resets += 1
        revisions = {id_: self._revision(id_) for id_ in ids}
        subports = [{"trunk_id": self.id, "port_id": id_} for id_ in ids]
        answer = await self._call("update_subport_bindings", subports=subports)
        # The server gives up at the first port that fails, so the rest have not been tried.
        is_whole = len(answer.get(self.id, ())) == len(ids)
        self._asked |= {id_: revisions[id_] for id_ in (ids if is_whole else ids[:1])}

    def _revision(self, id_: str) -> int | None:
        local = self._context.ports.get(id_)
        return local.resource.revision if local else None

    async def _call(self, method: str, **arguments: Any) -> Any:
        return await self._context.call("trunk", method, "1.0", "trunk", **arguments)


def _host_of(local: LocalPort | None) -> str | None:
    """The host that has the port bound as a subport."""
    if local is None or local.resource.fields.get("device_owner") != SUBPORT_OWNER:
        return None
    return active_binding(local.resource).get("host")
