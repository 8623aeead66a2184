"""One OpenFlow 1.5 connection to a bridge, on asyncio.

Reading never waits for writing, so the switch can always hand over its replies. A long batch is
written in slices, between which other tasks get their turn. A lost connection stays lost.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypeVar, cast

from . import messages as build
from . import replies
from .errors import ProtocolError, Rejected, error_name
from .fields import Term
from .replies import FlowEntry, PacketIn
from .wire import VERSION, Frame, Framer, Kind, Message, Multipart, message, with_xid

_T = TypeVar("_T")

_SLICE = 512
_LAST_XID = 0xFFFFFFFF
# An answer is late after this many seconds, and one more for each so many messages in a batch.
_STALL_SECONDS = 5.0
_MESSAGES_PER_SECOND = 10_000
_ANSWERS = (Kind.BARRIER_REPLY, Kind.BUNDLE_CONTROL, Kind.GET_CONFIG_REPLY)


@dataclass(slots=True)
class _Request:
    """A message that awaits its answer, which may come in parts or be an error."""

    done: asyncio.Future[None]
    on_part: Callable[[bytes], object] | None
    error: str | None = None


@dataclass(slots=True, eq=False)
class _Batch:
    """Messages under consecutive xids, of which the switch answers only those that it refuses."""

    xids: range
    errors: list[tuple[int, str]] = field(default_factory=list)


class Connection(asyncio.Protocol):
    """A bridge's OpenFlow socket. Get one from `open`; any number of tasks may share it."""

    def __init__(self, on_packet: Callable[[PacketIn], None] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._on_packet = on_packet
        self._on_change: Callable[[int], None] | None = None
        self._transport: asyncio.Transport
        self._framer = Framer()
        self._greeted = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._loss: Exception | None = None
        self._next_xid = 1
        self._requests: dict[int, _Request] = {}
        self._batches: set[_Batch] = set()
        self._silent_since = self._loop.time()

    @classmethod
    async def open(
        cls, path: str | os.PathLike[str], on_packet: Callable[[PacketIn], None] | None = None
    ) -> Self:
        """Connects to `<bridge>.mgmt`. Raises `OSError`, or `ProtocolError` for a wrong peer."""
        self = cls(on_packet)
        await self._loop.create_unix_connection(lambda: self, os.fspath(path))
        try:
            await self._greeted.wait()
        except asyncio.CancelledError:
            self.close()
            raise
        if self._loss is not None:
            raise self._loss
        return self

    @property
    def stalled(self) -> bool:
        """Whether the switch has long owed an answer, as one does that hangs."""
        work = sum(len(batch.xids) for batch in self._batches) / _MESSAGES_PER_SECOND
        return self._expecting and self._loop.time() - self._silent_since > _STALL_SECONDS + work

    @property
    def _expecting(self) -> bool:
        return bool(self._requests) or not self._writable.is_set()

    def close(self) -> None:
        self._lose(ConnectionError("it was closed"))

    async def commit(
        self, messages: Sequence[Message], after: Awaitable[object] | None = None
    ) -> None:
        """Applies all of the messages, in order and at one instant, or none of them.

        The switch reads them at once, but applies them only when `after` has succeeded.
        """
        self._check()
        if not messages:
            return
        with self._batch(len(messages)) as batch:
            bundle = batch.xids.start
            try:
                # OVS leaves a refused message out and would commit the rest, so look first.
                await self._fill(batch, messages, partial(build.bundled, bundle))
                if after is not None:
                    await after
            except BaseException:
                if self._loss is None:
                    self.post(build.discard_bundle(bundle))
                raise
            if error := await self._exchange(build.commit_bundle(bundle)):
                raise Rejected(batch.errors or [(-1, error)])

    async def send(self, messages: Sequence[Message]) -> None:
        """Applies messages one by one. If some are `Rejected`, the others still took effect."""
        with self._batch(len(messages)) as batch:
            await self._fill(batch, messages, _numbered)

    def post(self, message: Message) -> None:
        """Sends a message without learning what became of it."""
        self._check()
        if not self._expecting:
            self._silent_since = self._loop.time()
        self._transport.write(message)

    async def dump_flows(
        self, table: int | None = None, match: Sequence[Term] = ()
    ) -> list[FlowEntry]:
        flows: list[FlowEntry] = []
        await self._ask(build.dump_flows(table, match), replies.parse_flows, flows.extend)
        return flows

    async def table_sizes(self) -> dict[int, int]:
        """How many flows each table has. It costs the switch no walk through them."""
        sizes: dict[int, int] = {}
        await self._ask(build.DUMP_TABLES, replies.parse_table_sizes, sizes.update)
        return sizes

    async def dump_groups(self) -> dict[int, bytes]:
        groups: dict[int, bytes] = {}
        await self._ask(build.DUMP_GROUPS, replies.parse_groups, groups.update)
        return groups

    async def dump_meters(self) -> dict[int, bytes]:
        meters: dict[int, bytes] = {}
        await self._ask(build.DUMP_METERS, replies.parse_meters, meters.update)
        return meters

    async def configure(self) -> None:
        """Lets flows see the ports of first fragments, and turns packet-ins on."""
        await self.send([build.USE_PACKET_IN2, build.MATCH_FRAGMENTS_AND_SEND_PACKETS])

    async def fragment_mode(self) -> str:
        """How the bridge treats fragments, as `ovs-ofctl get-frags` names it."""
        modes: list[str] = []
        await self._ask(build.GET_CONFIG, replies.parse_fragment_mode, modes.append)
        return modes[0]

    async def monitor(self, on_change: Callable[[int], None]) -> None:
        """From now on, reports each table in which flows change other than by our flow messages.

        That includes learned flows, expiry, and flows that go with a deleted group or meter.
        """
        first, self._on_change = self._on_change is None, on_change
        if first:
            await self.send([build.MONITOR_FLOWS])

    def _check(self) -> None:
        if self._loss is not None:
            raise ConnectionError(f"no OpenFlow connection: {self._loss}") from self._loss

    def _allot(self, count: int) -> range:
        # 0 is left to posted messages and to what the switch sends unasked.
        start = self._next_xid if self._next_xid + count <= _LAST_XID else 1
        self._next_xid = start + count
        return range(start, start + count)

    @contextmanager
    def _batch(self, count: int) -> Iterator[_Batch]:
        batch = _Batch(self._allot(count))
        self._batches.add(batch)
        try:
            yield batch
        finally:
            self._batches.remove(batch)

    async def _fill(
        self,
        batch: _Batch,
        messages: Sequence[Message],
        encode: Callable[[Sequence[Message], int], bytes],
    ) -> None:
        """Writes a batch, waits until the switch has read it, and raises what it refused."""
        unsent = b""
        for at in range(0, len(messages), _SLICE):
            if unsent:
                self.post(unsent)
                await asyncio.sleep(0)
                await self._writable.wait()
            unsent = encode(messages[at : at + _SLICE], batch.xids[at])
        if error := await self._exchange(build.BARRIER, after=unsent):
            batch.errors.append((-1, error))
        if batch.errors:
            raise Rejected(batch.errors)

    async def _ask(
        self, request: Message, parse: Callable[[bytes], _T], keep: Callable[[_T], object]
    ) -> None:
        if error := await self._exchange(request, lambda part: keep(parse(part))):
            raise Rejected([(0, error)])

    async def _exchange(
        self,
        request: Message,
        on_part: Callable[[bytes], object] | None = None,
        after: bytes = b"",
    ) -> str | None:
        """Waits for the answer to a request, and returns its error's name if it is one."""
        xid = self._allot(1).start
        self.post(after + with_xid(request, xid))
        pending = self._requests[xid] = _Request(self._loop.create_future(), on_part)
        try:
            await pending.done
        finally:
            self._requests.pop(xid, None)
        return pending.error

    def _lose(self, cause: Exception) -> None:
        if self._loss is not None:
            return
        self._loss = cause
        self._transport.abort()
        self._greeted.set()
        self._writable.set()
        for pending in self._requests.values():
            if not pending.done.done():
                pending.done.set_exception(ConnectionError(f"no OpenFlow connection: {cause}"))
        if not self.closed.done():
            self.closed.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(build.HELLO)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose(exc or ConnectionError("the switch hung up"))

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        self._silent_since = self._loop.time()
        try:
            for frame in self._framer.feed(data):
                self._receive(frame)
        except ProtocolError as error:
            self._lose(error)

    def _receive(self, frame: Frame) -> None:
        version, kind, xid, body = frame
        if not self._greeted.is_set():
            replies.check_hello(frame)
            self._greeted.set()
        elif version != VERSION:
            raise ProtocolError(f"the switch changed to OpenFlow wire version {version}")
        elif kind in _ANSWERS:
            self._answer(xid, body)
        elif kind == Kind.ERROR:
            self._refuse(xid, error_name(body))
        elif kind == Kind.MULTIPART_REPLY:
            self._receive_part(xid, *replies.parse_multipart(body))
        elif kind == Kind.ECHO_REQUEST:
            self._transport.write(with_xid(message(Kind.ECHO_REPLY, body), xid))
        elif kind == Kind.EXPERIMENTER:
            self._receive_packet(replies.parse_packet_in(body))

    def _receive_packet(self, packet: PacketIn | None) -> None:
        # Callbacks run on their own, so that one that raises does not end the connection.
        if packet and self._on_packet:
            self._loop.call_soon(self._on_packet, packet)

    def _receive_part(self, xid: int, kind: int, more: bool, payload: bytes) -> None:
        if kind != Multipart.FLOW_MONITOR:
            self._answer(xid, payload, more)
        elif self._on_change:
            for table in sorted(replies.parse_changed_tables(payload)):
                self._loop.call_soon(self._on_change, table)

    def _answer(self, xid: int, part: bytes, more: bool = False) -> None:
        pending = self._requests.get(xid)
        if pending is None or pending.done.done():
            return
        if pending.on_part:
            pending.on_part(part)
        if not more:
            pending.done.set_result(None)

    def _refuse(self, xid: int, error: str) -> None:
        pending = self._requests.get(xid)
        if pending and not pending.done.done():
            pending.error = error
            pending.done.set_result(None)
        for batch in self._batches:
            if xid in batch.xids:
                batch.errors.append((xid - batch.xids.start, error))


def _numbered(messages: Sequence[Message], first_xid: int) -> bytes:
    return b"".join([with_xid(one, xid) for xid, one in enumerate(messages, first_xid)])
