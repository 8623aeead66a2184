"""Framing and parsing, whatever the bytes and wherever reads end."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portwright.openflow import ProtocolError, replies
from portwright.openflow.errors import error_name
from portwright.openflow.wire import Frame, Framer, Kind, message, with_xid

FRAMES = [Frame(6, Kind.ECHO_REQUEST, 1, b"abc"), Frame(6, 21, 2, b""), Frame(6, 19, 3, bytes(300))]
STREAM = b"".join(with_xid(message(frame.kind, frame.body), frame.xid) for frame in FRAMES)
PARSERS = [error_name, *(value for name, value in vars(replies).items() if name[:6] == "parse_")]


def test_a_stream_can_be_split_at_any_byte():
    for cut in range(len(STREAM) + 1):
        framer = Framer()
        assert [*framer.feed(STREAM[:cut]), *framer.feed(STREAM[cut:])] == FRAMES


def test_a_stream_can_come_a_byte_at_a_time():
    framer = Framer()
    assert [frame for byte in STREAM for frame in framer.feed(bytes([byte]))] == FRAMES


def test_a_length_below_the_header_is_an_error():
    with pytest.raises(ProtocolError, match="claims 0 bytes"):
        list(Framer().feed(bytes(8)))


@given(st.lists(st.sampled_from([0, 0, 0, 1, 4, 8, 24, 255]), max_size=100).map(bytes))
def test_parsers_raise_nothing_but_protocol_error(junk):
    as_record = (len(junk) + 2).to_bytes(2) + junk
    as_packet_in = bytes.fromhex("000023200000001e") + junk
    for parse in PARSERS:
        for data in (junk, as_record, as_packet_in):
            with suppress(ProtocolError):
                parse(data)


def test_an_unknown_error_is_shown_by_number():
    assert error_name(bytes([0, 99, 0, 3])) == "error type 99, code 3"
