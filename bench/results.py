"""What a run of one row found, and the files in which such results are kept.

A file is merged a whole row at a time, so the contenders of a row always come from one run.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec

Samples = dict[str, dict[str, list[float]]]
"""Every value that was measured, by figure and then by contender."""


class Result(msgspec.Struct, frozen=True):
    title: str
    samples: Samples
    trials: int
    scale: float
    machine: str
    """Versions and hardware."""
    load: float
    """The load average before the run began."""
    seconds: float


def read(path: Path) -> dict[str, Result]:
    """Results by the key of their row."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Result])
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} holds no results of this benchmark: {error}") from None


def merge_into(path: Path, results: Mapping[str, Result]) -> dict[str, Result]:
    """Replace these rows in a file, keep its others, and return them all."""
    merged = (read(path) if path.exists() else {}) | dict(results)
    lines = (msgspec.json.encode({key: result})[1:-1] for key, result in merged.items())
    path.write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")
    return merged
