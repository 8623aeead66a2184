"""The agent's SQLite store: the desired state, bindings, tunnels and allotted numbers.

A change to the state is on the disk before it is acknowledged. A store that is damaged, or newer
than this release, is never repaired or replaced: the agent stops and leaves it alone.
"""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import msgspec

from portwright.model import TYPES, Change, StateObject, key_of
from portwright.pipeline.allotments import Journal

from .errors import AgentError
from .fabric import Overlay

FORMAT = 1
FILE_NAME = "state.sqlite"
_APPLICATION_ID = 0x50575254  # "PWRT"
# SQLite notices broken pages but not a changed byte within a row, so objects carry a checksum.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE objects (
    kind TEXT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL, crc INTEGER NOT NULL,
    PRIMARY KEY (kind, id));
CREATE TABLE bindings (port TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE overlays (network TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE allotments (
    pool TEXT NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL,
    PRIMARY KEY (pool, name)) WITHOUT ROWID;
CREATE TABLE established (port TEXT PRIMARY KEY) WITHOUT ROWID;
PRAGMA journal_mode = WAL;
"""
_decode_overlay = msgspec.json.Decoder(Overlay).decode


@dataclass(frozen=True, slots=True)
class Contents:
    """`established` are the ports that have been complete on this host."""

    objects: list[StateObject]
    bindings: dict[str, bytes]
    overlays: dict[str, Overlay]
    allotments: dict[tuple[str, str], int]
    established: set[str]


class Store:
    """Blocking, and for one thread at a time."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise AgentError(
                f"cannot use the state directory {directory}: {error.strerror}; "
                "name another with --state-dir"
            ) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self.path.exists():
                self._create()
            self._db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise AgentError(f"another agent is using {directory}") from None
            raise AgentError(f"cannot open the store {self.path}: {error}") from None

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    def load(self) -> Contents:
        query = self._db.execute
        try:
            self._check()
            return Contents(
                [_decode(*row) for row in query("SELECT kind, id, body, crc FROM objects")],
                dict(query("SELECT port, body FROM bindings")),
                {id_: _decode_overlay(body) for id_, body in query("SELECT * FROM overlays")},
                {(p, name): n for p, name, n in query("SELECT pool, name, number FROM allotments")},
                {port for (port,) in query("SELECT port FROM established")},
            )
        except (sqlite3.Error, ValueError, TypeError, msgspec.DecodeError) as error:
            raise AgentError(
                f"the store {self.path} is damaged: {error}. The switch was left as it is. "
                "Restore the store from a backup, or move it away and apply the state again."
            ) from None

    def save(self, change: Change, bindings: Mapping[str, bytes | None]) -> None:
        """Returns once the change would survive a loss of power."""
        bodies = ((key_of(value), msgspec.json.encode(value)) for value in change.put)
        with self._transaction("FULL") as db:
            db.executemany("DELETE FROM objects WHERE kind = ? AND id = ?", change.remove)
            rows = ((*key, body, crc32(body)) for key, body in bodies)
            db.executemany("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?)", rows)
            for port, body in bindings.items():
                if body is None:
                    db.execute("DELETE FROM bindings WHERE port = ?", (port,))
                else:
                    db.execute("INSERT OR REPLACE INTO bindings VALUES (?, ?)", (port, body))

    def save_overlays(self, overlays: Mapping[str, Overlay | None]) -> None:
        with self._transaction("FULL") as db:
            for network, overlay in overlays.items():
                if overlay is None:
                    db.execute("DELETE FROM overlays WHERE network = ?", (network,))
                else:
                    row = network, msgspec.json.encode(overlay)
                    db.execute("INSERT OR REPLACE INTO overlays VALUES (?, ?)", row)

    def save_progress(self, allotments: Journal, established: Mapping[str, bool]) -> None:
        """These need only outlive the process: a loss of power takes the flows as well."""
        with self._transaction("NORMAL") as db:
            for key, number in allotments.items():
                if number is None:
                    db.execute("DELETE FROM allotments WHERE pool = ? AND name = ?", key)
                else:
                    db.execute("INSERT OR REPLACE INTO allotments VALUES (?, ?, ?)", (*key, number))
            for port, is_established in established.items():
                if is_established:
                    db.execute("INSERT OR IGNORE INTO established VALUES (?)", (port,))
                else:
                    db.execute("DELETE FROM established WHERE port = ?", (port,))

    @contextmanager
    def _transaction(self, synchronous: str) -> Iterator[sqlite3.Connection]:
        try:
            self._db.execute(f"PRAGMA synchronous = {synchronous}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db
        except sqlite3.Error as error:
            raise AgentError(f"cannot write to {self.path}: {error}; nothing was changed") from None

    def _create(self) -> None:
        """Under another name first, so that an empty file is always a damaged store."""
        draft = self.path.with_suffix(".new")
        for leftover in (draft, *self.path.parent.glob(f"{FILE_NAME}-*")):
            leftover.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(_SCHEMA)
        draft.rename(self.path)
        os.fsync(self._lock)

    def _check(self) -> None:
        def pragma(name: str) -> object:
            return self._db.execute(f"PRAGMA {name}").fetchone()[0]

        if pragma("application_id") != _APPLICATION_ID:
            raise ValueError("it is empty, or not Portwright's")
        if (found := pragma("user_version")) != FORMAT:
            raise AgentError(
                f"the store {self.path} has format {found}, and this release reads format "
                f"{FORMAT}. The switch was left as it is. Install the newer release again."
            )
        if (verdict := pragma("integrity_check(1)")) != "ok":
            raise ValueError(verdict)


def _decode(kind: str, id_: str, body: bytes, crc: int) -> StateObject:
    types = {str(name): type_ for name, type_ in TYPES.items()}
    if kind not in types or crc32(body) != crc:
        raise ValueError(f"the checksum of {kind} {id_!r} is wrong")
    return msgspec.json.decode(body, type=types[kind])
