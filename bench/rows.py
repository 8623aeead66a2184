"""The rows of the benchmark, and the running of their trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench import scenarios
from bench.contenders import CONTENDERS, Contender
from bench.workload import Workload

Samples = dict[str, dict[str, list[float]]]
"""Every trial's value, by figure and then by contender."""


@dataclass(frozen=True)
class Row:
    title: str
    scenario: scenarios.Scenario
    workload: Workload
    contenders: Sequence[type[Contender]] = CONTENDERS

    def run(self, trials: int) -> Samples:
        """Contenders take turns, in a rotating order, so that a slow minute hits them alike."""
        samples: Samples = {}
        for trial in range(trials):
            first = trial % len(self.contenders)
            for contender in (*self.contenders[first:], *self.contenders[:first]):
                for figure, value in self.scenario(contender, self.workload).items():
                    samples.setdefault(figure, {}).setdefault(contender.name, []).append(value)
        return samples


def rows(rule_counts: Sequence[int]) -> Iterator[Row]:
    for count in rule_counts:
        yield Row(f"State first, {count:,} rules", scenarios.state_first, Workload(1, count))
    for count in rule_counts:
        yield Row(f"Plug first, {count:,} rules", scenarios.plug_first, Workload(1, count))
