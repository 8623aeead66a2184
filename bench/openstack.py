"""Portwright beside the tuned stock agent, under the same Neutron. Run: make bench-openstack."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from lab import PORTWRIGHT, STOCK, Cloud
from lab.processes import program

from .openstack_runs import handover, plugging
from .report import cores, number, write_into

_PAGE = Path(__file__).parents[1] / "docs/openstack.md"
_MEASURES = {
    "enforced": "Rules in force (s)",
    "active": "ACTIVE (s)",
    "deleted": "A deleted rule ends (s)",
    "leaked": "Denied packets that passed",
}
# (measure, ports): how many times sooner, at 1,000 rules, for ports that were bound ahead
_TARGETS = {
    ("enforced", 10): 15,
    ("enforced", 50): 15,
    ("active", 10): 2,
    ("active", 50): 2,
    ("deleted", 50): 30,
}
_MISSED = "**missed**"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.openstack", description=__doc__)
    parser.add_argument("--ports", type=int, nargs="+", default=[10, 50], metavar="N")
    parser.add_argument("--rules", type=int, default=1000, metavar="N", help="at least 2")
    parser.add_argument("--only", choices=("binding", "handover"))
    parser.add_argument("--write", action="store_true", help=f"put the tables into {_PAGE.name}")
    options = parser.parse_args()
    if min(options.ports) < 1 or not 2 <= options.rules <= 20_000:
        parser.error("it takes at least one port, and from 2 to 20,000 rules")
    load, missed = os.getloadavg()[0], False
    with Cloud() as cloud:
        parts = {
            "binding": _binding(cloud, options.ports, options.rules),
            "handover": _handover(cloud),
        }
        for name in [options.only] if options.only else parts:
            lines = []
            for line in parts[name]:
                print(line, flush=True)
                lines.append(line)
            lines += ["", _conditions(cloud, load)]
            print(f"\n{lines[-1]}\n")
            missed |= any(_MISSED in line for line in lines)
            if options.write:
                write_into(_PAGE, name, "\n".join(lines))
    sys.exit(missed)


def _binding(cloud: Cloud, sizes: list[int], rules: int) -> Iterator[str]:
    yield _row("Size", "Plugged", "Measure", "Stock", "Portwright", "Times sooner", "Target")
    yield "|---|---|---|--:|--:|--:|---|"
    for ports in sizes:
        for ahead in (True, False):
            stock, ours = (
                plugging(cloud, a, ports, rules, ahead=ahead) for a in (STOCK, PORTWRIGHT)
            )
            case = f"{ports} ports, {rules:,} rules", "after a rest" if ahead else "at once"
            for key in filter(ours.__contains__, _MEASURES):
                if key == "leaked":
                    ratio, verdict = "", f"0: {_MISSED if ours[key] else 'met'}"
                else:
                    times = stock[key] / ours[key]
                    goal = _TARGETS.get((key, ports)) if ahead and rules == 1000 else None
                    ratio = number(times)
                    verdict = f"≥ {goal}: {'met' if times >= goal else _MISSED}" if goal else ""
                yield _row(
                    *case, _MEASURES[key], number(stock[key]), number(ours[key]), ratio, verdict
                )


def _handover(cloud: Cloud) -> Iterator[str]:
    keys = [f"{step} {kind}" for step in ("adoption", "release") for kind in ("vxlan", "vlan")]
    headings = (f"{step.title()}, {kind.upper()} (s)" for step, kind in map(str.split, keys))
    yield _row("Stock firewall", *headings, _MEASURES["leaked"])
    yield "|---|--:|--:|--:|--:|--:|"
    for firewall in ("openvswitch", "iptables_hybrid"):
        figures = handover(cloud, firewall)
        leaked = f"{figures['leaked']:.0f}" + f" {_MISSED}" * bool(figures["leaked"])
        yield _row(f"`{firewall}`", *(number(figures[key]) for key in keys), leaked)


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _conditions(cloud: Cloud, load: float) -> str:
    run = cloud.controller.namespace.run
    script = "from importlib.metadata import version; print(version('neutron'))"
    neutron = run(program("python"), "-c", script).stdout.strip()
    ovs = run("ovs-vswitchd", "--version").stdout.splitlines()[0].split()[-1]
    return (
        f"One run. Neutron {neutron}, Open vSwitch {ovs} (`netdev` datapath). "
        f"The whole cloud shared {cores()}; load average {load:.1f} before the run."
    )


if __name__ == "__main__":
    main()
