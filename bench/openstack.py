"""Portwright beside the tuned stock agent, under the same Neutron. Run: make bench-openstack."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from lab import PORTWRIGHT, STOCK, Cloud
from lab.processes import program

from .openstack_broker import broker_restart
from .openstack_resync import resync
from .openstack_runs import cold, handover, plugging
from .openstack_trunk import trunk
from .report import cores, number, write_into

_PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
_MEASURES = {
    "offer": "DHCP offer (s)",
    "enforced": "Rules in force (s)",
    "active": "ACTIVE (s)",
    "deleted": "A deleted rule ends (s)",
    "restart": "The server's CPU for a restart (s)",
    "passing": "All subports pass traffic (s)",
    "leaked": "Denied packets that passed",
}
_AT_ONCE, _AFTER_REST = "at-once", "after-rest"
# (plugged, measure, ports): how many times sooner than the stock agent, at 1,000 rules
_TARGETS = {
    (_AFTER_REST, "enforced", 10): 15,
    (_AFTER_REST, "enforced", 50): 15,
    (_AFTER_REST, "active", 10): 2,
    (_AFTER_REST, "active", 50): 2,
    (_AFTER_REST, "deleted", 50): 30,
    (_AFTER_REST, "restart", 50): 2,
    (_AT_ONCE, "enforced", 10): 5,
    (_AT_ONCE, "enforced", 50): 15,
}
# With 3,000 unseen rules: at most this many times as long as with 10, and how many times sooner
# than under the stock agent the last rule is in force.
_FEW, _MANY, _COLD_GROWTH, _COLD_SOONER = 10, 3000, {"offer": 2, "active": 5}, 6
_COLD_REPEATS = 3
_SUBPORTS, _TRUNK_SOONER = 50, 3
_PARTS = ("cold", _AT_ONCE, _AFTER_REST, "trunk", "handover", "resync", "broker")
_MISSED = "**missed**"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.openstack", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*_PARTS, "binding"), default=_PARTS)
    parser.add_argument("--ports", type=int, nargs="+", default=[10, 50], metavar="N")
    parser.add_argument("--rules", type=int, default=1000, metavar="N", help="at least 2")
    parser.add_argument(
        "--cold-rules", type=int, nargs="+", default=[_FEW, _MANY, 10_000], metavar="N"
    )
    parser.add_argument("--subports", type=int, default=_SUBPORTS, metavar="N", help="1 to 4,094")
    parser.add_argument("--hosts", type=int, default=100, metavar="N", help="for broker; 1 to 200")
    parser.add_argument("--restart", action="store_true", help="restart each agent after its rest")
    parser.add_argument("--write", action="store_true", help=f"put the tables into {_PAGE.name}")
    options = parser.parse_args()
    sizes = [options.rules, *options.cold_rules]
    if min(options.ports) < 1 or not 2 <= min(sizes) <= max(sizes) <= 20_000:
        parser.error("it takes at least one port, and from 2 to 20,000 rules")
    if not 1 <= options.subports <= 4094:
        parser.error("a trunk takes from 1 to 4,094 subports")
    if not 1 <= options.hosts <= 200:
        parser.error("it takes from 1 to 200 hosts")
    chosen = {*options.only, *((_AT_ONCE, _AFTER_REST) if "binding" in options.only else ())}
    load, missed = os.getloadavg()[0], False
    with Cloud() as cloud:
        parts = {
            "cold": _cold(cloud, options.cold_rules),
            _AT_ONCE: _binding(cloud, _AT_ONCE, options.ports, options.rules),
            _AFTER_REST: _binding(
                cloud, _AFTER_REST, options.ports, options.rules, options.restart
            ),
            "trunk": _trunk(cloud, options.subports),
            "handover": _handover(cloud),
            "resync": resync(cloud, max(options.ports), options.rules),
            "broker": broker_restart(cloud, options.hosts),
        }
        for name in filter(chosen.__contains__, parts):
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


def _cold(cloud: Cloud, sizes: list[int]) -> Iterator[str]:
    stock, ours = cold(cloud, STOCK, sizes, 1), cold(cloud, PORTWRIGHT, sizes, _COLD_REPEATS)
    yield from _heading("Unseen rules")
    for rules in sizes:
        for key in filter(ours[rules].__contains__, _MEASURES):
            goal = _COLD_SOONER if (rules, key) == (_MANY, "enforced") else None
            cells = _cells(key, stock[rules][key], ours[rules][key], goal)
            if rules == _MANY and _FEW in sizes and (most := _COLD_GROWTH.get(key)):
                growth = ours[rules][key] / ours[_FEW][key]
                verdict = "met" if growth <= most else _MISSED
                cells[-1] = f"{number(growth)} times that of {_FEW} rules; ≤ {most}: {verdict}"
            yield _row(f"{rules:,}", *cells)


def _binding(
    cloud: Cloud, plugged: str, sizes: list[int], rules: int, restart: bool = False
) -> Iterator[str]:
    yield from _heading("Size")
    for ports in sizes:
        stock, ours = (
            plugging(cloud, agent, ports, rules, ahead=plugged == _AFTER_REST, restart=restart)
            for agent in (STOCK, PORTWRIGHT)
        )
        for key in filter(ours.__contains__, _MEASURES):
            goal = _TARGETS.get((plugged, key, ports)) if rules == 1000 else None
            yield _row(f"{ports} ports, {rules:,} rules", *_cells(key, stock[key], ours[key], goal))


def _trunk(cloud: Cloud, subports: int) -> Iterator[str]:
    stock, ours = (trunk(cloud, agent, subports) for agent in (STOCK, PORTWRIGHT))
    goal = _TRUNK_SOONER if subports == _SUBPORTS else None
    yield from _heading("Case")
    for case in ours:
        for key in ours[case]:
            cells = _cells(key, stock[case][key], ours[case][key], goal)
            yield _row(f"{subports} subports, {case}", *cells)


def _heading(case: str) -> Iterator[str]:
    yield _row(case, "Measure", "Stock", "Portwright", "Times sooner", "Target")
    yield "|---|---|--:|--:|--:|---|"


def _cells(key: str, stock: float, ours: float, goal: int | None) -> list[str]:
    if key == "leaked":
        ratio, verdict = "", f"0: {_MISSED if ours else 'met'}"
    else:
        ratio = number(stock / ours)
        verdict = f"≥ {goal}: {'met' if stock / ours >= goal else _MISSED}" if goal else ""
    return [_MEASURES[key], number(stock), number(ours), ratio, verdict]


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
