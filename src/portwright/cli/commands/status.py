"""`portwright status`. Its plain forms take a short cut, in `start`."""

import json
import sys
import time
from typing import Annotated, Any

import typer

from portwright.cli.client import Client
from portwright.cli.errors import CommandError
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import print_line
from portwright.cli.status_text import fetch, show

_INTERVAL = 0.5
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(
    port: Annotated[
        str | None, typer.Argument(metavar="[PORT]", help="Show one port, by id, name or address.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show it again at each change, until interrupted.")
    ] = False,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Show each port's phase. It exits 0 only if the agent answers."""
    client = Client(socket)
    if not watch:
        show(fetch(client, port), as_json=as_json)
        return
    shown = None
    while True:
        try:
            report = fetch(client, port)
        except CommandError as error:  # The agent may be restarting, or the port yet to come.
            report = {"unavailable": str(error)}
        if report != shown:
            _show_again(shown := report, as_json)
        time.sleep(_INTERVAL)


def _show_again(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report), flush=True)
        return
    print(_CLEAR_SCREEN if sys.stdout.isatty() else "", end="")
    print_line(time.strftime("--- %H:%M:%S"), "dim")
    if "unavailable" in report:
        print_line(report["unavailable"], "red")
    else:
        show(report, as_json=False)
    sys.stdout.flush()
