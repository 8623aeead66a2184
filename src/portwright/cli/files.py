"""Reads state files from paths, folders and standard input."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from portwright.model import (
    Change,
    Document,
    InvalidState,
    State,
    check_change,
    limits,
    read_documents,
)

from .errors import BadInput

_SUFFIXES = (".yaml", ".yml", ".json")


def read_files(paths: Iterable[Path]) -> Document:
    """Reads them as one. Raises `InvalidState` or `BadInput`."""
    return read_documents(read_sources(paths))


def read_whole_state(paths: Iterable[Path]) -> Document:
    """The same, for files that must hold every object that they refer to."""
    document = read_files(paths)
    if problems := check_change(State(), Change(document.objects)):
        raise InvalidState(map(document.locate, problems))
    return document


def read_sources(
    paths: Iterable[Path], suffixes: tuple[str, ...] = _SUFFIXES
) -> Iterator[tuple[str, bytes]]:
    """Names and contents. A folder stands for its files of these suffixes, at any depth."""
    try:
        files = (file for path in paths for file in _expand(path, suffixes))
        for file in dict.fromkeys(files):
            if str(file) == "-":
                yield "standard input", _bounded(sys.stdin.buffer)
            else:
                with file.open("rb") as stream:
                    yield str(file), _bounded(stream)
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}") from None


def _expand(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    if str(path) == "-" or not path.is_dir():
        return [path]
    found = sorted(_walk(path, suffixes))
    if not found:
        raise BadInput(f"{path} has no file that ends in {', '.join(suffixes)}")
    return found


def _walk(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    # Not `rglob`: it passes over a folder that it may not read, and --prune would remove the rest.
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, suffixes)
        elif path.suffix.lower() in suffixes:
            yield path


def _bounded(stream: BinaryIO) -> bytes:
    """One byte past the limit is enough for the reader to refuse it."""
    parts, left = [], limits.MAX_INPUT_BYTES + 1
    while left and (part := stream.read(min(left, 1 << 24))):
        parts.append(part)
        left -= len(part)
    return b"".join(parts)
