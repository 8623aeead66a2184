"""The table of commands. Only the command that is run is imported."""

from importlib import import_module
from typing import Annotated

import typer

COMMANDS = {
    "demo": "demo",
    "agent": "agent",
    "doctor": "doctor",
    "import": "import_",
    "check": "check",
    "plan": "plan",
    "apply": "apply",
    "delete": "apply",
    "get": "get",
    "digest": "get",
    "status": "status",
    "verify": "verify",
    "explain": "explain",
    "hits": "hits",
    "report": "report",
    "pipeline": "pipeline",
    "flows": "pipeline",
    "preflight": "openstack",
    "release": "openstack",
    "binding": "plug",
    "plug": "plug",
    "unplug": "plug",
    "render": "plug",
    "parts": "plug",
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
            loaded = vars(import_module(f"{__package__}.commands.{module}"))
            app.command(name)(loaded.get(f"{name}_") or loaded[name])
    if only not in COMMANDS:
        from .commands.features import add_feature_commands

        add_feature_commands(app)
    return app
