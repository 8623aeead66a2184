"""`portwright peers`, `macs` and `connections`: whom this host and its ports are talking to."""

from typing import Annotated

import typer

from portwright.cli.client import Client
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import counted, print_json, print_line, print_table

_COLOURS = {"ok": "green", "unreachable": "red", "silent": "red", "mtu": "red"}


def peers(
    probe: Annotated[
        bool, typer.Option("--probe/--no-probe", help="Ping each peer, at two sizes.")
    ] = True,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """List tunnel peers and physical networks, with their health.

    The probe finds a dead underlay, and an MTU that is too small for this host's networks. It
    exits 1 if it finds either.
    """
    report = Client(socket).post("/v1/peers", probe=probe)
    ways = [(p["address"], p["host"] or "tunnel peer", p["health"]) for p in report["peers"]]
    ways += [(p["name"], f"bridge {p['bridge']}", p["health"]) for p in report["physical"]]
    rows = [
        (way, what, *(health or {"state": "", "detail": ""}).values()) for way, what, health in ways
    ]
    if as_json:
        print_json(report)
    elif rows:
        print_table(("to", "is", "health", "found"), rows, _COLOURS)
    else:
        print_line("This host has no tunnel peer and no physical network.")
    if any(_COLOURS.get(row[2]) == "red" for row in rows):
        raise typer.Exit(1)


def macs(
    network: Annotated[
        str | None, typer.Argument(metavar="[NETWORK]", help="Only this network's.")
    ] = None,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """List the MACs that the switch has learned from traffic.

    MACs that the state names need no learning, and are not listed.
    """
    report = Client(socket).get("/v1/macs", network=network)
    if as_json:
        print_json(report)
        return
    rows = [
        (row["network"], row["mac"], f"port {row['port']}" if row["port"] else row["uplink"])
        for row in report["macs"]
    ]
    if rows:
        print_table(("network", "mac", "behind"), rows)
    print_line(counted(len(rows), "learned MAC"))


def connections(
    port: Annotated[str, typer.Argument(metavar="PORT")],
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """List the connections that a stateful port has open."""
    report = Client(socket).get("/v1/connections", port=port)
    if as_json:
        print_json(report)
        return
    keys = ("protocol", "source", "src_port", "destination", "dst_port", "state")
    if rows := [[row[key] for key in keys] for row in report["connections"]]:
        print_table(("protocol", "from", "port", "to", "port", "state"), rows)
    print_line(f"{counted(len(rows), 'connection')} of port {report['port']}")
