"""The table of commands, and how their failures end. Only the command that is run is imported."""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from .errors import CommandError
from .output import print_error

COMMANDS = {
    "demo": "demo",
    "agent": "agent",
    "apply": "changes",
    "delete": "changes",
    "status": "status",
    "explain": "explain",
    "pipeline": "pipeline",
    "flows": "pipeline",
    "binding": "plugging",
    "plug": "plugging",
    "unplug": "plugging",
    "render": "plugging",
    "parts": "plugging",
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"portwright {version('portwright')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A port-binding agent for Open vSwitch hypervisors.

    Exit status: 0 done, 1 failed, 2 bad input or usage.
    """


def build(only: str | None = None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name, module in COMMANDS.items():
        if only not in COMMANDS or name == only:
            # `import` is a keyword, so that command's function has a trailing underscore.
            loaded = vars(import_module(f"{__package__}.{module}"))
            app.command(name)(loaded.get(f"{name}_") or loaded[name])
    return app


def main() -> None:
    try:
        build(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="portwright")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        sys.exit(_report(error))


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
