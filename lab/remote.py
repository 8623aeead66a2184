"""Lets a test use an object that lives on another machine of the lab.

Requests are pickles, so whoever can connect can run code. Only the lab's own cables lead there.
"""

import operator
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, NamedTuple

_COPIED = (type(None), int, float, str, bytes, list, tuple, dict, set, Path, CompletedProcess)


class _Reply(NamedTuple):
    """An exception, a copy of a plain value, or the number under which another value is kept."""

    error: Exception | None = None
    value: object = None
    number: int | None = None


class Client:
    """The connections to one server. Each thread has its own, so a long call holds up no other."""

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect
        self._connections: dict[int, Connection] = {}

    def ask(self, function: Callable[..., Any], number: int, *args: Any, **kwargs: Any) -> Any:
        """Has the server call `function` with the object of that number, and these arguments."""
        if (thread := threading.get_ident()) not in self._connections:
            self._connections[thread] = Connection(self._connect().detach())
        connection = self._connections[thread]
        connection.send((function, number, args, kwargs))
        reply: _Reply = connection.recv()
        if reply.error:
            raise reply.error
        return reply.value if reply.number is None else Remote(self, reply.number)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()


class Remote:
    """Stands for an object of the server, which is the one that it serves unless `number` says.

    Its attributes can be read and its methods called. Plain values come as copies, so a change to
    a dictionary of it has no effect. Arguments go as copies too.
    """

    def __init__(self, client: Client, number: int = 0) -> None:
        self._client = client
        self._number = number

    def __getattr__(self, name: str) -> Any:
        value = self._client.ask(getattr, self._number, name)
        if isinstance(value, Remote):
            setattr(self, name, value)  # The server keeps an object for each time that we ask.
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._client.ask(operator.call, self._number, *args, **kwargs)


def serve(listener: socket.socket, served: object) -> None:
    """Answers clients for as long as the process lives."""
    objects = {0: served}

    def reply_with(value: object) -> _Reply:
        if isinstance(value, _COPIED):
            return _Reply(value=value)
        objects[id(value)] = value
        return _Reply(number=id(value))

    def answer(connection: Connection) -> None:
        with connection, suppress(EOFError):
            while True:
                function, number, args, kwargs = connection.recv()
                try:  # A list may hold something that cannot be pickled, so sending can fail too.
                    connection.send(reply_with(function(objects[number], *args, **kwargs)))
                except Exception as error:
                    connection.send(_Reply(error))

    while True:
        connection = Connection(listener.accept()[0].detach())
        threading.Thread(target=answer, args=[connection], daemon=True).start()
