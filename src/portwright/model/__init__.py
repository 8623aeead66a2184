"""Networks, ports, groups and rules as typed values; reading and validating them."""

from . import limits
from .consistency import check_change, port_warnings
from .dhcp_options import NEXT_SERVER, EncodedOption, encode_domains, encode_option, encode_routes
from .errors import InvalidState, Problem, printable
from .kinds import NOUNS, TYPES, key_of, register_kind
from .objects import (
    DIRECTIONS,
    TIERS,
    AddressGroup,
    AddressPair,
    DhcpOption,
    Direction,
    Ethertype,
    FixedIp,
    HostRoute,
    Key,
    Kind,
    Network,
    Object,
    Port,
    Rule,
    RuleAction,
    Scope,
    SecurityGroup,
    StateObject,
    Subnet,
    Tier,
)
from .protocols import PROTOCOLS, parse_protocol, protocol_name
from .qos import (
    BandwidthLimitRule,
    DscpMarkingRule,
    MinimumBandwidthRule,
    MinimumPacketRateRule,
    PacketRateLimitRule,
    QosPolicy,
    QosRule,
)
from .state import Change, State
from .statefile.annotated import Id, IpAddress, IpPrefix, IpProtocol, MacAddress
from .statefile.lenient import (
    decode_object,
    parse_document_leniently,
    parse_leniently,
    parse_rule_leniently,
)
from .statefile.read import Document, encode_document, read_documents
from .statefile.sections import json_schema

# The first release had these names.
salvage = parse_leniently
salvage_document = parse_document_leniently
salvage_rule = parse_rule_leniently

__all__ = [
    "DIRECTIONS",
    "NEXT_SERVER",
    "NOUNS",
    "PROTOCOLS",
    "TIERS",
    "TYPES",
    "AddressGroup",
    "AddressPair",
    "BandwidthLimitRule",
    "Change",
    "DhcpOption",
    "Direction",
    "Document",
    "DscpMarkingRule",
    "EncodedOption",
    "Ethertype",
    "FixedIp",
    "HostRoute",
    "Id",
    "InvalidState",
    "IpAddress",
    "IpPrefix",
    "IpProtocol",
    "Key",
    "Kind",
    "MacAddress",
    "MinimumBandwidthRule",
    "MinimumPacketRateRule",
    "Network",
    "Object",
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
    "Subnet",
    "Tier",
    "check_change",
    "decode_object",
    "encode_document",
    "encode_domains",
    "encode_option",
    "encode_routes",
    "json_schema",
    "key_of",
    "limits",
    "parse_document_leniently",
    "parse_leniently",
    "parse_protocol",
    "parse_rule_leniently",
    "port_warnings",
    "printable",
    "protocol_name",
    "read_documents",
    "register_kind",
    "salvage",
    "salvage_document",
    "salvage_rule",
]
