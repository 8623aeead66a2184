"""Results on disk, one file for each test, and the tables made of them.

This module needs only the standard library, because Tempest's environment imports it too.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

Verdict = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Result:
    """How one test ended. `detail` is a skip's reason, a traceback, or what was measured."""

    verdict: Verdict
    seconds: float = 0
    detail: str = ""


class Results:
    """The newest result of each test on one set-up of the cloud."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def record(self, test: str, result: Result) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # A run that is killed must not leave half a file for the next one to read.
        (draft := self.folder / f"{test}.draft").write_text(json.dumps(asdict(result), indent=1))
        draft.replace(self.folder / f"{test}.json")
        remark = result.detail.strip().rpartition("\n")[2][:200]
        print(f"{result.verdict:7} {result.seconds:4.0f} s  {test}  {remark}", flush=True)

    def read(self) -> dict[str, Result]:
        files = sorted(self.folder.glob("*.json"))
        return {file.stem: Result(**json.loads(file.read_text())) for file in files}


def module_of(test: str) -> str:
    """A test's name is its module, its class and its method, joined by dots."""
    return test.rsplit(".", 2)[0]


def report(tests: Sequence[str], setups: Mapping[str, Mapping[str, Result]]) -> str:
    """Markdown: the counts by module and set-up, each failure, and each skip with its reason."""
    modules = defaultdict(list)
    for test in tests:
        modules[module_of(test)].append(test)
    counts = [
        [f"`{module}`", str(len(names)), *(_count(names, found) for found in setups.values())]
        for module, names in modules.items()
    ]
    failures = [
        [f"`{test}`", *(_count([test], found).removeprefix("1 ") for found in setups.values())]
        for test in tests
        if any(test in found and found[test].verdict == "failed" for found in setups.values())
    ]
    skips = {
        (f"`{test}`", result.detail): None
        for found in setups.values()
        for test, result in found.items()
        if result.verdict == "skipped" and test in tests
    }
    tables = (
        _table(["Module", "Tests", *setups], counts),
        _table(["Failed", *setups], failures),
        _table(["Skipped", "Reason"], list(skips)),
    )
    return "\n\n".join(filter(None, tables))


def _count(tests: Iterable[str], found: Mapping[str, Result]) -> str:
    verdicts = Counter(found[test].verdict if test in found else "not run" for test in tests)
    order = ("passed", "failed", "skipped", "not run")
    return ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in order if verdicts[verdict])


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(c.replace("|", "\\|").split()) for c in cells) + " |"

    return "\n".join([line(head), "|" + "---|" * len(head), *map(line, rows)]) if rows else ""
