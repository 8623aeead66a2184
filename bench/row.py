"""A row of the benchmark: sides that take turns, and the targets that compare them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bench.results import Samples
from bench.targets import Target
from bench.trial import Figures


class Side(NamedTuple):
    contender: str
    trial: Callable[[], Figures]
    label: str = ""
    """Tells apart the figures of one contender at two sizes."""


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    sides: Sequence[Side]
    targets: Sequence[Target] = ()
    trials: int = 3
    on_request: bool = False
    """Whether it runs only when it is named: for a row that needs the OpenStack lab."""

    def run(self, trials: int) -> Samples:
        """Sides take turns, in a rotating order, so that a slow minute hits them alike."""
        samples: Samples = {}
        for trial in range(trials):
            first = trial % len(self.sides)
            for side in (*self.sides[first:], *self.sides[:first]):
                for figure, measured in _measure(side).items():
                    values = measured if isinstance(measured, list) else [measured]
                    kept = samples.setdefault(labelled(side.label, figure), {})
                    kept.setdefault(side.contender, []).extend(round(v, 3) for v in values)
        return samples


def _measure(side: Side) -> Figures:
    try:
        return side.trial()
    except Exception as error:
        error.add_note(f"in a trial of {side.contender} {side.label}".rstrip())
        raise


def labelled(label: str, figure: str) -> str:
    return f"{label}: {figure}" if label else figure
