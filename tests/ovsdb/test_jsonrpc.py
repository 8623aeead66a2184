"""JSON-RPC framing, whatever the bytes and wherever reads end."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portwright.ovsdb import Database, OvsdbError
from portwright.ovsdb.jsonrpc import Framer

RESULTS = [{"a": {"}": '"{'}}, "\\", ['\\"}', "é{"], {}]
STREAM = " \n".join(
    json.dumps({"id": 1, "result": r}, ensure_ascii=False) for r in RESULTS
).encode()


def results(*reads):
    framer = Framer()
    return [envelope.result for read in reads for envelope in framer.feed(read)]


def test_a_stream_can_be_split_at_any_byte():
    for cut in range(len(STREAM) + 1):
        assert results(STREAM[:cut], STREAM[cut:]) == RESULTS


def test_a_stream_can_come_a_byte_at_a_time():
    assert results(*(bytes([byte]) for byte in STREAM)) == RESULTS


@pytest.mark.parametrize("junk", [b"}", b"[]", b'"', b"{]}", b'{"method":1}', b'{"id":"\xff"}'])
def test_junk_is_an_error(junk):
    with pytest.raises(OvsdbError, match="the peer sent"):
        results(junk)


@given(st.text('{}[]"\\:, 1a', max_size=40))
def test_framing_raises_nothing_but_ovsdb_error(junk):
    with suppress(OvsdbError):
        results(b"{" + junk.encode())


def test_echoes_are_answered_and_junk_ends_the_connection(tmp_path):
    async def scenario():
        peers = asyncio.Queue()
        path = tmp_path / "s"
        async with await asyncio.start_unix_server(lambda *ends: peers.put_nowait(ends), path):
            db = await Database.open(path)
            reader, writer = await peers.get()
            writer.write(b'{"id":"echo","method":"echo","params":[5]}')
            reply = json.loads(await reader.readuntil(b"}"))
            assert reply == {"id": "echo", "result": [5], "error": None}
            writer.write(b"junk")
            with pytest.raises(ConnectionError, match="other than a JSON object"):
                await db.bridges()
            writer.close()

    asyncio.run(scenario())
