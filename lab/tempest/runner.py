"""Runs Tempest's scenarios, unchanged. It runs in Tempest's environment, as a script.

With no argument it prints the name of every test. With a folder for the results and a number of
processes, it runs the tests that standard input names. The tests of one class share a project and
its networks, so they run in one process, one after another.
"""

import functools
import re
import sys
import time
import unittest
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import testtools  # type: ignore[import-not-found]

if TYPE_CHECKING:
    from .results import Result, Results, Verdict
else:
    from results import Result, Results, Verdict

MODULES = {
    "tempest.scenario": (
        "network_advanced_server_ops network_basic_ops network_qos_placement network_v6 "
        "security_groups_basic_ops server_basic_ops"
    ),
    "neutron_tempest_plugin.scenario": (
        "allowed_address_pairs basic connectivity dhcp dvr floatingip internal_dns ipv6 "
        "mac_learning migration mtu multicast port_forwardings ports portsecurity qos "
        "security_groups trunk"
    ),
    "neutron_tempest_plugin.scenario.admin": "floatingip",
}
LEFT_OUT = {
    "live_migration": "It has the guest poll the metadata address",
    "modify_dhcp_port_ip_address": "Upstream runs it only with OVN, which has no DHCP agent",
}
"""Why a test is not run, by a part of its name."""


class Recorder(unittest.TestResult):
    """Records the results of the tests of one class, each when its clean-up has ended."""

    def __init__(self, results: Results, tests: list[unittest.TestCase]) -> None:
        super().__init__()
        self._results = results
        self._tests = tests
        self._began = time.monotonic()

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self._began = time.monotonic()

    def addSuccess(self, test: unittest.TestCase) -> None:
        self._record(test, "passed", "")

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self._record(test, "skipped", reason)

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        super().addError(test, err)
        self._record(test, "failed", self.errors[-1][1])

    addFailure = addError

    def _record(self, test: unittest.TestCase, verdict: Verdict, detail: str) -> None:
        result = Result(verdict, round(time.monotonic() - self._began), detail)
        # What befalls the class's own set-up or clean-up counts for each of its tests.
        for each in [test] if isinstance(test, unittest.TestCase) else self._tests:
            self._results.record(name_of(each), result)


def name_of(test: unittest.TestCase) -> str:
    return re.sub(r"\[.*?\]", "", test.id())


@functools.cache
def discover() -> dict[str, unittest.TestCase]:
    names = [f"{top}.test_{name}" for top, words in MODULES.items() for name in words.split()]
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromNames(names)
    if loader.errors:
        sys.exit("\n".join(map(str, loader.errors)))
    return {name_of(test): test for test in testtools.iterate_tests(suite)}


def run(names: list[str], results: Results, jobs: int) -> None:
    classes = defaultdict(list)
    for name in names:
        if reasons := [reason for part, reason in LEFT_OUT.items() if part in name]:
            results.record(name, Result("skipped", detail=reasons[0]))
        else:
            classes[type(discover()[name])].append(name)
    # A long class that started last would run alone in the end.
    longest_first = sorted(classes.values(), key=len, reverse=True)
    with ProcessPoolExecutor(jobs) as processes:
        list(processes.map(functools.partial(run_class, results), longest_first))


def run_class(results: Results, names: list[str]) -> None:
    tests = [discover()[name] for name in names]
    unittest.TestSuite(tests).run(Recorder(results, tests))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.stdin.read().splitlines(), Results(Path(sys.argv[1])), int(sys.argv[2]))
    else:
        print(*discover(), sep="\n")
