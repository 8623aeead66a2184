"""Times Portwright, OVN and the bare switch, and prints a Markdown table."""

import argparse
import sys
from pathlib import Path

from bench import report
from bench.rows import rows
from bench.workload import MAX_RULES

_PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--trials", type=int, default=9, help="for each contender and row")
    parser.add_argument("--rules", type=int, nargs="+", default=[10, 1_000, 10_000], metavar="N")
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose title has this")
    parser.add_argument("--write", action="store_true", help="put the table in docs/benchmarks.md")
    options = parser.parse_args()
    if options.trials < 1 or not all(1 <= count <= MAX_RULES for count in options.rules):
        parser.error(f"--trials must be at least 1, and --rules from 1 to {MAX_RULES:,}")
    chosen = [row for row in rows(options.rules) if options.only.lower() in row.title.lower()]
    if not chosen:
        parser.error(f"no row's title has {options.only!r}")

    conditions = report.conditions(options.trials)
    results = {}
    for row in chosen:
        print(f"{row.title} ...", file=sys.stderr)
        results[row.title] = row.run(options.trials)
    text = f"{report.table(results)}\n\n{conditions}"
    print(text)
    if options.write:
        report.write_into(_PAGE, text)


main()
