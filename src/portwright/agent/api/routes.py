"""The control API's routes. Each returns a value to send as JSON, or raises."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from portwright.agent.dataplane.snapshot import Snapshot
from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError, NotFound
from portwright.agent.switch.connection import NO_ANSWER
from portwright.agent.turns import in_turns
from portwright.agent.watch.sessions import Sessions
from portwright.model import (
    TYPES,
    Change,
    Key,
    Kind,
    Port,
    StateObject,
    key_of,
    limits,
    parse_document_leniently,
    port_warnings,
    read_documents,
)
from portwright.openflow import Connection

from .drops import drop_counts
from .explain import Question, explain
from .flows import describe_pipeline, live_flows
from .hits import rule_hits
from .learned import connections, learned_macs
from .lookup import Ambiguous, elsewhere, find_named, find_port, matching_ports, only
from .peers import list_peers
from .status import port_detail, queue, status
from .trace import TraceQuestion, trace
from .verify import verify
from .watch import capture_points, stream, watchpoints

_T = TypeVar("_T")
_Handler = Callable[[web.Request], Awaitable[Any]]

# A larger body is read on a thread, so that ports are bound meanwhile.
_INLINE_BYTES = 512 * 1024


class _Deletion(msgspec.Struct, forbid_unknown_fields=True):
    """The body of a request to delete objects."""

    kind: Kind
    ids: list[str]


class _PortName(msgspec.Struct, forbid_unknown_fields=True):
    """The body of a request about one port."""

    port: str


class _Command(msgspec.Struct, forbid_unknown_fields=True):
    """The body of a request to run a feature's command."""

    feature: str
    command: str
    arguments: list[str] = []


