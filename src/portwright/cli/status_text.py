"""Fetches and prints a status. It imports next to nothing, so that `status` answers at once."""

import json
import time
from typing import Any

from .client import Client
from .outages import outages
from .output import counted, print_json, print_line, print_table

_COLOURS = {"complete": "green", "provider": "yellow", "error": "red", "down": "dim"}
_DROPS = {
    ("egress", "anti-spoofing"): "sent with a spoofed source, or of a kind that a VM may not send",
    ("egress", "rules"): "sent that its egress rules do not allow",
    ("egress", "invalid"): "sent that fit no connection, or were malformed",
    ("egress", "extension"): "sent that an extension dropped",
    ("ingress", "frame-filter"): "arriving for another MAC, or of a type that is not permitted",
    ("ingress", "rules"): "arriving that its ingress rules do not allow",
    ("ingress", "invalid"): "arriving that fit no connection, or were malformed",
    ("ingress", "extension"): "arriving that an extension dropped",
}


def fetch(client: Client, port: str | None) -> Any:
    return client.get("/v1/status", port=port)


def show(report: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        print_json(report)
    elif "ports" in report:
        _print_host(report)
    else:
        _print_port(report)


def _print_host(report: dict[str, Any]) -> None:
    switch, ports = report["switch"], report["ports"]
    print_line(
        f"{switch['bridge']} ({switch['datapath']}) on {report['host']}: "
        f"{counted(len(ports), 'port')}, {counted(report['flows'], 'flow')}, "
        f"{report['queue']['pending']:,} queued"
    )
    for line in outages(report):
        print_line(line, "red")
    if ports:
        print_line()
        headings = ["port", "phase", "network", "device", "ofport", "queued"]
        keys = ["id", "phase", "network", "device", "ofport", "pending"]
        named = ["name"] if any(port["name"] not in ("", port["id"]) for port in ports) else []
        print_table(headings + named, ([p[key] for key in keys + named] for p in ports), _COLOURS)
    if lines := [f"{f['name']}: {line}" for f in report.get("features", ()) for line in f["lines"]]:
        print_line()
    for line in lines:
        print_line(line)
    if remarks := notes(report):
        print_line()
    for text, colour in remarks:
        print_line(text, colour)


def notes(report: dict[str, Any]) -> list[tuple[str, str]]:
    """What is amiss on the host, each with its colour."""
    ports = report["ports"]
    found = [(f"{p['id']}: {p['error']}", "red") for p in ports if p["error"]]
    found += [(f"{p['id']}: {warning}", "yellow") for p in ports for warning in p["warnings"]]
    found += [
        (f"mapped bridge {name} does not answer", "red")
        for name, connected in report["switch"]["physical"].items()
        if not connected
    ]
    found += [
        (f"function {q['function']} is quarantined for {q['scope']}: {q['cause']}", "red")
        for q in report["quarantined"]
    ]
    found += [
        (f"{feature['name']}: {problem}", "yellow")
        for feature in report.get("features", ())
        for problem in feature["problems"]
    ]
    found += [(problem, "yellow") for problem in report.get("switch_ports", ())]
    found += [(problem, "yellow") for problem in report.get("nic_queues", ())]
    found += [
        (f"a device has the id {id_}, which is no port of this host; it is closed", "yellow")
        for id_ in report["unknown_devices"]
    ]
    found += [(f"repaired: {repair['what']}", "dim") for repair in report["repairs"]["recent"]]
    return found


def _print_port(port: dict[str, Any]) -> None:
    print_line(f"{_named(port['id'], port['name'])}: {port['phase']}", _COLOURS.get(port["phase"]))
    if port["cause"]:
        print_line(f"  {port['cause']}")
    print_line()
    loaded = port["total"] - port["pending"]
    network, names = _named(port["network"], port.get("network_name")), port.get("group_names", {})
    facts = {
        "instance": [port["instance"]] if port.get("instance") else [],
        "project": [port["project"]] if port.get("project") else [],
        "network": [", ".join(filter(None, (network, port.get("segment"))))],
        "addresses": [", ".join([port["mac_address"], *port["addresses"]])],
        "device": [f"{port['device']} (ofport {port['ofport']})" if port["device"] else "none"],
        "groups": [", ".join(_named(id_, names.get(id_)) for id_ in port["groups"]) or "none"],
        "loaded": [f"{loaded:,} of {port['total']:,} rules and members"],
        "binding": _binding(port["binding"]),
        "timeline": _timeline(port["timeline"]),
        "dropped": _drops(port),
    }
    for label, lines in facts.items():
        for index, line in enumerate(lines):
            print_line(f"{'' if index else label:11}{line}")
    for warning in port["warnings"]:
        print_line(f"{'warning':11}{warning}", "yellow")


def _drops(port: dict[str, Any]) -> list[str]:
    counts = port.get("drops") or ()
    lines = [f"{c['packets']:,} {_DROPS[c['direction'], c['reason']]}" for c in counts]
    return [*lines, f"`portwright watch {port['id']} --drops` shows new ones"] if lines else []


def _named(id_: str, name: str | None) -> str:
    return f"{id_} ({name})" if name and name != id_ else id_


def _binding(binding: dict[str, Any]) -> list[str]:
    if binding["vif_type"] is None:
        return ["none", *(": ".join(filter(None, r.values())) for r in binding["declined"])]
    details = json.dumps(binding["vif_details"], ensure_ascii=False)
    origin = f"by driver {binding['driver']}" if binding["driver"] else "as the port gives it"
    return [f"{binding['vif_type']}, {origin}", details]


def _timeline(timeline: dict[str, float]) -> list[str]:
    lines, previous = [], None
    for event, when in sorted(timeline.items(), key=lambda item: item[1]):
        clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))
        gap = "" if previous is None else f"  +{duration(when - previous)}"
        lines.append(f"{clock}.{int(when % 1 * 1000):03}  {event:8}{gap}".rstrip())
        previous = when
    return lines


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"
