"""Each target feeds bytes to one parser, and raises if it fails in any but its declared way."""

from contextlib import suppress
from pathlib import Path
from struct import pack

from portwright.model import InvalidState, encode_document, read_documents, salvage_document
from portwright.openflow import (
    ProtocolError,
    decode_match,
    encode_match,
    fields,
    format_match,
    replies,
    wire,
)
from portwright.openflow.errors import error_name
from portwright.ovsdb import OvsdbError, jsonrpc

_PARSERS = (
    error_name,
    replies.parse_multipart,
    replies.parse_groups,
    replies.parse_meters,
    replies.parse_changed_tables,
    replies.parse_fragment_mode,
    replies.parse_packet_in,
    lambda body: format_match(decode_match(body)),
    lambda body: [format_match(decode_match(flow.key[3:])) for flow in replies.parse_flows(body)],
)


def _framed(framer, error, data, step):
    messages = []
    with suppress(error):
        for at in range(0, len(data), step):
            for message in framer.feed(data[at : at + step]):
                messages.append(message)  # Those before an error count.
    return messages


def _same_however_it_is_cut(framer, error, data):
    whole = _framed(framer(), error, data, len(data) + 1)
    assert _framed(framer(), error, data, 1 + len(data) % 7) == whole
    return whole


def openflow(data):
    for frame in _same_however_it_is_cut(wire.Framer, ProtocolError, data):
        with suppress(ProtocolError):
            replies.check_hello(frame)
    for parse in _PARSERS:
        with suppress(ProtocolError):
            parse(data)


def ovsdb(data):
    for envelope in _same_however_it_is_cut(jsonrpc.Framer, OvsdbError, data):
        jsonrpc.describe_error(envelope.error)
        jsonrpc.encode_reply(envelope.id, envelope.params)


def state(data):
    with suppress(InvalidState):
        salvage_document(data)
    try:
        objects = read_documents([("fuzzed", data)]).objects
    except InvalidState as error:
        assert error.problems
        str(error).encode()
    else:
        again = read_documents([("written", encode_document(objects))]).objects
        assert sorted(again, key=repr) == sorted(objects, key=repr)


def _openflow_seeds():
    match = encode_match([fields.IN_PORT.eq(1), fields.ETH_TYPE.eq(0x800), fields.CT_MARK.eq(1, 1)])
    body = wire.padded(pack("!HH", 1, 4 + len(match)) + match) + pack("!HH4x", 0, 4)
    properties = wire.padded(pack("!HH", 0, 9) + b"frame") + pack("!HH", 6, 4 + len(match)) + match
    return [
        match,
        pack("!H22x", 24 + len(body)) + body,
        pack("!II", wire.NICIRA, 30) + properties,
        pack("!HHI", 24, 9, 1) + pack("!HHII4x", 1, 16, 100, 0),
        wire.message(wire.Kind.HELLO, pack("!HHI", 1, 8, 64))
        + wire.message(wire.Kind.ERROR, match),
    ]


def _ovsdb_seeds():
    return [
        b'{"id":1,"result":[{"rows":[{"name":"a\\"}{"}]}],"error":null} {"id":2,"error":"no"}',
        b'{"id":"echo","method":"echo","params":[1.5,"\\u00e9"]}\n{"error":{"error":"x"}}',
    ]


def _state_seeds():
    text = (Path(__file__).parents[1] / "tests/fixtures/format-1/state.yaml").read_bytes()
    return [
        text,
        encode_document(read_documents([("seed", text)]).objects),
        b"networks: [&n {id: n}, {<<: *n, id: m}]\n---\naddress_groups: [{id: a, addresses: []}]",
        b'{"security_groups":[{"id":"g","security_group_rules":[{"direction":"egress"}]}]}',
    ]


TARGETS = {
    "openflow": (openflow, _openflow_seeds),
    "ovsdb": (ovsdb, _ovsdb_seeds),
    "state": (state, _state_seeds),
}
