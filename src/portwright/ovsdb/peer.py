"""One JSON-RPC connection on a Unix socket. It answers echoes, and once lost it stays lost."""

import asyncio
import itertools
import os
from collections.abc import Callable
from typing import Any, Self, cast

from .jsonrpc import Envelope, Framer, OvsdbError, describe_error, encode_reply, encode_request


class Peer(asyncio.Protocol):
    """The client's end; any number of tasks may share it."""

    def __init__(self, path: str) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._path = path
        self._transport: asyncio.Transport
        self._framer = Framer()
        self._ids = itertools.count()
        self._loss: str | None = None
        self._calls: dict[object, asyncio.Future[Any]] = {}
        self._monitors: dict[object, Callable[[Any], None]] = {}

    @classmethod
    async def open(cls, path: str | os.PathLike[str]) -> Self:
        self = cls(os.fspath(path))
        await self._loop.create_unix_connection(lambda: self, self._path)
        return self

    def close(self) -> None:
        self._lose("it was closed")

    def check(self) -> None:
        """Raises `ConnectionError` if the connection is lost."""
        if self._loss is not None:
            raise ConnectionError(self._loss)

    async def call(self, method: str, *params: object) -> Any:
        return await self._call(next(self._ids), method, list(params))

    async def monitor(
        self, database: str, tables: dict[str, Any], on_update: Callable[[Any], None]
    ) -> None:
        """Hands `on_update` the tables' rows before returning, and then each change in order."""
        id = next(self._ids)
        early: list[Any] = []
        self._monitors[id] = early.append
        try:
            on_update(await self._call(id, "monitor_cond", [database, id, tables]))
        except BaseException:
            del self._monitors[id]
            raise
        # These came in the same read as the reply, before this task could run.
        for update in early:
            self._loop.call_soon(on_update, update)
        self._monitors[id] = lambda update: self._defer(on_update, update)

    def _defer(self, callback: Callable[[Any], None], update: object) -> None:
        # Run on its own, a callback that raises does not end the connection.
        self._loop.call_soon(callback, update)

    async def _call(self, id: int, method: str, params: list[Any]) -> Any:
        self.check()
        self._transport.write(encode_request(id, method, params))
        reply = self._calls[id] = self._loop.create_future()
        try:
            return await reply
        finally:
            del self._calls[id]

    def _lose(self, cause: object) -> None:
        if self._loss is not None:
            return
        self._loss = f"no connection to {self._path}: {cause}"
        self._transport.abort()
        for reply in self._calls.values():
            if not reply.done():
                reply.set_exception(ConnectionError(self._loss))
        if not self.closed.done():
            self.closed.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose(exc or "the peer hung up")

    def data_received(self, data: bytes) -> None:
        try:
            for envelope in self._framer.feed(data):
                self._receive(envelope)
        except OvsdbError as error:
            self._lose(error)

    def _receive(self, envelope: Envelope) -> None:
        match envelope.method, envelope.params:
            case "echo", params:
                self._transport.write(encode_reply(envelope.id, params))
            case "update2", [int(id), update] if id in self._monitors:
                self._monitors[id](update)
            case None, _ if (reply := self._calls.get(envelope.id)) and not reply.done():
                if envelope.error is None:
                    reply.set_result(envelope.result)
                else:
                    reply.set_exception(OvsdbError(describe_error(envelope.error)))
