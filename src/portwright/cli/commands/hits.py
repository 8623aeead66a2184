"""`portwright hits`."""

from typing import Annotated

import typer

from portwright.cli.client import Client
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import counted, print_json, print_line, print_table


def hits(
    group: Annotated[
        str | None, typer.Argument(metavar="[GROUP]", help="Only this security group's rules.")
    ] = None,
    never: Annotated[
        bool, typer.Option("--never", help="Only rules in the switch that no packet has hit.")
    ] = False,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Count the packets that each rule has decided on this host, replies included.

    Equal rules share a counter, and of overlapping rules only one counts a packet. Counters start
    again when the switch does.
    """
    rules = Client(socket).get("/v1/hits", group=group)["rules"]
    shown = [rule for rule in rules if rule["packets"] == 0] if never else rules
    if as_json:
        print_json({"rules": shown})
        return
    if shown:
        keys = ("group", "rule", "packets", "bytes", "direction", "action", "match")
        print_table(keys, ([rule[key] for key in keys] for rule in shown))
        print_line()
    counts = [rule["packets"] for rule in rules]
    absent = f", {counts.count(None):,} not in the switch" if None in counts else ""
    print_line(f"{counted(len(rules), 'rule')}: {counts.count(0):,} never hit{absent}")
