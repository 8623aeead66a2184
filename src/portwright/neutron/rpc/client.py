"""Neutron's RPC, as coroutines. oslo.messaging blocks, so each call has a thread of its own."""

import asyncio
import logging
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import oslo_messaging

from portwright.agent.errors import ConfigError
from portwright.neutron.config.files import Setup
from portwright.neutron.errors import NoReply, Refused, Unreachable

from .objects import NETWORK, Fields, Resource, read_resource
from .versions import ObjectVersions

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_PLUGIN, _REPORTS = "q-plugin", "q-reports-plugin"
_RABBIT_LOG = "oslo.messaging._drivers.impl_rabbit"
# Minor versions only add optional arguments, so a server of a later release is understood too.
_ANY_1 = "1.999"
_CLOSING_TIMEOUT = 2.0
# These say nothing of the object that was asked for. Blaming it would close every port in turn.
_GENERAL_FAULTS = ("DB", "Timeout", "Unsupported", "NoSuchMethod", "InvalidTarget", "Incompatible")


class Server:
    """The Neutron server, as this host calls it. `versions` learns from each pull."""

    def __init__(self, setup: Setup) -> None:
        self.versions = ObjectVersions(setup.adapters.object_types)
        self._host = setup.config.host
        self._agent = {"agent_id": f"ovs-agent-{self._host}", "host": self._host}
        self._settings = setup.settings
        self._timeouts: dict[object, float] = {}
        self._listeners: dict[str, Any] = {}
        oslo_messaging.set_transport_defaults(control_exchange="neutron")
        try:
            self._transport = oslo_messaging.get_rpc_transport(setup.oslo)
            self._client = oslo_messaging.get_rpc_client(self._transport, oslo_messaging.Target())
        except Exception as error:
            # Its message quotes the URL, or the part of a password that follows a `$`.
            raise ConfigError(f"transport_url cannot be used: {type(error).__name__}") from None
        self._first_timeout = float(setup.oslo.rpc_response_timeout)

    async def report_state(self, state: Fields) -> str | None:
        """`new`, `alive` or `revived`; or None from a server that started after our clock's now."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
        arguments = {
            "agent_state": {"agent_state": state | {"uuid": str(uuid.uuid4())}},
            "time": now,
        }
        answer = await self.call(_REPORTS, "1.0", "report_state", arguments)
        return None if answer is None else str(answer)

    async def pull(self, type_: str, **filters: Sequence[object] | bool) -> list[Resource]:
        # Without a version, the server answers in its own.
        arguments = {"resource_type": type_, "version": None, "filter_kwargs": filters}
        found = await _in_thread(_read_all, await self.call(_PLUGIN, "1.1", "bulk_pull", arguments))
        self.versions.saw(found)
        return found

    async def hosted_ports(self, vnic_type: str) -> list[str]:
        arguments = {"vnic_type": vnic_type, "host": self._host}
        ports = await self.call(_PLUGIN, "1.7", "get_ports_by_vnic_type_and_host", arguments)
        return [port["id"] for port in _listed(ports)]

    async def remote_addresses(self, port_id: str, group: str) -> dict[str, set[str]]:
        """The addresses of a group's members, by each ethertype that the port's rules ask for."""
        arguments = {"devices": [port_id], "call_version": "1.3"}
        answer = await self.call(_PLUGIN, "1.3", "security_group_info_for_devices", arguments)
        if not isinstance(answer, dict):
            raise Unreachable("security_group_info_for_devices had an empty reply")
        listed = answer.get("sg_member_ips", {}).get(group, {})
        return {ethertype: {pair[0] for pair in pairs} for ethertype, pairs in listed.items()}

    async def report_ports(self, ids: Sequence[str], *, up: bool, refresh: bool) -> list[str]:
        """Returns those that the server failed on. `refresh` asks for their networks' entries."""
        lists = {"devices_up": ids if up else [], "devices_down": [] if up else ids}
        arguments = self._agent | lists | {"refresh_tunnels": refresh}
        answer = await self.call(_PLUGIN, "1.9", "update_device_list", arguments)
        if not isinstance(answer, dict):
            raise Unreachable("update_device_list had an empty reply")
        return [*answer.get("failed_devices_up", ()), *answer.get("failed_devices_down", ())]

    async def tunnel_peers(self, local_ip: str, tunnel_type: str) -> list[str]:
        """Announces this host's end, and returns every end that is known."""
        arguments = {"tunnel_ip": local_ip, "tunnel_type": tunnel_type, "host": self._host}
        answer = await self.call(_PLUGIN, "1.4", "tunnel_sync", arguments)
        return [tunnel["ip_address"] for tunnel in _listed(answer and answer.get("tunnels"))]

    async def listen(self, topic: str, methods: Mapping[str, Callable[[Fields], None]]) -> None:
        """Returns once the queues exist. The methods run in the loop, in each queue's order."""
        soon: Callable[..., object] = asyncio.get_running_loop().call_soon_threadsafe
        handlers = {name: partial(soon, method) for name, method in methods.items()}
        await _in_thread(self._listen, topic, _endpoint(handlers))

    async def listen_for_pushes(
        self, topic: str, on_push: Callable[[list[Resource], bool], None]
    ) -> None:
        """Like `listen`, but the objects are read outside the loop."""
        soon = asyncio.get_running_loop().call_soon_threadsafe

        def push(given: Fields) -> None:
            soon(on_push, _read_all(given["resource_list"]), given["event_type"] == "deleted")

        await _in_thread(self._listen, topic, _endpoint({"push": push}))

    async def stop_listening(self, topic: str) -> None:
        await _in_thread(_stop, self._listeners.pop(topic))

    def on_reconnection(self, callback: Callable[[], None]) -> None:
        soon = asyncio.get_running_loop().call_soon_threadsafe
        logging.getLogger(_RABBIT_LOG).addHandler(_Reconnections(lambda: soon(callback)))
        logging.getLogger(_RABBIT_LOG).setLevel(logging.INFO)

    async def close(self) -> None:
        """Takes our queues off the broker, if it answers."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_TIMEOUT):
                closing = map(self.stop_listening, list(self._listeners))
                await asyncio.gather(*closing, return_exceptions=True)

    def _listen(self, topic: str, endpoint: object) -> None:
        target = oslo_messaging.Target(topic=topic, server=self._host, fanout=True)
        listener = oslo_messaging.get_rpc_server(self._transport, target, [endpoint], "threading")
        # With more threads, an entry's removal could overtake its addition.
        listener.start(override_pool_size=1)
        self._listeners[topic] = listener

    async def call(
        self, topic: str, version: str, method: str, arguments: Fields, **options: Any
    ) -> Any:
        """Raises `Refused` only if the server is well, and `Unreachable` for any other failure.

        `options` are `namespace` and `cast`.
        """
        try:
            return await self._send(topic, version, method, arguments, **options)
        except Refused:
            if topic != _REPORTS and not await self.is_well():
                raise Unreachable("the server cannot reach its database") from None
            raise

    async def is_well(self) -> bool:
        """Whether the server answers a question that needs its database and concerns no object."""
        filters = {"id": [str(uuid.UUID(int=0))]}
        arguments = {"resource_type": NETWORK, "version": None, "filter_kwargs": filters}
        with suppress(Refused, Unreachable):
            return bool(await self._send(_PLUGIN, "1.1", "bulk_pull", arguments) == [])
        return False

    async def _send(
        self,
        topic: str,
        version: str,
        method: str,
        arguments: Fields,
        namespace: str | None = None,
        cast: bool = False,
    ) -> Any:
        """As in the stock agent, each timeout doubles the next of its kind, up to a limit."""
        kind = method, arguments.get("resource_type")
        timeout = self._timeouts.get(kind, self._first_timeout)
        if topic == _REPORTS:
            timeout = max(self._settings.report_interval, 10)
        # A broker that has just restarted lacks the server's queue, and would drop a report unseen.
        options = oslo_messaging.TransportOptions(at_least_once=topic == _REPORTS)
        client = self._client.prepare(
            topic=topic,
            version=version,
            namespace=namespace,
            timeout=timeout,
            retry=1,
            transport_options=options,
        )
        context = {"is_admin": True, "roles": ["admin"], "request_id": f"req-{uuid.uuid4()}"}
        send = client.cast if cast else client.call
        try:
            return await _in_thread(partial(send, context, method, **arguments))
        except oslo_messaging.MessagingTimeout:
            self._timeouts[kind] = max(timeout, min(2 * timeout, self._settings.longest_timeout))
            raise NoReply(f"{method} had no reply in {timeout:g} s") from None
        except oslo_messaging.MessageUndeliverable:
            raise Unreachable(f"{method}: the server has no queue on the broker") from None
        except Exception as error:
            remote = isinstance(error, oslo_messaging.RemoteError)
            name = str(getattr(error, "exc_type", type(error).__name__))
            # The server's exceptions of built-in types are raised here as they were.
            answered = remote or type(error).__module__ == "builtins" or name.endswith("_Remote")
            cause = f"{name}: {str(getattr(error, 'value', error)).partition(chr(10))[0][:200]}"
            if not answered or isinstance(error, OSError) or name.startswith(_GENERAL_FAULTS):
                raise Unreachable(f"{method}: {cause}") from None
            raise Refused(cause) from None


class _Reconnections(logging.Handler):
    """A log handler that notices reconnections to the broker.

    oslo.messaging reconnects by itself and tells only its log. What was pushed in between is lost.
    """

    def __init__(self, tell: Callable[[], object]) -> None:
        super().__init__()
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        if "Reconnected to AMQP server" in str(record.msg):
            with suppress(RuntimeError):  # The loop has ended.
                self._tell()


def _endpoint(methods: Mapping[str, Callable[[Fields], object]]) -> object:
    def method(function: Callable[[Fields], object]) -> Callable[..., None]:
        def receive(self: object, context: object, /, **arguments: object) -> None:
            function(arguments)

        return receive

    members = {name: method(function) for name, function in methods.items()}
    return type("Endpoint", (), {"target": oslo_messaging.Target(version=_ANY_1), **members})()


def _stop(listener: Any) -> None:
    listener.stop()
    listener.wait()


def _listed(answer: object) -> list[Any]:
    """An empty list says that there is nothing. No list at all must not be taken to."""
    if not isinstance(answer, list):
        raise Unreachable("the server's reply was empty")
    return answer


def _read_all(primitives: object) -> list[Resource]:
    resources = []
    for primitive in _listed(primitives):
        try:
            resources.append(read_resource(primitive))
        except ValueError as error:
            log.error("an object from Neutron is left out: %s", error)
    return resources


async def _in_thread(function: Callable[..., _T], *arguments: object) -> _T:
    """Unlike `asyncio.to_thread`, it lets the process end while the broker keeps a call waiting."""
    future: Future[_T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)
