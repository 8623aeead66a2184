"""The agent's SQLite store: the desired state, bindings, tunnels and allocated numbers.

A change to the state is on the disk before it is acknowledged. A store that is damaged, or newer
than this release, is never repaired or replaced: the agent stops and leaves it alone. Objects of a
feature that is not installed stay in the store, unread.
"""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from portwright.agent.dataplane.overlays import Overlay, entries_of
from portwright.agent.dataplane.tunnels import TunnelEntry
from portwright.agent.errors import AgentError
from portwright.model import TYPES, Change, StateObject, decode_object, key_of
from portwright.pipeline.manager.ids import Journal

FORMAT = 2
FILE_NAME = "state.sqlite"
_APPLICATION_ID = 0x50575254  # "PWRT"
_TUNNELS = "CREATE TABLE tunnels (body BLOB PRIMARY KEY, crc INTEGER NOT NULL) WITHOUT ROWID"
# SQLite notices broken pages but not a changed byte within a row, so rows carry a checksum.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE objects (
    kind TEXT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL, crc INTEGER NOT NULL,
    PRIMARY KEY (kind, id));
CREATE TABLE bindings (port TEXT PRIMARY KEY, body BLOB NOT NULL, crc INTEGER NOT NULL);
{_TUNNELS};
CREATE TABLE allotments (
    pool TEXT NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL, crc INTEGER NOT NULL,
    PRIMARY KEY (pool, name)) WITHOUT ROWID;
