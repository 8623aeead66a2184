"""`portwright FEATURE COMMAND`: the commands that installed features bring. The agent runs them."""

from collections.abc import Callable
from inspect import getdoc, signature
from typing import TYPE_CHECKING, Annotated

import typer

from portwright.cli.client import Client
from portwright.cli.options import SocketOption
from portwright.cli.output import print_line

if TYPE_CHECKING:
    from portwright.feature import Feature


def add_feature_commands(app: typer.Typer) -> None:
    from portwright.agent.errors import ConfigError
    from portwright.agent.features.loading import feature_class, installed_features

    taken = {command.name for command in app.registered_commands}
    for name in installed_features():
        try:
            feature = feature_class(name)
        except ConfigError:
            continue  # `status` and `doctor` name the cause.
        if feature.commands and name not in taken:
            group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=getdoc(feature))
            for command in feature.commands:
                method = getattr(feature, command.replace("-", "_"))
                group.command(command, help=getdoc(method))(_caller(feature, command, method))
            app.add_typer(group, name=name)


def _caller(
    feature: "type[Feature]", command: str, method: Callable[..., object]
) -> Callable[..., None]:
    names = " ".join(name.upper() for name in list(signature(method).parameters)[2:])

    def call(
        arguments: Annotated[list[str] | None, typer.Argument(metavar=names)] = None,
        socket: SocketOption = None,
    ) -> None:
        request = {"feature": feature.name, "command": command, "arguments": arguments or []}
        for line in Client(socket).post("/v1/command", request)["text"].splitlines():
            print_line(line)

    return call
