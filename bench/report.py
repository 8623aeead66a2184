"""The results as Markdown, with what they were measured on."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

from bench.contenders import CONTENDERS
from bench.results import Result
from bench.row import Row
from bench.targets import Target
from portwright.testing import Sandbox


def text(rows: Sequence[Row], results: Mapping[str, Result]) -> str:
    """The targets of these rows, then their figures. A row with no result is not measured."""
    measured = {row.key: results[row.key] for row in rows if row.key in results}
    parts = _targets(rows, results), _figures([*measured.values()]), _conditions(measured)
    return "\n\n".join(filter(None, parts))


def _targets(rows: Sequence[Row], results: Mapping[str, Result]) -> str:
    lines = []
    for row in rows:
        result = results.get(row.key)
        title, samples = (result.title, result.samples) if result else (row.title, {})
        for target in row.targets:
            ratio, verdict = target.ratio(samples), target.verdict(samples)
            found = "" if ratio is None else number(ratio)
            marked = f"**{verdict}**" if verdict == "missed" else verdict
            lines.append([title, target.text, found, bound(target), marked])
    return _table(["Workload", "Ratio", "Measured", "Target", "Verdict"], lines)


def _figures(results: Sequence[Result]) -> str:
    others = (name for result in results for each in result.samples.values() for name in each)
    names = list(dict.fromkeys([*(contender.name for contender in CONTENDERS), *others]))
    lines = [
        [result.title, figure, *(_summary(values.get(name, [])) for name in names)]
        for result in results
        for figure, values in result.samples.items()
    ]
    return _table(["Workload", "Figure", *names], lines)


def _table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", "---", *["---:"] * (len(header) - 2)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines)) if lines else ""


def _conditions(results: Mapping[str, Result]) -> str:
    by_machine: dict[str, dict[str, Result]] = {}
    for key, result in results.items():
        by_machine.setdefault(result.machine, {})[key] = result
    paragraphs = []
    for description, some in by_machine.items():
        which = f"Rows {', '.join(some)}: median" if len(by_machine) > 1 else "Median"
        trials = " or ".join(map(str, sorted({result.trials for result in some.values()})))
        load = max(result.load for result in some.values())
        paragraphs.append(
            f"{which} (least to most) over {trials} trials. {description}; "
            f"load average up to {load:.1f} before a run."
        )
    return "\n\n".join(paragraphs)


def machine() -> str:
    """Versions and hardware."""
    with Sandbox() as box:
        ovs, ovn = (
            box.run(program, "--version").stdout.splitlines()[0].split()[-1]
            for program in ("ovs-vswitchd", "ovn-controller")
        )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"Portwright {version('portwright')} on Python {platform.python_version()}, OVN {ovn}, "
        f"Open vSwitch {ovs} (`{box.datapath}` datapath), "
        f"Linux {platform.release().partition('-')[0]}.\n"
        f"{cores()}, {memory:.0f} GiB"
    )


def cores() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def write_into(page: Path, name: str, text: str) -> None:
    """Replace what stands between the page's markers of this name."""
    start, end = f"<!-- {name}: start -->", f"<!-- {name}: end -->"
    before, _, rest = page.read_text().partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} lacks the lines {start} and {end}")
    page.write_text(f"{before}{start}\n{text}\n{end}{after}")


def bound(target: Target) -> str:
    return f"{'≥' if target.at_least else '≤'} {target.bound:g}"


def number(value: float) -> str:
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.2f}" if value < 3 else f"{value:.1f}"


def _summary(values: list[float]) -> str:
    if len(set(values)) < 2:
        return number(values[0]) if values else ""
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"
