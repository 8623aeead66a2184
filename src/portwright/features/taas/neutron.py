"""Follows the tap-as-a-service plugin's casts, and tells it each object's status.

The plugin cannot be asked for its objects. It casts each creation and deletion once, to all hosts,
so this host stores its own. On request it casts again the services of one host, with their flows.
"""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from portwright.model import Key, Object, State, key_of, parse_leniently
from portwright.neutron.adapter import (
    Adapter,
    Cast,
    Context,
    LocalPort,
    PortChanged,
    Refused,
    Resync,
    Unreachable,
    active_binding,
    retry,
)

from .objects import TapFlow, TapMirror, TapService

log = logging.getLogger(__name__)

_Kind = TypeVar("_Kind", bound=Object)
_Fields = Mapping[str, Any]

_PLUGIN, _VERSION = "n-taas-plugin", "1.0"
_NAMES = ("tap_service", "tap_flow", "tap_mirror")
_PAUSES = (1.0, 30.0)
# The plugin casts a creation before it has committed it, so the first status may find no object.
_STATUS_PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)
# The tap mirror plugin listens on the same topic, gets about half the calls, and can answer none.
_MISROUTED_TRIES = 20
# How long after the plugin has answered a request to cast again its casts may still arrive.
_REPLAY_SECONDS = 5.0


class TaasAdapter(Adapter):
    """The stock agent's `taas` extension."""

    extension = "taas"
    topics = {
        "n-taas_agent": tuple(f"{verb}_{name}" for verb in ("create", "delete") for name in _NAMES)
    }
    stock_bridges = {"br-tap": "patch-int-tap"}

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        yield (
            "Tap mirrors, and tap flows to a collector on another host, stop at an adoption, "
            "because Neutron does not announce them again. Create them anew afterwards."
        )

    async def run(self, context: Context) -> None:
        async with asyncio.TaskGroup() as tasks:
            follower = _Follower(context, self.host, tasks)
            while True:
                event = await context.next_event()
                if isinstance(event, Resync):
                    follower.resync()
                elif isinstance(event, PortChanged):
                    follower.follow_port(event.id)
                elif isinstance(event, Cast):
                    await follower.handle(event)


