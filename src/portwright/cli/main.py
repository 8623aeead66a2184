"""How a command starts, and how its failure ends."""

import os
import sys
from pathlib import Path

from .errors import CommandError
from .output import print_error


def main() -> None:
    try:
        _run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print_error(error)
        # Otherwise Python tries to write what is buffered once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        sys.exit(_report(error))


def _run(words: list[str]) -> None:
    try:
        if not _plain_status(words):
            from .app import build

            build(words[0] if words else None)(prog_name="portwright")
    finally:
        # The option parser ends by raising `SystemExit`, even on success.
        sys.stdout.flush()


def _plain_status(words: list[str]) -> bool:
    """Runs the usual forms of `status`, and says whether this was one.

    Monitors call it all day, and importing the option parser takes longer than all the rest.
    """
    if words[:1] != ["status"]:
        return False
    rest, socket = words[1:], None
    if "--socket" in rest[:-1]:
        at = rest.index("--socket")
        socket, rest = Path(rest[at + 1]), rest[:at] + rest[at + 2 :]
    ports = [word for word in rest if word != "--json"]
    if len(ports) > 1 or any(word.startswith("-") for word in ports):
        return False
    from .client import Client
    from .status_text import fetch, show

    show(fetch(Client(socket), ports[0] if ports else None), as_json="--json" in rest)
    return True


def _report(error: Exception) -> int:
    from portwright.agent.errors import AgentError, ConfigError
    from portwright.model import InvalidState

    if isinstance(error, InvalidState):
        for problem in error.problems:
            print_error(str(problem))
        return 2
    if not isinstance(error, CommandError | AgentError | ConfigError):
        raise error
    print_error(str(error))
    if isinstance(error, CommandError):
        return error.status
    return 2 if isinstance(error, ConfigError) else 1
