"""Puts results into the docs: the stored rows, the page's figures and the chart."""

from collections.abc import Mapping
from pathlib import Path

from bench import report
from bench.chart import chart
from bench.results import Result, merge_into
from bench.rows import rows


def publish(docs: Path, results: Mapping[str, Result]) -> None:
    """Replace these rows, and leave the others as they were measured."""
    every_row = list(rows())
    known = {row.key for row in every_row}
    if odd := [key for key, result in results.items() if result.scale != 1 or key not in known]:
        raise ValueError(f"the page holds only its own rows at full size, not {', '.join(odd)}")
    merged = merge_into(docs / "benchmarks.json", results)
    (docs / "benchmarks.svg").write_text(chart(every_row, merged))
    picture = "![Portwright's times beside OVN's, and its targets](benchmarks.svg)"
    figures = f"{picture}\n\n{report.text(every_row, merged)}"
    report.write_into(docs / "benchmarks.md", "figures", figures)
