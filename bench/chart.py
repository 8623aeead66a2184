"""The results as one SVG: the times beside OVN's, and how each target fares.

It has no background, and only colours of middling lightness, so it reads on light and dark pages.
Shapes and words repeat what the colours say.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from statistics import median
from typing import NamedTuple

from bench.contenders import Floor, Ovn, Portwright
from bench.report import bound, number
from bench.results import Result
from bench.row import Row

_WIDTH, _LABELS, _LEFT, _RIGHT, _LINE = 1000, 290, 600, 870, 19
_INK, _BLUE, _ORANGE, _GREEN, _RED = "#757d87", "#2f81f7", "#cc6d14", "#26954a", "#e5484d"
_MARKS = {
    Floor.name: (_INK, "m-1 -6h2v12h-2z"),
    Ovn.name: (_ORANGE, "m0 -5.5l5.5 5.5l-5.5 5.5l-5.5 -5.5z"),
    Portwright.name: (_BLUE, "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0"),
}
_TIMES = {1: "1 ms", 10: "10 ms", 100: "100 ms", 1_000: "1 s", 10_000: "10 s"}
_MARGINS = {0.1: "10\u00d7 short", 1: "target", 10: "10\u00d7 better"}


class _Axis(NamedTuple):
    """A logarithmic scale. What lies beyond it is drawn at its end."""

    low: float
    high: float

    def x(self, value: float) -> float:
        within = min(max(value, self.low), self.high)
        return _LEFT + (_RIGHT - _LEFT) * math.log(within / self.low, self.high / self.low)


class _Canvas:
    def __init__(self) -> None:
        self.y = 0
        self.shapes: list[str] = []
        self._title = ""

    def text(self, x: float, words: str, colour: str = _INK, style: str = "") -> None:
        place = f'x="{x:.0f}" y="{self.y + 4}" fill="{colour}"'
        self.shapes.append(f"<text {place} {style}>{escape(words)}</text>")

    def line(self, start: float, end: float, colour: str, width: float) -> None:
        stroke = f'stroke="{colour}" stroke-width="{width}"'
        self.shapes.append(f'<path d="M{start:.1f} {self.y}H{end:.1f}" {stroke}/>')

    def mark(self, x: float, contender: str) -> None:
        colour, shape = _MARKS[contender]
        self.shapes.append(f'<path d="M{x:.1f} {self.y}{shape}" fill="{colour}"/>')

    def heading(self, words: str) -> None:
        self.y += _LINE
        self._title = ""
        self.text(0, words, style='font-size="15" font-weight="bold"')

    def grid(self, axis: _Axis, ticks: Mapping[int, str] | Mapping[float, str], lines: int) -> None:
        self.y += _LINE + 4
        for value, words in ticks.items():
            self.text(axis.x(value), words, style='text-anchor="middle"')
            path = f"M{axis.x(value):.1f} {self.y + 10}v{lines * _LINE}"
            self.shapes.append(f'<path d="{path}" stroke="{_INK}" opacity="0.35"/>')

    def entry(self, title: str, words: str) -> None:
        """Starts a line. A title stands only on the first of its lines, under a rule."""
        self.y += _LINE
        if title != self._title:
            self._title = title
            self.text(0, title)
            path = f"M0 {self.y - _LINE / 2}H{_WIDTH}"
            self.shapes.append(f'<path d="{path}" stroke="{_INK}" opacity="0.2"/>')
        self.text(_LABELS, words)


def chart(rows: Sequence[Row], results: Mapping[str, Result]) -> str:
    measured = [(row, results[row.key]) for row in rows if row.key in results]
    canvas = _Canvas()
    _draw_times(canvas, [*_times(result for _, result in measured)])
    canvas.y += _LINE
    _draw_targets(canvas, measured)
    height = canvas.y + _LINE
    size = f'width="{_WIDTH}" height="{height}" viewBox="-8 0 {_WIDTH + 16} {height}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>'
    title = "<title>Portwright's times beside OVN's, and its targets</title>"
    return "\n".join([head, title, *canvas.shapes, "</svg>", ""])


_Times = tuple[str, str, Mapping[str, list[float]]]


def _times(results: Iterator[Result]) -> Iterator[_Times]:
    for result in results:
        for figure, values in result.samples.items():
            if figure.endswith(", ms") and Ovn.name in values:
                yield result.title, figure.removesuffix(", ms"), values


def _draw_times(canvas: _Canvas, lines: Sequence[_Times]) -> None:
    axis = _Axis(0.5, 30_000)
    canvas.heading("Time until traffic passes: median and range, less is better")
    for place, contender in enumerate(reversed(_MARKS)):
        canvas.mark(_LEFT + 110 * place, contender)
        canvas.text(_LEFT + 110 * place + 10, contender, _MARKS[contender][0])
    canvas.grid(axis, _TIMES, len(lines))
    canvas.text(_WIDTH, "OVN ÷ Portwright", style='text-anchor="end"')
    for title, figure, values in lines:
        canvas.entry(title, figure)
        for contender, (colour, _) in _MARKS.items():
            if times := values.get(contender):
                canvas.line(axis.x(min(times)), axis.x(max(times)), colour, 1.5)
                canvas.mark(axis.x(median(times)), contender)
        ratio = median(values[Ovn.name]) / median(values[Portwright.name])
        canvas.text(_WIDTH, number(ratio), style='text-anchor="end"')


def _draw_targets(canvas: _Canvas, measured: Sequence[tuple[Row, Result]]) -> None:
    axis = _Axis(1 / 20, 20)
    canvas.heading("Targets")
    canvas.grid(axis, _MARGINS, sum(len(row.targets) for row, _ in measured))
    for row, result in measured:
        for target in row.targets:
            canvas.entry(result.title, target.text)
            ratio, margin = target.ratio(result.samples), target.margin(result.samples)
            words, colour = target.verdict(result.samples), _INK
            if ratio is not None and margin is not None:
                words += f": {number(ratio)} ({bound(target)})"
                colour = _GREEN if margin >= 1 else _RED
                canvas.line(axis.x(1), axis.x(margin), colour, 10)
            canvas.text(_WIDTH, words, colour, 'text-anchor="end"')
