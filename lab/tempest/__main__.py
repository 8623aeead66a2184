"""`make tempest`: runs network scenarios on a whole cloud, and prints the results so far."""

import argparse
import os
import re
import sys
from pathlib import Path

from portwright.testing import SandboxError

from . import suite
from .cloud import FullCloud
from .compute import AGENTS
from .results import Results, report
from .settings import HOSTS


def agent_pair(text: str) -> tuple[str, ...]:
    names = tuple(text.split(","))
    if len(names) != len(HOSTS) or not set(names) <= AGENTS.keys():
        raise argparse.ArgumentTypeError(f"{text!r} is not a pair such as stock,portwright")
    return names


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def job_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab.tempest", description=__doc__)
    add = parser.add_argument
    add("regex", nargs="?", type=pattern, default="", help="run only tests whose names match")
    add(
        "--agents",
        type=agent_pair,
        action="append",
        metavar="ONE,TWO",
        help="each host's agent, stock or portwright (the default); repeat it to compare pairs",
    )
    add("--distributed", action="store_true", help="make routers distributed by default")
    add("--jobs", type=job_count, default=3, help="how many classes run at once (default: 3)")
    add("--again", action="store_true", help="also run tests that have passed or were skipped")
    add("--results", type=Path, default=Path("build/tempest"), help="the folder for results")
    add("--list", action="store_true", help="print the names of the matching tests, and stop")
    add("--report", action="store_true", help="print the results so far, and stop")
    return parser.parse_args()


def run(options: argparse.Namespace, tests: list[str]) -> bool:
    """Runs what has no good result yet, and tells whether every test now has one."""
    suffix = ",distributed" if options.distributed else ""
    pairs = options.agents or [("portwright", "portwright")]
    setups = {pair: Results(options.results / (",".join(pair) + suffix)) for pair in pairs}

    def wanting(results: Results) -> list[str]:
        found = results.read()
        return [test for test in tests if test not in found or found[test].verdict == "failed"]

    work = {pair: tests if options.again else wanting(setups[pair]) for pair in pairs}
    if due := [pair for pair in work if work[pair]]:
        print("Starting OpenStack in private namespaces. It takes some minutes.", flush=True)
        logs = options.results / "logs"
        with FullCloud(due[0], logs, distributed=options.distributed) as cloud:
            for pair in due:
                print(f"\n{len(work[pair])} tests on {' and '.join(pair)}", flush=True)
                cloud.use_agents(pair)
                suite.run(cloud, work[pair], setups[pair], options.jobs)
    return not any(map(wanting, setups.values()))


def main() -> None:
    options = parse()
    if not (options.list or options.report) and os.geteuid() != 0:
        sys.exit("The cloud needs root.")
    if not (tests := list(filter(options.regex.search, suite.all_tests()))):
        sys.exit(f"No test matches {options.regex.pattern!r}. --list shows them all.")
    if options.list:
        print(*tests, sep="\n")
        return
    good = options.report or run(options, tests)
    folders = sorted(options.results.glob("*,*"))
    print(f"\n{report(tests, {folder.name: Results(folder).read() for folder in folders})}")
    sys.exit(0 if good else 1)


try:
    main()
except SandboxError as error:
    sys.exit(f"The cloud failed: {error}")
