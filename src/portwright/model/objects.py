"""The objects of the desired state, as immutable values in Neutron's field names.

Values are canonical: MAC addresses are lower case, prefixes are masked and carry their length,
protocols are numbers, and a wildcard is always `None`. Encoded as JSON, an object is valid
state-file input again.

A `fault` is the reason why an object could not be understood. Only sources that cannot refuse
their input set it, and whatever carries one fails closed.
"""

from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

Direction: TypeAlias = Literal["ingress", "egress"]
Ethertype: TypeAlias = Literal["IPv4", "IPv6"]
RuleAction: TypeAlias = Literal["allow", "deny"]
Tier: TypeAlias = Literal["hardening", "connection", "block", "allow", "default"]
NetworkType: TypeAlias = Literal["local", "flat", "vlan", "vxlan"]

DIRECTIONS: tuple[Direction, ...] = ("ingress", "egress")
TIERS: tuple[Tier, ...] = ("hardening", "connection", "block", "allow", "default")


class _Value(Struct, frozen=True, omit_defaults=True):
    pass


class Network(_Value, frozen=True):
    id: str
    name: str = ""
    project_id: str = ""
    network_type: NetworkType = field(default="local", name="provider:network_type")
    physical_network: str | None = field(default=None, name="provider:physical_network")
    segmentation_id: int | None = field(default=None, name="provider:segmentation_id")
    mtu: int | None = None
    admin_state_up: bool = True
    qos_policy_id: str | None = None
    fault: str | None = None


class AddressGroup(_Value, frozen=True):
    id: str
    name: str = ""
    project_id: str = ""
    addresses: tuple[str, ...] = ()
    fault: str | None = None


class Rule(_Value, frozen=True, gc=False):
    """For ICMP, `port_range_min` is the type and `port_range_max` the code.

    A rule with a `fault` keeps the fields that could be read, and has wildcards for the others.
    """

    direction: Direction
    ethertype: Ethertype = "IPv4"
    protocol: int | None = None
    port_range_min: int | None = None
    port_range_max: int | None = None
    remote_ip_prefix: str | None = None
    remote_group_id: str | None = None
    remote_address_group_id: str | None = None
    action: RuleAction = "allow"
    provider: bool = False
    id: str | None = None
    fault: str | None = None


class Scope(_Value, frozen=True):
    """The ports on any of these networks, or of any of these projects."""

    networks: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()


class SecurityGroup(_Value, frozen=True):
    """A `partial` group is still being fetched from its source. No file can say so."""

    id: str
    name: str = ""
    project_id: str = ""
    stateful: bool = True
    provider: bool = False
    tier: Tier = "allow"
    apply_to: Literal["all"] | Scope | None = None
    rules: tuple[Rule, ...] = field(default=(), name="security_group_rules")
    fault: str | None = None
    partial: bool = False


class DscpMarkingRule(_Value, frozen=True, tag_field="type", tag="dscp_marking"):
    dscp_mark: int


class BandwidthLimitRule(_Value, frozen=True, tag_field="type", tag="bandwidth_limit"):
    max_kbps: int
    max_burst_kbps: int = 0
    direction: Direction = "egress"


class PacketRateLimitRule(_Value, frozen=True, tag_field="type", tag="packet_rate_limit"):
    max_kpps: int
    max_burst_kpps: int = 0
    direction: Direction = "egress"


QosRule: TypeAlias = DscpMarkingRule | BandwidthLimitRule | PacketRateLimitRule


class QosPolicy(_Value, frozen=True):
    id: str
    name: str = ""
    project_id: str = ""
    rules: tuple[QosRule, ...] = ()
    fault: str | None = None


class FixedIp(_Value, frozen=True):
    ip_address: str


class AddressPair(_Value, frozen=True):
    """`ip_address` is a prefix. Without a `mac_address`, the port's own applies."""

    ip_address: str
    mac_address: str | None = None


class Port(_Value, frozen=True):
    id: str
    network_id: str
    mac_address: str
    name: str = ""
    project_id: str = ""
    fixed_ips: tuple[FixedIp, ...] = ()
    allowed_address_pairs: tuple[AddressPair, ...] = ()
    security_groups: tuple[str, ...] = ()
    port_security_enabled: bool = True
    admin_state_up: bool = True
    device_owner: str = ""
    qos_policy_id: str | None = None
    host_id: str | None = field(default=None, name="binding:host_id")
    vnic_type: str = field(default="normal", name="binding:vnic_type")
    profile: dict[str, Any] = field(default_factory=dict, name="binding:profile")
    vif_type: str | None = field(default=None, name="binding:vif_type")
    vif_details: dict[str, Any] = field(default_factory=dict, name="binding:vif_details")
    fault: str | None = None

    @property
    def trusted(self) -> bool:
        """Whether the port belongs to the infrastructure, and so is never filtered."""
        return self.device_owner.startswith("network:")


StateObject: TypeAlias = Network | AddressGroup | SecurityGroup | QosPolicy | Port
