"""`portwright verify`."""

from typing import Any

import typer

from portwright.cli.client import Client
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import counted, print_json, print_line, print_table


def verify(as_json: JsonOption = False, socket: SocketOption = None) -> None:
    """Check that the switch has exactly the flows that it should. It exits 0 only if so."""
    report = Client(socket).post("/v1/verify")
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if report["verdict"] != "equal":
        raise typer.Exit(1)


def _print_report(report: dict[str, Any]) -> None:
    if report["verdict"] == "equal":
        print_line(f"The switch equals the state: {counted(report['flows'], 'flow')}.", "green")
    elif report["verdict"] == "loading":
        queued = f"{report['pending']:,} queued"
        print_line(f"The agent is still loading ({queued}), so nothing was compared.", "yellow")
    else:
        listed = report["differences"]
        print_line(
            f"The switch and the state have {counted(report['count'], 'difference')}:", "red"
        )
        print_line()
        headings = ("kind", "problem", "what")
        print_table(headings, ([row[key] for key in headings] for row in listed))
        if report["count"] > len(listed):
            print_line(f"and {report['count'] - len(listed):,} more")
        for failure in report["quarantined"]:
            print_line(f"This may be why: {failure}", "yellow")