class Api:
    """The handlers of the control API."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sessions = Sessions(engine)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/status", _taking(self.status, "port")),
            web.get("/v1/queue", _taking(self.queue)),
            web.get("/v1/hits", _taking(self.hits, "group")),
            web.get("/v1/snapshot", _taking(self.snapshot)),
            web.get("/v1/pipeline", _taking(self.pipeline, "check")),
            web.get("/v1/flows", _taking(self.flows, "port", "function")),
            web.get("/v1/bindings", _taking(self.bindings, "mac")),
            web.get("/v1/macs", _taking(self.macs, "network")),
            web.get("/v1/connections", _taking(self.connections, "port")),
            web.get("/v1/watch", _taking(self.watch, "port", "drops")),
            web.get("/v1/capture", _taking(self.capture, "port", "after_filter")),
            web.post("/v1/trace", _taking(self.trace)),
            web.post("/v1/peers", _taking(self.peers, "probe")),
            web.post("/v1/apply", _taking(self.apply, "salvage", "prune", "wait", "dry_run")),
            web.post("/v1/delete", _taking(self.delete, "salvage", "wait", "lookup")),
            web.post("/v1/wait", _taking(self.wait)),
            web.post("/v1/verify", _taking(self.verify)),
            web.post("/v1/explain", _taking(self.explain)),
            web.post("/v1/binding", _taking(self.binding)),
            web.post("/v1/command", _taking(self.command)),
        ]

    async def status(self, request: web.Request) -> Any:
        if (port := request.query.get("port")) is not None:
            detail = port_detail(self._engine, (await self._port(port)).id)
            return detail | {"drops": await drop_counts(self._engine, detail["id"])}
        return status(self._engine)

    async def queue(self, request: web.Request) -> Any:
        return queue(self._engine)

    async def hits(self, request: web.Request) -> Any:
        group = self._named("security_groups", request.query.get("group"))
        return await rule_hits(self._engine, self._switch(), group)

    async def snapshot(self, request: web.Request) -> Any:
        engine = self._engine
        objects: dict[str, Any] = {k: list(engine.state.of_kind(k).values()) for k in TYPES}
        snapshot = Snapshot(
            settings=engine.config,
            tunnels=list(engine.tunnel_entries),
            interfaces=engine.switch.devices.interfaces,
            **objects,
        )
        return msgspec.Raw(snapshot.encode())

    async def pipeline(self, request: web.Request) -> Any:
        async with self._engine.writing:
            return describe_pipeline(self._engine.manager, check=_flag(request, "check"))

    async def flows(self, request: web.Request) -> Any:
        port, function = request.query.get("port"), request.query.get("function")
        port = port if port is None else (await self._port(port)).id
        return {"flows": await live_flows(self._switch(), self._engine.manager, port, function)}

    async def apply(self, request: web.Request) -> Any:
        self._check_writable()
        lenient, prune, wait = (_flag(request, name) for name in ("salvage", "prune", "wait"))
        objects = await _objects(request, lenient=lenient)
        if _flag(request, "dry_run"):
            change = self._engine.state.change_to(objects, prune=prune)
            self._engine.check(change)
            return {"changed": list(map(key_of, change.put)), "removed": change.remove}
        change = await self._engine.put(objects, prune=prune, check=not lenient)
        return await self._finish(change, list(map(key_of, objects)), wait=wait)

    async def delete(self, request: web.Request) -> Any:
        self._check_writable()
        lenient, wait = _flag(request, "salvage"), _flag(request, "wait")
        deletion = await _body(request, _Deletion)
        ids = deletion.ids
        if _flag(request, "lookup"):
            ids = [self._doomed(deletion.kind, word) for word in ids]
        change = Change(remove=tuple((deletion.kind, id_) for id_ in dict.fromkeys(ids)))
        await self._engine.submit(lambda _: change, check=not lenient)
        return await self._finish(change, (), wait=wait)

    async def wait(self, request: web.Request) -> Any:
        await self._engine.settled()
        return {}

    async def verify(self, request: web.Request) -> Any:
        return await verify(self._engine)

    async def explain(self, request: web.Request) -> Any:
        question = await _body(request, Question)
        port = await self._port(question.port)
        return await explain(self._engine, msgspec.structs.replace(question, port=port.id))

    async def binding(self, request: web.Request) -> Any:
        word = (await _body(request, _PortName)).port
        return self._binding_of(await self._port(word, careful=True))

    async def bindings(self, request: web.Request) -> Any:
        macs = set(request.query.get("mac", "").lower().split(","))
        ports = (port for port in self._engine.state.ports.values() if port.mac_address in macs)
        return {"bindings": list(map(self._binding_of, ports))}

    def _binding_of(self, port: Port) -> dict[str, Any]:
        engine, state = self._engine, self._engine.state
        binding = engine.bindings.describe(port, state, local=engine.config.is_local(port))
        return {"port": port, "network": state.networks.get(port.network_id), "binding": binding}

    async def command(self, request: web.Request) -> Any:
        asked = await _body(request, _Command)
        if (running := self._engine.features.get(asked.feature)) is None:
            raise NotFound(f"the agent has not loaded '{asked.feature}'; list it in `extensions`")
        return {"text": await running.command(asked.command, asked.arguments)}

    async def trace(self, request: web.Request) -> Any:
        return await trace(self._engine, await _body(request, TraceQuestion))

    async def peers(self, request: web.Request) -> Any:
        return await list_peers(self._engine, probe=_flag(request, "probe"))

    async def macs(self, request: web.Request) -> Any:
        network = self._named("networks", request.query.get("network"))
        return await learned_macs(self._engine, self._switch(), network)

    async def connections(self, request: web.Request) -> Any:
        return await connections(self._engine, await self._port(request.query.get("port", "")))

    async def watch(self, request: web.Request) -> Any:
        self._switch()
        word = request.query.get("port")
        port = None if word is None else (await self._port(word)).id
        points = watchpoints(port, drops_only=_flag(request, "drops"))
        return await stream(self._engine, self._sessions, request, points)

    async def capture(self, request: web.Request) -> Any:
        self._switch()
        port = await self._port(request.query.get("port", ""))
        points = capture_points(port.id, after_filter=_flag(request, "after_filter"))
        return await stream(self._engine, self._sessions, request, points)

    async def _port(self, word: str, *, careful: bool = False) -> Port:
        """For a port that only the cloud knows, the error says which host has it."""
        engine = self._engine
        interfaces = engine.dataplane.devices.interfaces
        found = matching_ports(engine.state, interfaces, word, careful=careful)
        if engine.cloud is None or any(port.id in engine.planner.ports for port in found):
            return only(found, "ports", word)
        with suppress(AgentError):
            found = [each.port for each in await engine.cloud.find_ports(word)] or found
        raise NotFound(elsewhere(only(found, "ports", word), engine.config.host))

    def _named(self, kind: Kind, word: str | None) -> str | None:
        return None if word is None else str(find_named(self._engine.state, kind, word).id)

    def _doomed(self, kind: Kind, word: str) -> str:
        """The id that a word of `delete` stands for. The change's check reports an unknown one."""
        state, interfaces = self._engine.state, self._engine.dataplane.devices.interfaces
        try:
            if kind == "ports":
                return find_port(state, interfaces, word, careful=True).id
            return str(find_named(state, kind, word, careful=True).id)
        except Ambiguous:
            raise
        except NotFound:
            return word

    async def _finish(self, change: Change, keys: Sequence[Key], *, wait: bool) -> Any:
        engine = self._engine
        if wait:
            await engine.settled(keys)
        warnings: dict[str, None] = {}
        async for kind, id_ in in_turns(keys):
            if kind == "security_groups" and id_ in engine.state.security_groups:
                warnings |= dict.fromkeys(engine.policy_index.warnings(id_))
            elif kind == "ports" and (local := engine.planner.ports.get(id_)):
                failure = engine.manager.quarantine_effect(id_).closed_by if wait else None
                if error := local.error or failure:
                    warnings[f"port {id_} is closed: {error}"] = None
                for warning in engine.dataplane.features.port_warnings(id_):
                    warnings[f"port {id_}: {warning}"] = None
            if kind == "ports" and (port := engine.state.ports.get(id_)):
                warnings |= dict.fromkeys(map(str, port_warnings(engine.state, port)))
        warnings |= dict.fromkeys(engine.dataplane.features.object_warnings(keys))
        if not engine.in_control.is_set():
            warnings[NO_ANSWER] = None
        return {
            "changed": list(map(key_of, change.put)),
            "removed": change.remove,
            "unchanged": max(0, len(keys) - len(change.put)),
            "warnings": list(warnings),
        }

    def _check_writable(self) -> None:
        if self._engine.read_only is not None:
            raise web.HTTPConflict(text=self._engine.read_only)

    def _switch(self) -> Connection:
        if self._engine.connection is None:
            raise AgentError(NO_ANSWER)
        return self._engine.connection


