"""The pipeline as a Graphviz graph: one column for each direction."""

from itertools import pairwise
from typing import Any

_FILLS = {
    "stage": "#e5e7eb",
    "prefilter": "#dbeafe",
    "filter": "#fee2e2",
    "postfilter": "#dcfce7",
    "forwarding": "#fef9c3",
}


def as_dot(functions: list[dict[str, Any]]) -> str:
    """Solid arrows are the packets' path, dashed ones calls to another function's lookups."""
    lines = [
        "digraph pipeline {",
        '  graph [fontname="Helvetica", newrank=true, ranksep=0.25, nodesep=0.5];',
        '  node [fontname="Helvetica", fontsize=11, shape=box, style="filled,rounded"];',
    ]
    chain = [function for function in functions if function["in_chain"]]
    for direction in ("egress", "ingress"):
        lines += [f"  subgraph cluster_{direction} {{", f'    label="{direction}"; color=gray;']
        lines += [f"    {_node(f)}" for f in chain if f["direction"] == direction]
        lines.append("  }")
        if direction == "egress":
            lines += [f"  {_node(f)}" for f in functions if not f["in_chain"]]
    for first, second in pairwise(chain):
        crossing = first["direction"] != second["direction"]
        style = "constraint=false, headport=e" if crossing else "weight=100"
        lines.append(_edge(first["name"], second["name"], style))
    called = [f["name"] for f in functions if not f["in_chain"]]
    lines += [_edge(a, b, "style=invis, weight=100") for a, b in pairwise(called)]
    for function in functions:
        for name in filter(called.__contains__, function["needs"]):
            lines.append(_edge(function["name"], name, "style=dashed, color=gray40"))
    return "\n".join([*lines, "}"])


def _node(function: dict[str, Any]) -> str:
    tables = [name for name in function["table_names"] if name != "(exit)"]
    rows = [", ".join(tables[start : start + 4]) for start in range(0, len(tables), 4)]
    label = "\n".join([f"{function['name']} ({function['slot']})", *rows])
    border = ", color=red, penwidth=2" if function["quarantined"] else ""
    fill = _FILLS[function["slot"]]
    return f'{_quoted(function["name"])} [label={_quoted(label)}, fillcolor="{fill}"{border}];'


def _edge(tail: str, head: str, style: str) -> str:
    return f"  {_quoted(tail)} -> {_quoted(head)} [{style}];"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
