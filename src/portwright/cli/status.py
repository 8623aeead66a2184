"""`portwright status`. It imports next to nothing, so that it answers at once."""

from typing import Any

from .client import Client
from .options import JsonOption, SocketOption
from .output import counted, print_json, print_line, print_table

_COLOURS = {"complete": "green", "provider": "yellow", "error": "red", "down": "dim"}


def status(as_json: JsonOption = False, socket: SocketOption = None) -> None:
    """Show each port's phase. It exits 0 only if the agent answers."""
    report = Client(socket).get("/v1/status")
    if as_json:
        print_json(report)
    else:
        _print_status(report)


def _print_status(report: dict[str, Any]) -> None:
    switch, ports = report["switch"], report["ports"]
    print_line(
        f"{switch['bridge']} ({switch['datapath']}) on {report['host']}: "
        f"{counted(len(ports), 'port')}, {counted(report['flows'], 'flow')}, "
        f"{report['queue']['pending']:,} queued"
    )
    for connection, daemon in (("connected", "ovs-vswitchd"), ("database", "ovsdb-server")):
        if not switch[connection]:
            hint = "start it with `systemctl start openvswitch-switch`"
            print_line(f"Open vSwitch's {daemon} does not answer; {hint}", "red")
    if ports:
        print_line()
        headings = ("port", "phase", "network", "device", "ofport", "queued")
        keys = ("id", "phase", "network", "device", "ofport", "pending")
        print_table(headings, ([port[key] for key in keys] for port in ports), _COLOURS)
    notes = [(f"{p['id']}: {p['error']}", "red") for p in ports if p["error"]]
    notes += [(f"{p['id']}: {warning}", "yellow") for p in ports for warning in p["warnings"]]
    notes += [
        (f"function {q['function']} is quarantined for {q['scope']}: {q['cause']}", "red")
        for q in report["quarantined"]
    ]
    notes += [
        (f"a device has the id {id_}, which is no port of this host; it is closed", "yellow")
        for id_ in report["unknown_devices"]
    ]
    notes += [(f"put right: {repair['what']}", "dim") for repair in report["repairs"]["recent"]]
    if notes:
        print_line()
    for text, colour in notes:
        print_line(text, colour)
