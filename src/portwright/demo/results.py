"""What the demo saw. Encoded as JSON, these are the output of `--json`."""

from msgspec import Struct


class PortResult(Struct, frozen=True):
    """What the demo saw of one port.

    `timeline_ms` has `plugged`, `provider`, `lease` and `complete`, as far as they happened.
    """

    id: str
    phase: str
    rules: int
    addresses: tuple[str, ...]
    timeline_ms: dict[str, float]
    error: str | None


class Connection(Struct, frozen=True):
    """One attempt to connect, and its result.

    `sender` and `receiver` are port ids, or None for an address that the demo played.
    """

    sender: str | None
    source: str
    receiver: str | None
    destination: str
    protocol: str
    port: int | None
    while_loading: bool
    passed: bool
    verdict: str
    reason: str
    agrees: bool


class Results(Struct, frozen=True):
    """All that the demo saw."""

    datapath: str
    deferred_rate: int | None
    ports: list[PortResult]
    connections: list[Connection]
    notes: list[str]

    @property
    def disagreements(self) -> int:
        return sum(not connection.agrees for connection in self.connections)
