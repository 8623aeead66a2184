"""The values of a QoS policy. They are here because `portwright.model` has always exported them.

The QoS feature registers the kind and gives it its meaning.
"""

from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, Struct

from .limits import MAX_RULES_PER_QOS_POLICY
from .objects import Direction, Object

Rate: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]
DscpMark: TypeAlias = Literal[
    0, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 44, 46, 48, 56
]


class _Rule(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """A rule of a QoS policy. Its `type` in a file says which."""

    ignored: ClassVar[tuple[str, ...]] = ("id", "project_id", "qos_policy_id", "tenant_id")


class DscpMarkingRule(_Rule, frozen=True, tag="dscp_marking"):
    """A rule that marks a port's outgoing IP packets."""

    dscp_mark: DscpMark


class BandwidthLimitRule(_Rule, frozen=True, tag="bandwidth_limit"):
    """A limit in kilobits a second."""

    max_kbps: Rate
    max_burst_kbps: Rate = 0
    direction: Direction = "egress"


class PacketRateLimitRule(_Rule, frozen=True, tag="packet_rate_limit"):
    """A limit in thousands of packets a second."""

    max_kpps: Rate
    max_burst_kpps: Rate = 0
    direction: Direction = "egress"


class MinimumBandwidthRule(_Rule, frozen=True, tag="minimum_bandwidth"):
    """A guarantee in kilobits a second."""

    min_kbps: Rate
    direction: Direction = "egress"


class MinimumPacketRateRule(_Rule, frozen=True, tag="minimum_packet_rate"):
    """A guarantee in thousands of packets a second."""

    min_kpps: Rate
    direction: Literal["egress", "ingress", "any"] = "egress"


QosRule: TypeAlias = (
    DscpMarkingRule
    | BandwidthLimitRule
    | PacketRateLimitRule
    | MinimumBandwidthRule
    | MinimumPacketRateRule
)


class QosPolicy(Object, frozen=True):
    """Rules for the ports that name the policy, or whose network does."""

    section = "qos_policies"
    noun = "QoS policy"
    ignored = ("is_default", "shared")

    # Repeated so that they can be given by position.
    name: str = ""
    project_id: str = ""
    rules: Annotated[tuple[QosRule, ...], Meta(max_length=MAX_RULES_PER_QOS_POLICY)] = ()

    def __post_init__(self) -> None:
        kinds = [(getattr(r, "direction", "egress"), r.__struct_config__.tag) for r in self.rules]
        for direction, tag in kinds:
            if kinds.count((direction, tag)) > 1:
                raise ValueError(f"rules: has more than one {direction} {tag} rule")
