"""OVSDB transactions that are encoded ahead, so that a timed one costs only its sending."""

import json
import socket
from pathlib import Path
from typing import Any

from portwright.testing import wait_until

Operation = dict[str, Any]


class Transaction:
    """One transaction, on a connection that is already open."""

    def __init__(self, path: Path, database: str, operations: list[Operation]) -> None:
        request = {"id": 0, "method": "transact", "params": [database, *operations]}
        self._request = json.dumps(request).encode()
        self._socket = socket.socket(socket.AF_UNIX)
        wait_until(lambda: self._socket.connect_ex(str(path)) == 0, f"{path.name} to listen")

    def send(self) -> None:
        self._socket.sendall(self._request)

    def finish(self) -> None:
        """Wait for the answer, and raise if the database refused."""
        with self._socket:
            reply = self._read()
        errors = [reply["error"], *(r for r in reply["result"] or () if r and "error" in r)]
        if any(errors):
            raise RuntimeError(f"the database refused a transaction: {errors}")

    def _read(self) -> Any:
        received = b""
        while chunk := self._socket.recv(1 << 20):
            received += chunk
            if received.count(b"{") == received.count(b"}"):
                return json.loads(received)
        raise ConnectionError("the database hung up")


def insert(table: str, label: str, **row: object) -> Operation:
    return {"op": "insert", "table": table, "uuid-name": label, "row": row}


def add_to(table: str, name: str, column: str, labels: list[str]) -> Operation:
    """Add inserted rows to a column of the row called `name`."""
    mutations = [[column, "insert", references(labels)]]
    return {"op": "mutate", "table": table, "where": [["name", "==", name]], "mutations": mutations}


def references(labels: list[str]) -> list[object]:
    return ["set", [["named-uuid", label] for label in labels]]


def mapping(pairs: dict[str, str]) -> list[object]:
    return ["map", list(pairs.items())]
