"""Port pairs, their groups, flow classifiers and port chains, in the fields of Neutron's API."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from portwright.model import Ethertype, Id, IpPrefix, IpProtocol, Key, Object, Port, parse_protocol
from portwright.pipeline import PORTED, parse_prefix

_PortNumber = Annotated[int, Meta(ge=0, le=0xFFFF)]
_Correlation = Literal["mpls", "nsh"]


class ServiceFunctionParameters(Struct, frozen=True, omit_defaults=True):
    """How a port pair's appliance is to be used."""

    correlation: _Correlation | None = None
    weight: Annotated[int, Meta(ge=0, le=0xFFFF)] = 1

    def __post_init__(self) -> None:
        if self.correlation is not None:
            raise ValueError(
                f"correlation: appliances that read {self.correlation} headers are not supported"
            )


class PortPair(Object, frozen=True):
    """An appliance: the port on which it gets packets, and the one on which it passes them on."""

    section = "port_pairs"
    noun = "port pair"

    ingress: Id
    egress: Id
    service_function_parameters: ServiceFunctionParameters = ServiceFunctionParameters()

    def references(self) -> Mapping[Key, str]:
        return {(Port.section, self.egress): "egress", (Port.section, self.ingress): "ingress"}


class GroupParameters(Struct, frozen=True, omit_defaults=True):
    """How a group's traffic is shared between its port pairs."""

    lb_fields: tuple[str, ...] = ()
    ppg_n_tuple_mapping: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if set(self.lb_fields) not in (set(), {"ip_src", "ip_dst"}):
            raise ValueError(
                "lb_fields: only [ip_src, ip_dst] is supported; leave it out to share by connection"
            )
        if any((self.ppg_n_tuple_mapping or {}).values()):
            raise ValueError(
                "ppg_n_tuple_mapping: appliances that translate addresses are not supported"
            )


class PortPairGroup(Object, frozen=True):
    """Appliances that do the same job, and share the traffic."""

    section = "port_pair_groups"
    noun = "port pair group"
    ignored = ("group_id",)

    port_pairs: tuple[Id, ...] = ()
    port_pair_group_parameters: GroupParameters = GroupParameters()
    tap_enabled: bool = False

    def __post_init__(self) -> None:
        _check_distinct("port_pairs", self.port_pairs)
        if self.tap_enabled:
            raise ValueError("tap_enabled: is not supported; use a tap flow to copy traffic")

    def references(self) -> Mapping[Key, str]:
        return {(PortPair.section, id_): "port_pairs" for id_ in self.port_pairs}


class FlowClassifier(Object, frozen=True):
    """Which of a port's packets enter a chain."""

    section = "flow_classifiers"
    noun = "flow classifier"

    logical_source_port: Id
    logical_destination_port: Id | None = None
    ethertype: Ethertype = "IPv4"
    protocol: IpProtocol = None
    source_ip_prefix: IpPrefix | None = None
    destination_ip_prefix: IpPrefix | None = None
    source_port_range_min: _PortNumber | None = None
    source_port_range_max: _PortNumber | None = None
    destination_port_range_min: _PortNumber | None = None
    destination_port_range_max: _PortNumber | None = None
    l7_parameters: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.l7_parameters:
            raise ValueError("l7_parameters: are not supported")
        protocol = self.protocol_number
        for end, prefix, ports in (
            ("source", self.source_ip_prefix, self.source_ports),
            ("destination", self.destination_ip_prefix, self.destination_ports),
        ):
            if prefix is not None and parse_prefix(prefix).version != self.version:
                raise ValueError(f"{end}_ip_prefix: {prefix} is not of ethertype {self.ethertype}")
            if ports is not None and protocol not in PORTED:
                raise ValueError(f"protocol: must be tcp, udp or sctp to match a {end} port")
            if ports is not None and ports[0] > ports[1]:
                raise ValueError(f"{end}_port_range_min: is above {end}_port_range_max")

    @property
    def version(self) -> int:
        return 4 if self.ethertype == "IPv4" else 6

    @property
    def protocol_number(self) -> int | None:
        """`icmp` means ICMPv6 in an IPv6 classifier."""
        return parse_protocol(self.protocol or "any", self.ethertype)

    @property
    def source_ports(self) -> tuple[int, int] | None:
        return _range(self.source_port_range_min, self.source_port_range_max)

    @property
    def destination_ports(self) -> tuple[int, int] | None:
        return _range(self.destination_port_range_min, self.destination_port_range_max)

    def references(self) -> Mapping[Key, str]:
        ends = {
            self.logical_destination_port: "logical_destination_port",
            self.logical_source_port: "logical_source_port",
        }
        return {(Port.section, id_): field for id_, field in ends.items() if id_}


class ChainParameters(Struct, frozen=True, omit_defaults=True):
    """Whether replies take a chain backwards. No header is added, whatever `correlation` says."""

    correlation: _Correlation = "mpls"
    symmetric: bool = False


class PortChain(Object, frozen=True):
    """The groups that its classifiers' packets pass, in order."""

    section = "port_chains"
    noun = "port chain"
    ignored = ("chain_id",)

    port_pair_groups: tuple[Id, ...]
    flow_classifiers: tuple[Id, ...] = ()
    chain_parameters: ChainParameters = ChainParameters()

    def __post_init__(self) -> None:
        if not self.port_pair_groups:
            raise ValueError("port_pair_groups: is empty")
        _check_distinct("port_pair_groups", self.port_pair_groups)
        _check_distinct("flow_classifiers", self.flow_classifiers)

    def references(self) -> Mapping[Key, str]:
        groups = {(PortPairGroup.section, g): "port_pair_groups" for g in self.port_pair_groups}
        return groups | {
            (FlowClassifier.section, id_): "flow_classifiers" for id_ in self.flow_classifiers
        }


def _range(low: int | None, high: int | None) -> tuple[int, int] | None:
    """As in networking-sfc, a bound that is missing or 0 is open."""
    return (low or 1, high or 0xFFFF) if low or high else None


def _check_distinct(field: str, ids: tuple[str, ...]) -> None:
    seen = set()
    for id_ in ids:
        if id_ in seen:
            raise ValueError(f"{field}: lists {id_} twice")
        seen.add(id_)
