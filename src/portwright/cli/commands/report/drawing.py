"""The pipeline as SVG: a column for each direction, with the lookups that they call between."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from portwright.cli.output import counted

from .markup import Element, tag

_WIDTH, _HEIGHT, _ROW, _TOP = 230, 44, 64, 34
_LEFT = {"egress": 10, "lookups": 345, "ingress": 680}
_LONGEST_NAME = 28


def pipeline_graph(functions: list[dict[str, Any]]) -> Element:
    places = _places(functions)
    height = max(y for _, y in places.values()) + _HEIGHT + 10
    arrow = tag("path", d="M0 0L8 4L0 8z")
    size = {"markerWidth": 8, "markerHeight": 8, "refX": 8, "refY": 4}
    titles = {"egress": "From a VM (egress)", "ingress": "To a VM (ingress)"}
    return tag(
        "svg",
        tag("marker", arrow, id="arrow", orient="auto", markerUnits="userSpaceOnUse", **size),
        (tag("text", t, x=_LEFT[way], y=20, class_="column") for way, t in titles.items()),
        _edges(functions, places),
        (_node(function, *places[function["name"]]) for function in functions),
        viewBox=f"0 0 {_LEFT['ingress'] + _WIDTH + 10} {height}",
        role="img",
        aria_label="The pipeline's functions, in order",
    )


def _places(functions: list[dict[str, Any]]) -> dict[str, tuple[int, int]]:
    places, rows = {}, dict.fromkeys(_LEFT, 0)
    for function in sorted(functions, key=lambda function: not function["in_chain"]):
        column = function["direction"] if function["in_chain"] else "lookups"
        places[function["name"]] = (
            _LEFT[column],
            _TOP + _ROW * (rows[column] + (column == "lookups")),
        )
        rows[column] += 2 if column == "lookups" else 1
    return places


def _edges(
    functions: list[dict[str, Any]], places: dict[str, tuple[int, int]]
) -> Iterator[Element]:
    chain = [places[function["name"]] for function in functions if function["in_chain"]]
    middle = _HEIGHT // 2
    for (x, y), (next_x, next_y) in pairwise(chain):
        if x == next_x:
            path = f"M{x + _WIDTH // 2} {y + _HEIGHT}V{next_y}"
        else:
            path = f"M{x + _WIDTH} {y + middle}H{x + _WIDTH + 24}V{next_y + middle}H{next_x}"
        yield tag("path", d=path, class_="edge")
    called = {function["name"] for function in functions if not function["in_chain"]}
    for function in functions:
        x, y = places[function["name"]]
        for to_x, to_y in (places[name] for name in function["needs"] if name in called):
            start, end = (x + _WIDTH, to_x) if x < to_x else (x, to_x + _WIDTH)
            yield tag("path", d=f"M{start} {y + middle}L{end} {to_y + middle}", class_="edge call")


def _node(function: dict[str, Any], x: int, y: int) -> Element:
    name = function["name"]
    shown = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    sizes = counted(len(function["tables"]), "table"), counted(function["flows"], "flow")
    return tag(
        "g",
        tag("title", " ".join([f"{name}: {function['summary']}", *function["quarantined"]])),
        tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6),
        tag("text", shown, x=x + 10, y=y + 18, class_="name"),
        tag("text", " · ".join((function["slot"], *sizes)), x=x + 10, y=y + 35),
        class_=f"function {function['slot']}{' quarantined' if function['quarantined'] else ''}",
    )
