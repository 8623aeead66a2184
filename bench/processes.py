"""What processes use, as /proc tells it."""

import re
import time
from collections.abc import Sequence
from pathlib import Path


def cpu_share(pids: Sequence[int], seconds: float) -> float:
    """The part of one core that the processes use over the next seconds."""
    before = cpu_seconds(pids)
    time.sleep(seconds)
    return (cpu_seconds(pids) - before) / seconds


def megabytes(pid: int, *, peak: bool = False) -> float:
    """The resident memory of a process, now or at its highest."""
    field = "VmHWM" if peak else "VmRSS"
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def cpu_seconds(pids: Sequence[int]) -> float:
    threads = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9