class _Follower:
    """Keeps the stored taps equal to the plugin's. All that waits for the server runs in `tasks`,
    so that a deletion never waits behind it."""

    def __init__(self, context: Context, host: str, tasks: asyncio.TaskGroup) -> None:
        self._context = context
        self._host = host
        self._tasks = tasks
        self._replay: asyncio.Task[None] | None = None
        # The stored services and flows that the plugin has not mentioned since the last gap.
        self._unconfirmed: set[Key] = set()
        # Those that it would not mention, because it has not heard yet that they are active.
        self._reporting: set[Key] = set()

    def resync(self) -> None:
        if self._replay is not None:
            self._replay.cancel()
        self._unconfirmed = set(map(key_of, (*self._all(TapService), *self._all(TapFlow))))
        self._unconfirmed -= self._reporting
        self._replay = self._tasks.create_task(self._drop_what_was_deleted())

    def follow_port(self, port_id: str) -> None:
        """The plugin says nothing when a port moves, but what it casts again names the new host."""
        if port_id in self._context.ports:
            return
        tapped = {flow.source_port for flow in self._all(TapFlow)}
        tapped.update(service.port_id for service in self._all(TapService))
        tapped.update(mirror.port_id for mirror in self._all(TapMirror))
        if port_id in tapped:
            self.resync()

    async def handle(self, cast: Cast) -> None:
        verb, _, name = cast.method.partition("_")
        try:
            message, host = cast.arguments[f"{name}_msg"], cast.arguments.get("host")
            port = message.get("port") or {}
            # The SR-IOV agent of the same host has the other ports.
            ours = host == self._host and port.get("binding:vnic_type", "normal") == "normal"
            if verb == "delete":
                await self._delete(name, str(message[name]["id"]), answer=ours or not host)
            elif name == "tap_service":
                await self._create_service(message, ours=ours)
            elif ours and name == "tap_flow":
                await self._create_flow(message)
            elif ours:
                await self._context.submit([_mirror(message[name])])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            log.error("a %s message from Neutron cannot be read: %r", cast.method, error)

    async def _create_service(self, message: _Fields, *, ours: bool) -> None:
        service = _service(message["tap_service"]["id"], message["port"], message["taas_id"])
        await self._forget_earlier_holder(service)
        if clash := service.key_clash((), self._context.state.networks.values()):
            log.warning("tap service %s: %s. Keep the two ranges apart.", service.id, clash)
        if ours:
            await self._store(service)
            self._report("tap_service", service, message["tap_service"].get("status"))

    async def _create_flow(self, message: _Fields) -> None:
        fields, collector = message["tap_flow"], message["tap_service_port"]
        names = "id", "name", "tap_service_id", "source_port", "direction", "vlan_filter"
        flow = _read(TapFlow, fields, names)
        service = _service(flow.tap_service_id, collector, message["taas_id"])
        host = collector.get("binding:host_id") or ""
        clash = service.key_clash((), self._context.state.networks.values())
        if clash and host != self._host:
            flow = replace(flow, fault=f"tap service {service.id} is on another host, and {clash}")
        elif service.port_id == flow.source_port:
            flow = replace(flow, fault="its port is its own collector")
        await self._forget_earlier_holder(service)
        await self._store(flow, service)
        self._report("tap_flow", flow, fields.get("status"))

    async def _delete(self, name: str, id_: str, *, answer: bool) -> None:
        await self._remove([(f"{name}s", id_)])
        if answer and name != "tap_mirror":
            # The plugin keeps the object until it hears this.
            self._tasks.create_task(self._set_status(name, id_, "INACTIVE"))

    async def _store(self, *objects: Object) -> None:
        self._unconfirmed.difference_update(map(key_of, objects))
        await self._context.submit(objects)

    async def _forget_earlier_holder(self, service: TapService) -> None:
        """Neutron gives a deleted service's key to a new one, perhaps of another project."""
        same_key = (s for s in self._all(TapService) if s.key == service.key)
        await self._remove(key_of(other) for other in same_key if other.id != service.id)

    async def _remove(self, keys: Iterable[Key]) -> None:
        """A service's flows go with it, and another host's service goes with its last flow."""
        gone = set(keys)
        flows = self._all(TapFlow)
        gone.update(key_of(f) for f in flows if (TapService.section, f.tap_service_id) in gone)
        used = {flow.tap_service_id for flow in flows if key_of(flow) not in gone}
        unused = {flow.tap_service_id for flow in flows} - used
        for service in self._all(TapService):
            if service.id in unused and service.port_id not in self._context.ports:
                gone.add(key_of(service))
        if stored := list(filter(self._context.state.get, gone)):
            await self._context.submit(remove=stored)

    async def _drop_what_was_deleted(self) -> None:
        """Has the plugin cast again all that this host knows, and removes what does not come."""
        collectors, mirrors = {s.port_id for s in self._all(TapService)}, self._all(TapMirror)
        try:
            places = await self._hosts_of(collectors | {mirror.port_id for mirror in mirrors})
            for host in sorted({self._host, *(places[id_] for id_ in collectors & places.keys())}):
                await self._call("sync_tap_resources", sync_tap_res={"host_id": host}, host=host)
        except Refused as error:
            log.warning("Neutron did not list the taps, so the stored ones stay: %s", error)
            return
        # A mirror waits here for a port that has moved away, and goes with one that was deleted.
        await self._remove(key_of(mirror) for mirror in mirrors if mirror.port_id not in places)
        await asyncio.sleep(_REPLAY_SECONDS)
        await self._remove(self._unconfirmed)
        log.info("the stored taps are in step with the plugin's")

    async def _hosts_of(self, port_ids: set[str]) -> dict[str, str]:
        """Where each of these ports is bound now. A deleted one is left out."""
        if not port_ids:
            return {}
        pull = partial(self._context.pull, "Port", id=sorted(port_ids))
        ports = await retry(pull, (Unreachable,), pauses=_PAUSES)
        return {port.id: active_binding(port).get("host") or "" for port in ports}

    def _report(self, name: str, value: TapService | TapFlow, known: object) -> None:
        """`known` is the status that the plugin has."""
        if (status := "ERROR" if value.fault else "ACTIVE") == known:
            return

        async def report() -> None:
            if not await self._set_status(name, value.id, status):
                # The plugin deletes an object that is not active without telling any host.
                await self._remove([key_of(value)])
            self._reporting.discard(key_of(value))

        self._reporting.add(key_of(value))
        self._tasks.create_task(report())

    async def _set_status(self, name: str, id_: str, status: str) -> bool:
        """Returns `False` if the plugin has no such object."""
        for pause in (0.0,) if status == "INACTIVE" else _STATUS_PAUSES:
            await asyncio.sleep(pause)
            try:
                arguments = {"msg": {"id": id_}, "status": status, "host": self._host}
                await self._call(f"set_{name}_status", **arguments)
                return True
            except Refused as error:
                refusal = str(error)
        log.info("Neutron did not take the status %s of %s: %s", status, id_, refusal)
        return "NotFound" not in refusal

    async def _call(self, method: str, **given: Any) -> None:
        call = partial(self._context.call, _PLUGIN, method, _VERSION, **given)
        for tries_left in reversed(range(_MISROUTED_TRIES)):
            try:
                await retry(call, (Unreachable,), pauses=_PAUSES)
                return
            except Refused as error:
                if not tries_left or "TapMirrorPlugin" not in str(error):
                    raise

    def _all(self, kind: type[_Kind]) -> list[_Kind]:
        stored = self._context.state.of_kind(kind.section).values()
        return [value for value in stored if isinstance(value, kind)]


def _read(kind: type[_Kind], fields: _Fields, names: Iterable[str]) -> _Kind:
    value = parse_leniently(
        kind.section, {n: fields[n] for n in names if fields.get(n) is not None}
    )
    assert isinstance(value, kind)
    return value


def _service(id_: str, port: _Fields, taas_id: int) -> TapService:
    fields = {"id": id_, "port_id": port["id"], "taas_id": taas_id}
    return _read(TapService, fields, fields)


def _mirror(fields: _Fields) -> TapMirror:
    # The `openstack` client sends the tunnel ids as text.
    directions = {side: int(id_) for side, id_ in fields["directions"].items()}
    names = "id", "name", "port_id", "remote_ip", "mirror_type", "directions"
    return _read(TapMirror, {**fields, "directions": directions}, names)
