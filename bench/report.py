"""The results as Markdown, with what they were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from statistics import median

from bench.contenders import CONTENDERS, Floor, Ovn, Portwright
from bench.rows import Samples
from portwright.testing import Sandbox

_START, _END = "<!-- figures: start -->", "<!-- figures: end -->"
_RATIOS = ((Ovn.name, Portwright.name), (Portwright.name, Floor.name))


def table(results: dict[str, Samples]) -> str:
    names = [contender.name for contender in CONTENDERS]
    header = ["Workload", "Until", *names, *(f"{a} ÷ {b}" for a, b in _RATIOS)]
    lines = [header, ["---", "---", *["---:"] * (len(header) - 2)]]
    for title, samples in results.items():
        for figure, values in samples.items():
            cells = [_summary(values[name]) if name in values else "" for name in names]
            ratios = [
                _number(median(values[a]) / median(values[b])) if {a, b} <= values.keys() else ""
                for a, b in _RATIOS
            ]
            lines.append([title, figure, *cells, *ratios])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def conditions(trials: int) -> str:
    """Versions, hardware and load. Call it before the trials, which add load of their own."""
    with Sandbox() as box:
        ovs, ovn = (
            box.run(program, "--version").stdout.splitlines()[0].split()[-1]
            for program in ("ovs-vswitchd", "ovn-controller")
        )
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"Median (least to most) of {trials} trials. Portwright {version('portwright')} on Python "
        f"{platform.python_version()}, OVN {ovn}, Open vSwitch {ovs} (`{box.datapath}` datapath), "
        f"Linux {platform.release().partition('-')[0]}.\n"
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB; load average {os.getloadavg()[0]:.1f} at the start."
    )


def write_into(page: Path, text: str) -> None:
    """Replace what stands between the page's markers."""
    before, _, rest = page.read_text().partition(_START)
    _, end, after = rest.partition(_END)
    if not end:
        raise ValueError(f"{page} lacks the lines {_START} and {_END}")
    page.write_text(f"{before}{_START}\n{text}\n{_END}{after}")


def _summary(values: list[float]) -> str:
    return f"{_number(median(values))} ({_number(min(values))} to {_number(max(values))})"


def _number(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"
