"""Serves routes as JSON over HTTP, on a Unix socket that only its owner can use."""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from portwright.agent.errors import AgentError, NotFound
from portwright.model import InvalidState, limits

_Handler = Callable[[web.Request], Awaitable[Any]]


def check_socket_is_free(path: Path) -> None:
    if path.exists() and not path.is_socket():
        raise AgentError(f"{path} exists and is not a socket; remove it, or use --socket")
    with socket.socket(socket.AF_UNIX) as probe:
        if len(os.fsencode(path)) > 107:
            raise AgentError(f"the control socket's path is over 107 bytes long: {path}")
        if probe.connect_ex(str(path)) == 0:
            raise AgentError(f"another agent already answers at {path}")


@asynccontextmanager
async def serving(routes: Sequence[web.RouteDef], path: Path) -> AsyncIterator[None]:
    app = web.Application(middlewares=[_as_json], client_max_size=limits.MAX_INPUT_BYTES)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    listener = socket.socket(socket.AF_UNIX)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        path.chmod(0o600)  # Nobody can connect before it listens.
    except OSError as error:
        listener.close()
        raise AgentError(f"cannot listen at {path}: {error}; name another with --socket") from None
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        path.unlink(missing_ok=True)
        await runner.cleanup()


@web.middleware
async def _as_json(request: web.Request, handler: _Handler) -> web.StreamResponse:
    code, body = 200, None
    try:
        body = await handler(request)
    except InvalidState as error:
        code, body = 400, {"error": str(error), "problems": error.problems}
    except (ValueError, msgspec.DecodeError) as error:
        code, body = 400, {"error": str(error)}
    except NotFound as error:
        code, body = 404, {"error": str(error)}
    except (AgentError, ConnectionError) as error:
        code, body = 503, {"error": str(error)}
    except web.HTTPException as error:
        code, body = error.status, {"error": error.text}
    if isinstance(body, web.StreamResponse):
        return body
    return web.Response(
        status=code, body=msgspec.json.encode(body), content_type="application/json"
    )
