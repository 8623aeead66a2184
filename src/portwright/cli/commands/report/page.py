"""The report's page. It has no script, and its own policy forbids loading anything."""

import time
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

from portwright.cli.output import counted
from portwright.cli.status_text import duration, notes

from .drawing import pipeline_graph
from .markup import Element, tag

_HEAD = Element(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
# A wider matrix is harder to read than a list.
_WIDEST_MATRIX = 10
_LINES_PER_PORT = 200


def page(data: dict[str, Any]) -> str:
    status, style = data["status"], files(__package__).joinpath("style.css").read_text()
    ports, title = status["ports"], f"Portwright on {status['host']}"
    facts = (
        f"{status['switch']['bridge']} ({status['switch']['datapath']})",
        counted(len(ports), "port"),
        counted(status["flows"], "flow"),
        f"{status['queue']['pending']:,} queued",
        _clock(data["time"]),
    )
    body = (
        tag("h1", title),
        tag("p", " · ".join(facts), class_="hint"),
        tag("ul", (tag("li", text, class_=colour) for text, colour in notes(status)), id="notes"),
        _section("timelines", "Ports and their binding timelines", _timelines(ports)),
        _section("reach", "Who can reach whom", _reach(ports, data)),
        _section("pipeline", "The pipeline", _pipeline(data["functions"])),
    )
    head = tag("head", _HEAD, tag("title", title), tag("style", Element(style)))
    return "<!doctype html>\n" + tag("html", head, tag("body", body), lang="en")


def _section(id_: str, title: str, content: object) -> Element:
    return tag("section", tag("h2", title), content, id=id_)


def _table(headings: Iterable[object], rows: Iterable[Iterable[object]]) -> Element:
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", (tag("tr", r) for r in rows))), class_="wide")


def _clock(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(when))


def _label(port: dict[str, Any]) -> str:
    named = port["name"] not in ("", port["id"])
    label = f"{port['name']} ({port['id']})" if named else str(port["id"])
    return f"{label} on {port['host'] or 'another host'}" if "host" in port else label


def _timelines(ports: list[dict[str, Any]]) -> Iterator[Element]:
    if not ports:
        yield tag("p", "This host has no ports.")
        return
    yield tag(
        "p",
        "Times count from when the agent had both the port and its device. The bar shows the port ",
        tag("span", "closed", class_="key closed"),
        ", then ",
        tag("span", "on its provider rules", class_="key early"),
        ", until it is complete. A port that was in service when the agent first saw it, as after "
        "a restart, is not timed.",
        class_="hint",
    )
    times = [_times(port["timeline"]) for port in ports]
    longest = max((seconds for each in times for seconds in each.values()), default=0) or 1
    yield _table(
        ("Port", "Phase", "Device", "Plugged", "Provider", "Complete", "Timeline"),
        (_timeline(port, each, longest) for port, each in zip(ports, times, strict=True)),
    )


def _times(timeline: dict[str, float]) -> dict[str, float]:
    start = max(timeline["known"], timeline.get("plugged", 0))
    return {p: max(0, timeline[p] - start) for p in ("provider", "complete") if p in timeline}


def _timeline(port: dict[str, Any], times: dict[str, float], longest: float) -> Iterator[Element]:
    yield tag("th", _label(port), scope="row")
    yield tag("td", port["phase"], class_=f"phase {port['phase']}")
    yield tag("td", port["device"] or "none")
    plugged = port["timeline"].get("plugged")
    yield tag("td", _clock(plugged) if plugged else "", class_="time")
    for phase in ("provider", "complete"):
        text = duration(times[phase]) if times.get(phase) else "not timed"
        yield tag("td", text if phase in times else "", class_="time")
    usable, last = min(times.values(), default=0), max(times.values(), default=0)
    if port["phase"] == "provider":
        last = longest
    bars = (
        tag("span", class_=kind, style=f"width:{100 * seconds / longest:.1f}%")
        for kind, seconds in (("closed", usable), ("early", last - usable))
        if seconds > 0
    )
    yield tag("td", tag("div", bars, class_="bar"))


def _reach(ports: list[dict[str, Any]], data: dict[str, Any]) -> Iterator[Element]:
    reach, others = data["reach"], data["other_ports"]
    hint = (
        "What the sender's egress rules and the receiver's ingress rules both allow, between their "
        "fixed IPs. Replies and implicit traffic are not listed, nor what a router carries."
    )
    yield tag("p", hint, class_="hint")
    if left_out := data["other_ports_left_out"]:
        yield tag(
            "p", f"Not shown: {counted(left_out, 'more port')} of other hosts.", class_="hint"
        )
    for network in sorted({port["network"] for port in ports}):
        members = [port for port in (*ports, *others) if port["network"] == network]
        yield tag("h3", f"Network {network}")
        yield (_matrix if len(members) <= _WIDEST_MATRIX else _pairs)(members, reach["pairs"])
    yield tag("h3", "All that each port's own rules allow")
    for port in ports:
        lines = reach["allowed"][port["id"]] or ["nothing"]
        more = (
            f"and {len(lines) - _LINES_PER_PORT:,} more" if len(lines) > _LINES_PER_PORT else None
        )
        items = tag("ul", (tag("li", line) for line in lines[:_LINES_PER_PORT]))
        unfolded = "" if len(ports) <= _WIDEST_MATRIX else None
        yield tag("details", tag("summary", _label(port)), items, more, open=unfolded)


def _matrix(ports: list[dict[str, Any]], pairs: dict[str, Any]) -> Element:
    elsewhere = {port["id"] for port in ports if "host" in port}

    def cell(sender: str, receiver: str) -> Element:
        if lines := pairs[sender].get(receiver):
            return tag("td", (tag("div", line) for line in lines), class_="open")
        unjudged = sender == receiver or {sender, receiver} <= elsewhere
        return tag("td", None if unjudged else "nothing", class_="shut")

    rows = (
        [tag("th", _label(a), scope="row"), *(cell(a["id"], b["id"]) for b in ports)] for a in ports
    )
    return _table(["From ↓ to →", *map(_label, ports)], rows)


def _pairs(ports: list[dict[str, Any]], pairs: dict[str, Any]) -> Element:
    """Senders that reach the same ports in the same way share a row."""
    senders: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for sender in ports:
        for receiver in ports:
            if lines := pairs[sender["id"]].get(receiver["id"]):
                senders.setdefault(tuple(lines), {}).setdefault(_label(receiver), [])
                senders[tuple(lines)][_label(receiver)].append(_label(sender))
    rows = []
    for what, by_receiver in senders.items():
        receivers: dict[tuple[str, ...], list[str]] = {}
        for label, labels in by_receiver.items():
            receivers.setdefault(tuple(labels), []).append(label)
        for from_, to in receivers.items():
            rows.append([tag("td", ", ".join(each)) for each in (from_, to, what)])
    return _table(("From", "To", "Allowed"), rows)


def _pipeline(functions: list[dict[str, Any]]) -> Iterator[Element]:
    hint = "Solid arrows are a packet's way. Dashed ones are calls to another function's lookups."
    yield tag("p", hint, class_="hint")
    yield pipeline_graph(functions)
