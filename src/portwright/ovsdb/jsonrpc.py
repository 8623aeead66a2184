"""JSON-RPC 1.0 as Open vSwitch speaks it: JSON objects back to back on a stream. No I/O."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec


class OvsdbError(Exception):
    """The database or the switch refused a request, or sent something that makes no sense."""


class Envelope(msgspec.Struct):
    """A request (method and id), a notification (method alone) or a reply (id alone)."""

    id: int | str | None = None
    method: str | None = None
    params: list[Any] = []
    result: Any = None
    error: Any = None


def encode_request(id: int, method: str, params: list[Any]) -> bytes:
    return msgspec.json.encode({"id": id, "method": method, "params": params})


def encode_reply(id: int | str | None, result: object) -> bytes:
    return msgspec.json.encode({"id": id, "result": result, "error": None})


def describe_error(error: object) -> str:
    if isinstance(error, dict):
        return ": ".join(str(error[key]) for key in ("error", "details") if key in error)
    return str(error).strip()


# Everything up to the next brace that is not in a string, or up to an unfinished string.
_UP_TO_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_SPACE = re.compile(rb"\s*")
_OPEN, _CLOSE, _QUOTE = b'{}"'
_DECODER = msgspec.json.Decoder(Envelope)


class Framer:
    """Cuts a byte stream into messages, scanning a long one only once as it arrives."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = 0
        self._depth = 0

    def feed(self, data: bytes) -> Iterator[Envelope]:
        """Takes more bytes, and gives the messages that are now whole."""
        self._buffer += data
        return self._envelopes()

    def _envelopes(self) -> Iterator[Envelope]:
        while self._scan():
            text = self._buffer[: self._scanned]
            del self._buffer[: self._scanned]
            self._scanned = 0
            try:
                envelope = _DECODER.decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise OvsdbError(f"the peer sent a malformed message: {error}") from error
            yield envelope

    def _scan(self) -> bool:
        """Advances to the end of the first message, and says whether that has arrived."""
        buffer = self._buffer
        while True:
            skipped = (_UP_TO_BRACE if self._depth else _SPACE).match(buffer, self._scanned)
            at = self._scanned = skipped.end() if skipped else self._scanned
            if at == len(buffer):
                return False
            if not self._depth and buffer[at] != _OPEN:
                raise OvsdbError("the peer sent something other than a JSON object")
            if buffer[at] == _QUOTE:
                return False
            self._depth += -1 if buffer[at] == _CLOSE else 1
            self._scanned += 1
            if not self._depth:
                return True
