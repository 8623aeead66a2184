"""Printing the demo's results. Whatever came from a user's file is printed as plain text."""

import sys

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from portwright.model import printable

from .results import Connection, PortResult, Results

_EVENTS = ("plugged", "provider", "lease", "complete")
_WIDTH_IN_A_PIPE = 120


def print_json(results: Results) -> None:
    print(msgspec.json.format(msgspec.json.encode(results)).decode())


def print_error(message: str) -> None:
    lines = map(printable, f"The demo failed: {message}".splitlines())
    print(*lines, sep="\n", file=sys.stderr)


def print_tables(results: Results) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE)
    if results.ports:
        _heading(console, "Ports", "milliseconds after Portwright began to plug each one")
        console.print(_ports(results.ports))
        console.print(_pace(results), style="dim")
    for while_loading, title in ((True, "While rules load"), (False, "With all rules in")):
        if connections := [c for c in results.connections if c.while_loading == while_loading]:
            _heading(console, title, "real packets, and the agent's explanation")
            console.print(_connections(connections))
    console.print()
    errors = [f"Port {port.id}: {port.error}" for port in results.ports if port.error]
    for note in (*errors, *results.notes):
        console.print(_plain(note, "yellow"))
    total = len(results.connections)
    if results.disagreements:
        message = f"{results.disagreements} of {total} attempts went against their explanation."
        console.print(message, style="bold red")
    elif total:
        console.print(f"All {total} attempts went as explained.", style="bold green")


def _heading(console: Console, title: str, subtitle: str) -> None:
    console.print(Text.assemble("\n", (title, "bold"), (f": {subtitle}", "dim")))


def _pace(results: Results) -> str:
    text = "A port whose rules were loaded before its plug needs no provider phase."
    if results.deferred_rate:
        text += (
            f"\nLoading is slowed (--deferred-rate {results.deferred_rate}) to make one visible."
        )
    return text


def _ports(ports: list[PortResult]) -> Table:
    table = _table("Port", "Address", "Phase")
    for name in ("rules", *_EVENTS):
        table.add_column(name.capitalize(), justify="right", no_wrap=True)
    for port in ports:
        times = port.timeline_ms
        table.add_row(
            _plain(port.id),
            port.addresses[0] if port.addresses else "-",
            _plain(port.phase, "green" if port.phase == "complete" else "yellow"),
            f"{port.rules:,}",
            *(f"{times[event]:,.0f}" if event in times else "-" for event in _EVENTS),
        )
    return table


def _connections(connections: list[Connection]) -> Table:
    table = _table("From", "To", "Service", "Result", "Why")
    for one in connections:
        result = Text("passed", "green") if one.passed else Text("dropped", "red")
        why = (
            one.reason if one.agrees else f"UNEXPECTED: the agent says {one.verdict}, {one.reason}"
        )
        table.add_row(
            _plain(one.sender or one.source),
            _plain(one.receiver or one.destination),
            f"{one.protocol}/{one.port}" if one.port else "ping",
            result,
            _plain(why, "" if one.agrees else "bold red"),
        )
    return table


def _table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, overflow="fold")
    return table


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
