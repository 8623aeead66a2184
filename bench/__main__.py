"""Measures Portwright beside OVN and the bare switch, and prints each target with its verdict."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from subprocess import SubprocessError

from bench import report, results
from bench.publishing import publish
from bench.results import Result
from bench.row import Row
from bench.rows import one_port_rows, rows
from bench.workload import MAX_RULES

_DOCS = Path(__file__).parent.parent / "docs"


def main() -> int:
    """A missed target is a result. Only a row that could not be measured makes the run fail."""
    parser = _parser()
    options = parser.parse_args()
    try:
        chosen = _choose(options)
        due = [row for row in chosen if not row.on_request or row.key in options.only]
        found = {}
        for key, result in _load(chosen, options) if options.load else _measure(due, options):
            found[key] = result
            # After each row, so that a run that is cut short keeps what it has.
            if options.save:
                results.merge_into(options.save, {key: result})
            if options.write:
                publish(_DOCS, {key: result})
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print(report.text(chosen, found))
    return 0 if options.load or len(found) == len(due) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    keys = ", ".join(row.key for row in rows())
    add("--only", nargs="+", default=["*"], metavar="KEY", help=f"keys or patterns, of: {keys}")
    add("--trials", type=int, help="for each contender and row; by default 3 or 5")
    add("--scale", type=float, default=1, help="shrink every row by this factor, such as 0.1")
    add("--rules", type=int, nargs="+", metavar="N", help="only the one-port rows, at these sizes")
    add("--save", type=Path, metavar="FILE", help="merge the results into this JSON file")
    add("--load", type=Path, metavar="FILE", help="take saved results, and measure nothing")
    add("--write", action="store_true", help="update these rows of the page and chart in docs/")
    return parser


def _choose(options: argparse.Namespace) -> list[Row]:
    if options.trials is not None and options.trials < 1:
        raise ValueError("--trials must be at least 1")
    if not 0 < options.scale <= 1:
        raise ValueError("--scale must be over 0 and at most 1")
    if not all(1 <= count <= MAX_RULES for count in options.rules or ()):
        raise ValueError(f"--rules must be from 1 to {MAX_RULES:,}")
    if options.write and (options.scale != 1 or options.rules):
        raise ValueError("--write takes rows at their own sizes, so not --scale or --rules")
    offered = list(one_port_rows(options.rules) if options.rules else rows(options.scale))
    for pattern in options.only:
        if not any(fnmatch(row.key, pattern) for row in offered):
            keys = ", ".join(row.key for row in offered)
            raise ValueError(f"no row is called {pattern!r}; there are {keys}")
    return [row for row in offered if any(fnmatch(row.key, pattern) for pattern in options.only)]


def _load(chosen: Sequence[Row], options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    saved = results.read(options.load)
    wanted = {row.key: saved[row.key] for row in chosen if row.key in saved}
    for key, result in wanted.items():
        if result.scale != options.scale:
            raise ValueError(f"{options.load} has the row {key} at --scale {result.scale:g}")
    return iter(wanted.items())


def _measure(chosen: Sequence[Row], options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    load, machine = round(os.getloadavg()[0], 2), report.machine()
    for row in chosen:
        print(f"{row.key}: {row.title} ...", end=" ", file=sys.stderr, flush=True)
        start, trials = time.monotonic(), options.trials or row.trials
        try:
            samples = row.run(trials)
        except (RuntimeError, OSError, SubprocessError):
            print(f"failed\n{traceback.format_exc()}", file=sys.stderr)
            continue
        seconds = round(time.monotonic() - start, 1)
        print(f"{seconds:.0f} s", file=sys.stderr)
        yield row.key, Result(row.title, samples, trials, options.scale, machine, load, seconds)


sys.exit(main())