def _taking(handler: _Handler, *parameters: str) -> _Handler:
    """Refuses any other parameter. A misspelt `dry_run` would otherwise apply for real."""

    async def checked(request: web.Request) -> Any:
        for name in request.query.keys() - parameters:
            known = f"it takes {', '.join(parameters)}" if parameters else "it takes none"
            raise ValueError(f"{request.path} has no parameter '{name}'; {known}")
        return await handler(request)

    return checked


def _flag(request: web.Request, name: str) -> bool:
    value = request.query.get(name, "0")
    if value not in ("0", "1"):
        raise ValueError(f"{name} is 0 or 1, not {value!r}")
    return value == "1"


async def _body(request: web.Request, kind: type[_T]) -> _T:
    return msgspec.json.decode(await request.read(), type=kind)


async def _objects(request: web.Request, *, lenient: bool) -> Sequence[StateObject]:
    def read(data: bytes) -> Sequence[StateObject]:
        return (
            parse_document_leniently(data)
            if lenient
            else read_documents([("request", data)]).objects
        )

    if (request.content_length or 0) > limits.MAX_INPUT_BYTES:
        raise web.HTTPRequestEntityTooLarge(limits.MAX_INPUT_BYTES, request.content_length or 0)
    data = await request.read()
    return read(data) if len(data) <= _INLINE_BYTES else await asyncio.to_thread(read, data)
