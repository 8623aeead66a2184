"""A short log of the numbers that are allocated but not yet in the store.

A number is appended here before any flow with it is sent, so a killed agent finds every number that
the switch has. That is one `write` to the page cache, where a transaction could wait for the disk.
The log need only outlive the process: a loss of power takes the flows as well.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

import msgspec

from portwright.pipeline.manager.ids import Journal

FILE_NAME = "intents.log"
_Line = tuple[list[tuple[str, str, int | None]], dict[str, bool]]


@dataclass(slots=True)
class Progress:
    """Changes to the allocations, and to the ports that have been complete on this host."""

    numbers: Journal = field(default_factory=dict)
    established: dict[str, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.numbers or self.established)

    def update(self, later: "Progress") -> None:
        self.numbers.update(later.numbers)
        self.established.update(later.established)


class IdJournal:
    """It never fails: without room on the disk, the store catches up once there is some."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._file: int | None = None

    def read(self) -> Iterator[Progress]:
        """Every whole line, in order."""
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                checksum, _, text = line.partition(b" ")
                if text and checksum == b"%08x" % crc32(text):
                    numbers, established = msgspec.json.decode(text, type=_Line)
                    yield Progress({(pool, name): n for pool, name, n in numbers}, established)

    def append(self, progress: Progress) -> None:
        with suppress(OSError):
            if self._file is None:
                self._file = _open(self._path)
            os.write(self._file, _line(progress))

    def reset(self, unsaved: Progress) -> None:
        """The store has all but `unsaved`."""
        with suppress(OSError):
            if unsaved:
                draft = self._path.with_suffix(".new")
                with os.fdopen(_open(draft, os.O_TRUNC), "wb") as file:
                    file.write(_line(unsaved))
                draft.replace(self._path)
                self.close()
            else:
                os.truncate(self._path, 0)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


def _open(path: Path, flags: int = 0) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | flags, 0o600)


def _line(progress: Progress) -> bytes:
    numbers = [(*key, number) for key, number in progress.numbers.items()]
    text = msgspec.json.encode((numbers, progress.established))
    # The newline leads, to part this line from one that was cut short.
    return b"\n%08x %s" % (crc32(text), text)
