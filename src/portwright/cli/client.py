"""The control API's client. It speaks HTTP/1.0 itself: `http.client` takes longer to import than
the agent takes to answer."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from portwright.agent import paths

from .errors import BadInput, Failed

_TIMEOUT = 30.0


class NoAgent(Failed):
    """No agent answers at the socket."""


class Refused(BadInput):
    """The agent has refused a request.

    `problems` are those of a state, as the model's `Problem` in JSON.
    """

    def __init__(self, answer: dict[str, Any]) -> None:
        super().__init__(answer["error"])
        self.problems: list[dict[str, Any]] = answer.get("problems", [])


class Client:
    """A client of one agent's control socket."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or _configured_socket()

    def get(self, route: str, **query: object) -> Any:
        return json.loads(self.get_bytes(route, **query))

    def get_bytes(self, route: str, **query: object) -> bytes:
        return self._request("GET", route, query, b"", _TIMEOUT)

    def post(self, route: str, body: object = None, **query: object) -> Any:
        """`body` is sent as JSON, or as it is if it is bytes. It waits as long as it takes."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return json.loads(self._request("POST", route, query, data, None))

    def stream(self, route: str, **query: object) -> Iterator[Any]:
        """Waits until the agent has accepted the request, and returns its lines of JSON."""
        with self._connect() as connection:
            connection.sendall(_head("GET", route, query, 0))
            reply = connection.makefile("rb")  # It keeps the connection open.
        if (status := reply.readline()).split()[1:2] != [b"200"]:
            with reply:
                _content(status + reply.read())
        while reply.readline().strip():
            pass

        def lines() -> Iterator[Any]:
            with reply, suppress(ConnectionError):
                yield from (json.loads(line) for line in reply if line.endswith(b"\n"))
            raise Failed("the agent has stopped")

        return lines()

    def _request(
        self, method: str, route: str, query: dict[str, object], body: bytes, timeout: float | None
    ) -> bytes:
        with self._connect() as connection:
            connection.settimeout(timeout)
            try:
                with suppress(BrokenPipeError):  # A refusal may come before all is sent.
                    connection.sendall(_head(method, route, query, len(body)) + body)
                reply = b"".join(iter(lambda: connection.recv(1 << 20), b""))
            except OSError as error:
                raise Failed(f"the agent at {self.path} did not answer: {error}") from None
        return _content(reply)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self.path))
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                raise Failed(f"only the agent's own user may use {self.path}; try sudo") from None
            raise NoAgent(
                f"no agent answers at {self.path}. Start one with `portwright agent`, or name its "
                "socket with --socket or PORTWRIGHT_SOCKET."
            ) from None
        return connection


def _head(method: str, route: str, query: dict[str, object], length: int) -> bytes:
    given = {k: int(v) if isinstance(v, bool) else v for k, v in query.items() if v is not None}
    target = f"{route}?{urlencode(given, errors='backslashreplace')}"
    return f"{method} {target} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n".encode()


def _content(reply: bytes) -> bytes:
    """The body of a whole and successful reply. Any other is raised as the error that it is."""
    header, _, content = reply.partition(b"\r\n\r\n")
    try:
        status = int(header.split()[1])
        if status < 400 and f"Content-Length: {len(content)}".encode() in header.splitlines():
            return content
        answer = json.loads(content)
    except (IndexError, ValueError):
        raise Failed("the agent stopped or failed before it answered; see its log") from None
    if status >= 500:
        raise Failed(answer["error"])
    raise Refused(answer)


def _configured_socket() -> Path:
    if named := os.environ.get(paths.VARIABLES["socket"]):
        return Path(named)
    if os.access(paths.CONFIG_FILE, os.R_OK):
        from portwright.agent.toml import read_toml

        return Path(str(read_toml(paths.CONFIG_FILE).get("socket", paths.SOCKET)))
    return Path(paths.SOCKET)
