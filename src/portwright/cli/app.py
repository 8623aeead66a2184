"""The table of commands. Only the command that is run is imported."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# By task, as `--help` lists them: each command, and the module that has it.
TASKS = {
    "Try it and run it": {"demo": "demo", "agent": "agent", "doctor": "doctor"},
    "Change the state": {
        "import": "import_",
        "check": "check",
        "plan": "plan",
        "apply": "apply",
        "delete": "apply",
        "get": "get",
        "digest": "get",
    },
    "Find a fault": {
        "status": "status",
        "trace": "trace",
        "explain": "explain",
        "watch": "watch",
        "capture": "watch",
        "peers": "neighbours",
        "macs": "neighbours",
        "connections": "neighbours",
    },
    "Audit the switch": {
        "verify": "verify",
        "hits": "hits",
        "report": "report",
        "pipeline": "pipeline",
        "flows": "pipeline",
    },
    "Move an OpenStack host": {"preflight": "openstack", "release": "openstack"},
    "Plug a port by hand": dict.fromkeys(("binding", "plug", "unplug", "render", "parts"), "plug"),
}
COMMANDS = {name: module for commands in TASKS.values() for name, module in commands.items()}


class _ByTask(TyperGroup):
    """The top command. Its help lists the others by task, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        of_features = [name for name in self.commands if name not in COMMANDS]
        for task, names in (*TASKS.items(), ("Features", of_features)):
            rows = [(name, self.commands[name].get_short_help_str(200)) for name in names]
            if rows:
                with formatter.section(task):
                    formatter.write_dl(rows)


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
    """Connects VMs to the network on Open vSwitch, and is their firewall.

    Exit status: 0 done, 1 failed, 2 bad input or usage.
    """


def build(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        cls=_ByTask, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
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
