"""OpenFlow 1.5 for Open vSwitch: flows as values, their text and wire forms, and the connection.

Everything is encoded as the switch itself encodes it, so what it dumps can be compared with what
we want by bytes alone. Fields are in `fields` and actions in `actions`.
"""

from . import actions, fields
from .actions import CLEAR_IN_PORT, Action, encode_instructions, format_actions
from .connection import Connection
from .errors import ProtocolError, Rejected
from .fields import Bits, Field, Term
from .match import decode_match, encode_match
from .messages import (
    GroupSpec,
    MeterSpec,
    add_flow,
    add_meter,
    delete_flow,
    delete_flows,
    delete_group,
    delete_meter,
    flow_key,
    flush_zone,
    modify_meter,
    packet_out,
    put_group,
    split_key,
)
from .prerequisites import missing_prerequisite
from .replies import FlowEntry, PacketIn
from .text import format_match, format_term
from .wire import Message

__all__ = [
    "CLEAR_IN_PORT",
    "Action",
    "Bits",
    "Connection",
    "Field",
    "FlowEntry",
    "GroupSpec",
    "Message",
    "MeterSpec",
    "PacketIn",
    "ProtocolError",
    "Rejected",
    "Term",
    "actions",
    "add_flow",
    "add_meter",
    "decode_match",
    "delete_flow",
    "delete_flows",
    "delete_group",
    "delete_meter",
    "encode_instructions",
    "encode_match",
    "fields",
    "flow_key",
    "flush_zone",
    "format_actions",
    "format_match",
    "format_term",
    "missing_prerequisite",
    "modify_meter",
    "packet_out",
    "put_group",
    "split_key",
]
