"""Each target feeds bytes to one parser, and raises if it fails in any but its declared way."""

from contextlib import suppress
from pathlib import Path
from struct import pack

from portwright.features.dhcp import frames as dhcp_frames
from portwright.features.dhcp.function import DhcpResponder
from portwright.features.dhcp.service import Lease, Service
from portwright.model import (
    DhcpOption,
    InvalidState,
    Network,
    Port,
    Subnet,
    encode_document,
    encode_option,
    parse_document_leniently,
    read_documents,
)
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
from portwright.pipeline import Answer, BoundPort, PacketEvent
from portwright.policy import PolicyIndex
from tests.features.dhcp import messages
from tests.support.states import A6, A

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
        parse_document_leniently(data)
    try:
        objects = read_documents([("fuzzed", data)]).objects
    except InvalidState as error:
        assert error.problems
        str(error).encode()
    else:
        again = read_documents([("written", encode_document(objects))]).objects
        assert sorted(again, key=repr) == sorted(objects, key=repr)


def _served_port():
    port, four, six = (
        Port("a", "n", A.mac),
        Subnet("4", "n", "10.0.0.0/8"),
        Subnet("6", "n", "::/0"),
    )
    service = Service((Lease(A.ip, four),), (Lease(A6.ip, six),), (six,))
    return BoundPort(port, Network("n"), PolicyIndex().policy(port), data=(service,))


_SERVED = _served_port()


def dhcp(data):
    """Any frame gets no answer, or a whole datagram that fits the link."""
    for topic in ("v4", "v6"):
        for reply in DhcpResponder().on_packet(PacketEvent(topic, data, _SERVED, None, None)):
            if isinstance(reply, Answer):
                assert len(reply.frame) <= 1514
                dhcp_frames.read_udp(reply.frame)


def dhcp_option(data):
    name, _, value = data.decode(errors="replace").partition("=")
    for version in (4, 6):
        try:
            assert len(encode_option(DhcpOption(name, value, version)).value) <= 255
        except ValueError as error:
            assert str(error).startswith(("opt_name: ", "opt_value: "))


def _dhcp_seeds():
    server = 2, b"\0\3\0\1" + DhcpResponder().settings.mac
    options = {50: messages.packed(A.ip), 55: b"\1\3y", 57: b"\5\0", 61: b"me", 77: b"iPXE"}
    return [
        *(messages.request4(A, type_, options) for type_ in (1, 3, 4, 8)),
        *(messages.request6(A6, type_, messages.association(A6.ip)) for type_ in (1, 4, 6, 11)),
        messages.request6(A6, messages.RENEW, server, messages.association("::2"), (25, bytes(12))),
    ]


def _dhcp_option_seeds():
    return b"""tag:!ipxe,67=boot 121=10.0.0.0/8,10.0.0.1 mtu=1400 domain-search=a.b,c 224=01:ff
        dns-server=[::1],::2 bootfile-param=a,b ntp-server=10.0.0.1""".split()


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
    "dhcp": (dhcp, _dhcp_seeds),
    "dhcp-option": (dhcp_option, _dhcp_option_seeds),
    "openflow": (openflow, _openflow_seeds),
    "ovsdb": (ovsdb, _ovsdb_seeds),
    "state": (state, _state_seeds),
}