CREATE TABLE established (port TEXT PRIMARY KEY) WITHOUT ROWID;
PRAGMA journal_mode = WAL;
"""
_LARGEST_IDLE_WAL = 8 * 2**20
# These say that the disk has failed us, not that the store is damaged.
_DISK_ERRORS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)
_decode_overlay = msgspec.json.Decoder(Overlay).decode
_decode_tunnel = msgspec.json.Decoder(TunnelEntry).decode


@dataclass(frozen=True, slots=True)
class Contents:
    """All that a store holds.

    `established` are the ports that have been complete on this host.
    """

    objects: list[StateObject]
    bindings: dict[str, bytes]
    tunnels: list[TunnelEntry]
    allocations: dict[tuple[str, str], int]
    established: set[str]


class Store:
    """The SQLite file in the state directory, which it locks.

    Blocking, and for one thread at a time.
    """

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
            self._db = self._connect()
        except (OSError, sqlite3.Error) as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise AgentError(f"another agent is using {directory}") from None
            raise AgentError(f"cannot open the store {self.path}: {self._cause(error)}") from None

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    def load(self) -> Contents:
        try:
            self._check()
            return Contents(
                [decode_object(k, body) for k, _, body in self._rows("objects") if k in TYPES],
                dict(self._rows("bindings")),
                self._tunnels(),
                {(pool, name): number for pool, name, number in self._rows("allotments")},
                {port for (port,) in self._db.execute("SELECT port FROM established")},
            )
        except (sqlite3.Error, ValueError, TypeError, msgspec.DecodeError) as error:
            if _is_disk_error(error):
                raise AgentError(
                    f"cannot read the store {self.path}: {self._cause(error)}"
                ) from None
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> AgentError:
        return AgentError(
            f"the store {self.path} is damaged: {cause}. The switch was left as it is. "
            "Restore the store from a backup, or move it away and apply the state again."
        )

    def save(self, change: Change, bindings: Mapping[str, bytes | None]) -> None:
        """Returns once the change would survive a loss of power."""
        bodies = ((key_of(value), msgspec.json.encode(value)) for value in change.put)
        with self._transaction("FULL") as db:
            db.executemany("DELETE FROM objects WHERE kind = ? AND id = ?", change.remove)
            rows = (_sealed(*key, body) for key, body in bodies)
            db.executemany("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?)", rows)
            for port, body in bindings.items():
                if body is None:
                    db.execute("DELETE FROM bindings WHERE port = ?", (port,))
                else:
                    db.execute(
                        "INSERT OR REPLACE INTO bindings VALUES (?, ?, ?)", _sealed(port, body)
                    )

    def save_tunnels(self, changes: Mapping[TunnelEntry, bool]) -> None:
        """Adds the entries that are true, and removes the others. The first such change also
        brings a store of format 1 up to date, so that merely opening one needs no room on disk."""
        with self._transaction("FULL") as db:
            if self._format() == 1:
                changes = {**dict.fromkeys(self._tunnels(), True), **changes}
                for step in ("DROP TABLE overlays", _TUNNELS, f"PRAGMA user_version = {FORMAT}"):
                    db.execute(step)
            for entry, present in changes.items():
                body = msgspec.json.encode(entry)
                if present:
                    db.execute("INSERT OR REPLACE INTO tunnels VALUES (?, ?)", _sealed(body))
                else:
                    db.execute("DELETE FROM tunnels WHERE body = ?", (body,))

    def save_progress(self, allocations: Journal, established: Mapping[str, bool]) -> None:
        """These need only outlive the process: a loss of power takes the flows as well."""
        with self._transaction("NORMAL") as db:
            for key, number in allocations.items():
                if number is None:
                    db.execute("DELETE FROM allotments WHERE pool = ? AND name = ?", key)
                else:
                    row = _sealed(*key, number)
                    db.execute("INSERT OR REPLACE INTO allotments VALUES (?, ?, ?, ?)", row)
            for port, is_established in established.items():
                if is_established:
                    db.execute("INSERT OR IGNORE INTO established VALUES (?)", (port,))
                else:
                    db.execute("DELETE FROM established WHERE port = ?", (port,))

    @contextmanager
    def _transaction(self, synchronous: str) -> Iterator[sqlite3.Connection]:
        try:
            self._db.execute(f"PRAGMA journal_size_limit = {_LARGEST_IDLE_WAL}")
            self._db.execute(f"PRAGMA synchronous = {synchronous}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db
        except sqlite3.Error as error:
            raise AgentError(
                f"cannot write to {self.path}: {self._cause(error)}; nothing was changed"
            ) from None

    def _cause(self, error: Exception) -> str:
        """SQLite says only "disk I/O error" or "unable to open" of a place that is read-only."""
        for path in filter(Path.exists, (self.path.parent, self.path)):
            if os.statvfs(path).f_flag & os.ST_RDONLY:
                return f"{path} is on a read-only file system, or outside a unit's ReadWritePaths"
            if not os.access(path, os.W_OK):
                return f"user {os.geteuid()} has no permission to write to {path}"
        return str(error)

    def _connect(self) -> sqlite3.Connection:
        connect = partial(sqlite3.connect, self.path, isolation_level=None, check_same_thread=False)
        db: sqlite3.Connection = connect()
        try:
            db.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            if _is_disk_error(error):
                # A full disk has no room for the index that lets others read meanwhile.
                db.close()
                db = connect()
                db.execute("PRAGMA locking_mode = EXCLUSIVE")
        return db

    def _format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _tunnels(self) -> list[TunnelEntry]:
        if self._format() == 1:
            overlays = ((id_, _decode_overlay(body)) for id_, body in self._rows("overlays"))
            return [entry for id_, overlay in overlays for entry in entries_of(id_, overlay)]
        return [_decode_tunnel(body) for (body,) in self._rows("tunnels")]

    def _rows(self, table: str) -> Iterator[Any]:
        for *row, crc in self._db.execute(f"SELECT * FROM {table}"):
            if _sealed(*row)[-1] != crc:
                name = " ".join(repr(part) for part in row[:-1])
                raise ValueError(f"the checksum of {name} in its {table} is wrong")
            yield row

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
        if not 1 <= (found := self._format()) <= FORMAT:
            raise AgentError(
                f"the store {self.path} has format {found}, and this release reads up to format "
                f"{FORMAT}. The switch was left as it is. Install the newer release again."
            )
        if (verdict := pragma("integrity_check(1)")) != "ok":
            raise ValueError(verdict)


def _sealed(*columns: object) -> tuple[object, ...]:
    """A row and its checksum: the CRC-32 of its columns, with a zero byte between them."""
    parts = (part if isinstance(part, bytes) else str(part).encode() for part in columns)
    return *columns, crc32(b"\0".join(parts))


def _is_disk_error(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_ERRORS
