"""Trunks under Neutron: finding them, binding their subports, and reporting their status."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from portwright.model import State, StateObject, salvage
from portwright.neutron.adapter import (
    Adapter,
    Context,
    HostBinding,
    LocalPort,
    Lookup,
    PortChanged,
    Push,
    Refused,
    Resource,
    Unreachable,
    active_binding,
    retry,
    segment_on,
)

from .feature import BRIDGE_PREFIX, Trunk

log = logging.getLogger(__name__)

_SUBPORT = "trunk:subport"
_WORKING = ("provider", "complete")
# The server binds subports one by one, and a call must end before it times out.
_BOUND_AT_ONCE = 10


class TrunkAdapter(Adapter):
    """Claims the parents and subports of trunks. A push only prompts it to fetch the trunk."""

    object_types = {"Trunk": "1.1", "SubPort": "1.0"}
    options = (("ovs", "trunk_enabled"),)
    kinds = (Trunk,)
    bridge_prefixes = (BRIDGE_PREFIX,)

    def enabled(self) -> bool:
        return bool(self.stock["ovs", "trunk_enabled"])

    def bind(self, port: Resource, usual: HostBinding | None, plugged: bool) -> HostBinding | None:
        if port.fields.get("device_owner") != _SUBPORT:
            return usual if usual and _is_parent(usual) else None
        if usual is not None or not plugged:
            return usual
        # A subport has one binding, so during a migration one of the two hosts is not named. It
        # is open wherever its parent is.
        active = active_binding(port)
        if not (segment := segment_on(port, active.get("host", ""))):
            return None
        return HostBinding(dict(active), segment, active["host"], arriving=True)

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterator[StateObject]:
        if trunk := _trunk_of(port, neutron):
            subports = []
            for sub in sorted(trunk.fields.get("sub_ports") or (), key=lambda s: s["port_id"]):
                found = neutron.get("Port", sub["port_id"])
                given = {
                    key: sub[key] for key in sub if key.startswith(("port_id", "segmentation"))
                }
                subports.append(given | (found.pick("mac_address") if found else {}))
            raw = trunk.pick("id", "name", "project_id", "port_id") | {"sub_ports": subports}
            yield salvage(Trunk.section, raw)

    def reported_after(self, port: LocalPort, neutron: Lookup) -> list[str]:
        """Nova resumes the guest when its parent is up, and the guest may use a subport at once."""
        trunk = _trunk_of(port, neutron)
        return _subport_ids(trunk) if trunk else []

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        if "hybrid" in str(self.stock["securitygroup", "firewall_driver"]).lower():
            for id_, local in ports.items():
                if local.port.device_owner == _SUBPORT and local.port.port_security_enabled:
                    yield f"subport {id_} would be filtered, which iptables_hybrid does not do"

    async def run(self, context: Context) -> None:
        # Each trunk has a task of its own, so that one with many subports delays no other.
        reporters: dict[str, _Reporter] = {}
        parent_of: dict[str, str] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                event = await context.next_event()
                if isinstance(event, Push):
                    pushed = event.resource
                    context.refetch("Trunk", pushed.id or str(pushed.fields.get("trunk_id")))
                elif not isinstance(event, PortChanged):
                    for reporter in reporters.values():
                        reporter.forget()
                elif (port := context.ports.get(event.id)) and _is_parent(port.binding):
                    if event.id not in reporters:
                        reporter = reporters[event.id] = _Reporter(context, self.host, event.id)
                        reporter.task = tasks.create_task(reporter.run())
                    trunk = _trunk_of(port, context.neutron)
                    parent_of |= dict.fromkeys(_subport_ids(trunk) if trunk else (), event.id)
                    reporters[event.id].due.set()
                elif event.id in reporters:
                    reporters.pop(event.id).task.cancel()
                    parent_of = {sub: to for sub, to in parent_of.items() if to != event.id}
                elif (parent := parent_of.get(event.id)) in reporters:
                    reporters[parent].due.set()


class _Reporter:
    """Binds one trunk's subports to this host, and tells the server the trunk's status.

    Only an agent makes a trunk ACTIVE, and each change to its subports takes that back. Only the
    host with the parent's active binding does either, so a migration that is called off moves
    nothing.
    """

    task: asyncio.Task[None]

    def __init__(self, context: Context, host: str, parent_id: str) -> None:
        self.due = asyncio.Event()
        self._context = context
        self._host = host
        self._parent_id = parent_id
        self._asked: dict[str, int] = {}
        self._reported: object = None

    def forget(self) -> None:
        """The server may have missed what it was told."""
        self._asked, self._reported = {}, None

    async def run(self) -> None:
        def failed(error: BaseException) -> None:
            log.warning("the trunk of port %s cannot be reported: %s", self._parent_id, error)

        while await self.due.wait():
            self.due.clear()
            await retry(self._step, (Unreachable, Refused), on_failure=failed)

    async def _step(self) -> None:
        context = self._context
        parent = context.ports.get(self._parent_id)
        trunk = parent and _trunk_of(parent, context.neutron)
        works = context.phase(self._parent_id) in _WORKING
        if not (parent and trunk and works and parent.binding.active_host == self._host):
            self.forget()
            return
        subports = [context.neutron.get("Port", id_) for id_ in _subport_ids(trunk)]
        if unbound := [port for port in subports if port and self._needs_binding(port)]:
            await self._bind(trunk, unbound[:_BOUND_AT_ONCE])
            self.due.set()
            return
        status = self._status(trunk)
        report = status, trunk.revision, parent.resource.revision
        if status is not None and report != self._reported:
            await self._call("update_trunk_status", trunk_id=trunk.id, status=status)
            self._reported = report

    def _needs_binding(self, port: Resource) -> bool:
        is_here = active_binding(port).get("host") == self._host
        is_bound = is_here and port.fields.get("device_owner") == _SUBPORT
        return not is_bound and self._asked.get(port.id) != port.revision

    async def _bind(self, trunk: Resource, ports: list[Resource]) -> None:
        self._reported = None
        subports = [{"trunk_id": trunk.id, "port_id": port.id} for port in ports]
        answer = await self._call("update_subport_bindings", subports=subports)
        # The server gives up at the first port that fails, so the rest have not been tried.
        bound = len(answer.get(trunk.id, ())) == len(ports)
        self._asked |= {port.id: port.revision for port in (ports if bound else ports[:1])}

    def _status(self, trunk: Resource) -> str | None:
        """None while subports are still on their way."""
        phases = {self._context.phase(id_) for id_ in _subport_ids(trunk)}
        stored = self._context.state.get((Trunk.section, trunk.id))
        if stored is not None and stored.fault is not None:
            return "ERROR"
        if "error" in phases:
            return "DEGRADED"
        return "ACTIVE" if phases <= {*_WORKING, "down"} else None

    async def _call(self, method: str, **arguments: Any) -> Any:
        return await self._context.call("trunk", method, "1.0", "trunk", **arguments)


def _is_parent(binding: HostBinding) -> bool:
    bridge = (binding.fields.get("vif_details") or {}).get("bridge_name")
    return str(bridge).startswith(BRIDGE_PREFIX)


def _trunk_of(port: LocalPort, neutron: Lookup) -> Resource | None:
    found = neutron.find("Trunk", "port_id", port.port.id) if _is_parent(port.binding) else ()
    return next(iter(found), None)


def _subport_ids(trunk: Resource) -> list[str]:
    return [sub["port_id"] for sub in trunk.fields.get("sub_ports") or ()]
