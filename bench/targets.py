"""Targets: bounds on the ratio of two figures of one run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from bench.results import Samples


def percentile_99(values: Sequence[float]) -> float:
    """By nearest rank: of up to 99 values it is the worst."""
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


class Value(NamedTuple):
    figure: str
    contender: str
    statistic: Callable[[Sequence[float]], float] = median

    def of(self, samples: Samples) -> float | None:
        values = samples.get(self.figure, {}).get(self.contender)
        return self.statistic(values) if values else None


@dataclass(frozen=True)
class Target:
    """`value` divided by `baseline` must be at most `bound`, or with `at_least`, at least that."""

    text: str
    value: Value
    baseline: Value | None
    """None for a figure that is a ratio already."""
    bound: float
    at_least: bool = False

    def ratio(self, samples: Samples) -> float | None:
        """None if either side was not measured."""
        value = self.value.of(samples)
        baseline = self.baseline.of(samples) if self.baseline else 1
        return None if value is None or not baseline else value / baseline

    def margin(self, samples: Samples) -> float | None:
        """How many times better than it has to be. Under 1, the target is missed."""
        if (ratio := self.ratio(samples)) is None:
            return None
        return ratio / self.bound if self.at_least else self.bound / ratio if ratio else math.inf

    def verdict(self, samples: Samples) -> str:
        if (margin := self.margin(samples)) is None:
            return "not measured"
        return "met" if margin >= 1 else "missed"
