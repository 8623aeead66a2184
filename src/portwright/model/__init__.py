"""Networks, ports, groups and rules as typed values; reading and validating them."""

from . import limits
from .consistency import check_change
from .errors import InvalidState, Problem, printable
from .objects import (
    DIRECTIONS,
    TIERS,
    AddressGroup,
    AddressPair,
    BandwidthLimitRule,
    Direction,
    DscpMarkingRule,
    Ethertype,
    FixedIp,
    Network,
    PacketRateLimitRule,
    Port,
    QosPolicy,
    QosRule,
    Rule,
    RuleAction,
    Scope,
    SecurityGroup,
    StateObject,
    Tier,
)
from .protocols import PROTOCOLS, parse_protocol, protocol_name
from .state import NOUNS, TYPES, Change, Key, Kind, State, key_of
from .statefile.lenient import salvage, salvage_document, salvage_rule
from .statefile.read import Document, encode_document, read_documents
from .statefile.schema import json_schema

__all__ = [
    "DIRECTIONS",
    "NOUNS",
    "PROTOCOLS",
    "TIERS",
    "TYPES",
    "AddressGroup",
    "AddressPair",
    "BandwidthLimitRule",
    "Change",
    "Direction",
    "Document",
    "DscpMarkingRule",
    "Ethertype",
    "FixedIp",
    "InvalidState",
    "Key",
    "Kind",
    "Network",
    "PacketRateLimitRule",
    "Port",
    "Problem",
    "QosPolicy",
    "QosRule",
    "Rule",
    "RuleAction",
    "Scope",
    "SecurityGroup",
    "State",
    "StateObject",
    "Tier",
    "check_change",
    "encode_document",
    "json_schema",
    "key_of",
    "limits",
    "parse_protocol",
    "printable",
    "protocol_name",
    "read_documents",
    "salvage",
    "salvage_document",
    "salvage_rule",
]
