"""`scripts/drill`: `start` holds the lab, and each other command sends it one request."""

import argparse
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

from lab import Cloud
from portwright.testing import SandboxError

from .session import Refused, Session

# It is relative to the checkout, because a socket's path has room for only 108 bytes.
_SOCKET = Path("build/drill/socket")


def serve() -> None:
    with suppress(OSError), Client(str(_SOCKET)):
        sys.exit("A drill is running already. `scripts/drill stop` ends it.")
    _SOCKET.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _SOCKET.unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting the lab. In another shell, `scripts/drill ticket` waits for it.", flush=True)
    with Listener(str(_SOCKET), backlog=8) as listener, Cloud() as cloud:
        session = Session(cloud)
        print(session.ticket(), flush=True)
        try:
            while _serve_one(listener, session):
                pass
        finally:
            print(session.results(), flush=True)


def _serve_one(listener: Listener, session: Session) -> bool:
    """Says whether the drill goes on."""
    with listener.accept() as client:
        try:
            request = client.recv()
        except EOFError:
            return True
        try:
            reply = 0, _handle(session, request)
        except Refused as error:
            reply = 2, str(error)
        with suppress(ConnectionError):
            client.send(reply)
    return request.command != "stop" and not session.is_over


def _handle(session: Session, request: argparse.Namespace) -> str:
    match request.command:
        case "on":
            return session.run(request.host, request.words)
        case "answer":
            return session.answer(" ".join(request.words))
        case "stop":
            return session.results()
        case _:
            return session.ticket()


def ask(request: argparse.Namespace) -> None:
    try:
        with Client(str(_SOCKET)) as server:
            server.send(request)
            status, text = server.recv()
    except (OSError, EOFError):
        sys.exit("No drill is running. `make drill` starts one.")
    print(text, file=sys.stderr if status else sys.stdout)
    sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/drill", description="See docs/drill.md.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("start", help="start the lab, and hold it until the last answer")
    commands.add_parser("ticket", help="show the open ticket")
    on = commands.add_parser("on", help="run portwright on a host")
    on.add_argument("host")
    on.add_argument("program", choices=["portwright"])
    on.add_argument("words", nargs=argparse.REMAINDER)
    answer = commands.add_parser("answer", help="name the cause, and get the next ticket")
    answer.add_argument("words", nargs="+")
    commands.add_parser("stop", help="end the drill early, and show the results")
    request = parser.parse_args()
    if request.command != "start":
        ask(request)
    try:
        serve()
    except SandboxError as error:
        sys.exit(f"The drill failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
