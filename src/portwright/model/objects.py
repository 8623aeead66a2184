"""The objects of the desired state, as immutable values in Neutron's field names.

Values are canonical: MAC addresses are lower case, prefixes are masked and carry their length,
protocols are numbers, and a wildcard is always `None`. Encoded as JSON, an object is valid
state-file input again.

A `fault` is the reason why an object could not be understood. Only sources that cannot refuse
their input set it, and whatever carries one fails closed.
"""

from collections.abc import Iterable, Mapping
from ipaddress import ip_address, ip_network
from typing import Any, ClassVar, Literal, TypeAlias

from msgspec import Struct, field

# The section that a kind of object has in a state file, such as "ports".
Kind: TypeAlias = str
Key: TypeAlias = tuple[Kind, str]
# What only one object may have: a port's MAC address on its network, or a network's segment.
Claim: TypeAlias = tuple[str, str | None, str | int | None]
Direction: TypeAlias = Literal["ingress", "egress"]
Ethertype: TypeAlias = Literal["IPv4", "IPv6"]
RuleAction: TypeAlias = Literal["allow", "deny"]
Tier: TypeAlias = Literal["hardening", "connection", "block", "allow", "default"]
# `local`, or the name of one of the drivers in `portwright.network_types`.
NetworkType: TypeAlias = str
_REPLICATED_OWNERS = (
    "network:ha_router_replicated_interface",
    "network:router_centralized_snat",
    "network:router_gateway",
)
Ipv6Mode: TypeAlias = Literal["slaac", "dhcpv6-stateful", "dhcpv6-stateless"]

DIRECTIONS: tuple[Direction, ...] = ("ingress", "egress")
TIERS: tuple[Tier, ...] = ("hardening", "connection", "block", "allow", "default")


class _Value(Struct, frozen=True, omit_defaults=True):
    """An immutable value, whose defaults are left out when it is encoded."""


class _Stored(_Value, frozen=True):
    """What every kind of object declares, whether it is the core's or a feature's."""

    section: ClassVar[Kind]
    noun: ClassVar[str]
    ignored: ClassVar[tuple[str, ...]] = ()
    in_files: ClassVar[bool] = True

    id: str

    def __init_subclass__(cls, **options: Any) -> None:
        # An object with a fault must be able to exist, so that it can fail closed.
        super().__init_subclass__(**options)
        if check := vars(cls).get("__post_init__"):
            setattr(cls, "__post_init__", lambda self: self.fault or check(self))  # noqa: B010

    def references(self) -> Mapping[Key, str]:
        """The objects that must exist for this one, each with the first field that names it."""
        return {}


class Object(_Stored, frozen=True, kw_only=True):
    """The base of a feature's kind of object. A subclass adds annotated fields, and sets:

    - `section`: its key in a state file, such as "tap_flows".
    - `noun`: what messages and commands call one, such as "tap flow".
    - `ignored`: keys that a file may have and that mean nothing here.
    - `in_files`: False if only the feature writes such objects. They are stored, but no file holds
      them, `apply --prune` leaves them, and they keep nothing from being removed.

    `__post_init__` may raise `ValueError("field: cause")`. It does not run for an object with a
    `fault`, whose unreadable fields are empty.
    """

    name: str = ""
    project_id: str = ""
    fault: str | None = None


class Network(_Stored, frozen=True):
    """A layer 2 network, and the segment that carries it between hosts."""

    section = "networks"
    noun = "network"

    name: str = ""
    project_id: str = ""
    network_type: NetworkType = field(default="local", name="provider:network_type")
    physical_network: str | None = field(default=None, name="provider:physical_network")
    segmentation_id: int | None = field(default=None, name="provider:segmentation_id")
    mtu: int | None = None
    admin_state_up: bool = True
    qos_policy_id: str | None = None
    fault: str | None = None
    dns_domain: str = ""
    # What its source asks for and the agent does not do, though the object works without it.
    warning: str | None = None

    def references(self) -> Mapping[Key, str]:
        return _qos_reference(self.qos_policy_id)


class AddressGroup(_Stored, frozen=True):
    """A named set of prefixes, for rules to refer to."""

    section = "address_groups"
    noun = "address group"

    name: str = ""
    project_id: str = ""
    addresses: tuple[str, ...] = ()
    fault: str | None = None


class Rule(_Value, frozen=True, gc=False):
    """A rule of a security group.

    For ICMP, `port_range_min` is the type and `port_range_max` the code.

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


class SecurityGroup(_Stored, frozen=True):
    """A set of rules, and the name of the set of ports that list it.

    A `partial` group is still being fetched from its source. No file can say so.
    """

    section = "security_groups"
    noun = "security group"

    name: str = ""
    project_id: str = ""
    stateful: bool = True
    provider: bool = False
    tier: Tier = "allow"
    apply_to: Literal["all"] | Scope | None = None
    rules: tuple[Rule, ...] = field(default=(), name="security_group_rules")
    fault: str | None = None
    partial: bool = False

    def references(self) -> Mapping[Key, str]:
        networks = self.apply_to.networks if isinstance(self.apply_to, Scope) else ()
        found = {("networks", network): "apply_to.networks" for network in networks}
        for index, rule in enumerate(self.rules):
            if rule.remote_group_id is not None:
                key, name = ("security_groups", rule.remote_group_id), "remote_group_id"
            elif (addresses := rule.remote_address_group_id) is not None:
                key, name = ("address_groups", addresses), "remote_address_group_id"
            else:
                continue
            if key not in found:
                found[key] = f"security_group_rules[{index}].{name}"
        return found


class HostRoute(_Value, frozen=True):
    """A route for guests. A `nexthop` of all zeros means that the destination is on the link."""

    destination: str
    nexthop: str


class Subnet(_Stored, frozen=True):
    """A prefix of a network, and what its guests are told when they ask for an address."""

    section = "subnets"
    noun = "subnet"

    network_id: str
    cidr: str
    name: str = ""
    project_id: str = ""
    enable_dhcp: bool = True
    gateway_ip: str | None = None
    dns_nameservers: tuple[str, ...] = ()
    host_routes: tuple[HostRoute, ...] = ()
    ipv6_ra_mode: Ipv6Mode | None = None
    ipv6_address_mode: Ipv6Mode | None = None
    fault: str | None = None

    @property
    def ip_version(self) -> int:
        return 6 if ":" in self.cidr else 4

    def holds(self, address: str) -> bool:
        return ip_address(address) in ip_network(self.cidr)

    def references(self) -> Mapping[Key, str]:
        return {("networks", self.network_id): "network_id"}


class FixedIp(_Value, frozen=True):
    """An address of a port. The subnet that it names need not be defined."""

    ip_address: str
    subnet_id: str | None = None

    def subnet_among(self, subnets: Iterable[Subnet]) -> Subnet | None:
        """Of the subnets of the port's network, the one that it names, or else that holds it."""
        holders = [subnet for subnet in subnets if subnet.holds(self.ip_address)]
        return min(holders, key=lambda s: (s.id != self.subnet_id, s.id), default=None)


class DhcpOption(_Value, frozen=True):
    """One of a port's `extra_dhcp_opts`, as it was written. `encode_option` checks and reads it."""

    opt_name: str
    opt_value: str
    ip_version: int = 4


class AddressPair(_Value, frozen=True):
    """A further source that a port may send from.

    `ip_address` is a prefix. Without a `mac_address`, the port's own applies.
    """

    ip_address: str
    mac_address: str | None = None

    @property
    def usable(self) -> bool:
        """False with a multicast MAC, which Neutron accepts although no frame can come from one."""
        return self.mac_address is None or not int(self.mac_address[:2], 16) & 1


class Port(_Stored, frozen=True):
    """A guest's place on a network: its addresses, its groups and its binding."""

    section = "ports"
    noun = "port"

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
    device_id: str = ""
    dns_name: str = ""
    extra_dhcp_opts: tuple[DhcpOption, ...] = ()
    # Under Neutron a host may have several segments of one network. Each further one is a network
    # object of its own, which its ports name here. No file can.
    segment: str | None = None
    # What its source asks for and the agent does not do, though the object works without it.
    warning: str | None = None

    @property
    def broadcast_domain(self) -> str:
        """The id of the network object that the port is wired to."""
        return self.segment or self.network_id

    @property
    def trusted(self) -> bool:
        """Whether the port belongs to the infrastructure, and so is never filtered."""
        return self.device_owner.startswith("network:")

    @property
    def replicated(self) -> bool:
        """Whether the port may stand on several hosts at once, as a highly available router's do.
        Nothing tells such a router's gateway and SNAT ports from a plain router's."""
        return self.device_owner in _REPLICATED_OWNERS

    def references(self) -> Mapping[Key, str]:
        groups = {("security_groups", id_): "security_groups" for id_ in self.security_groups}
        network = {
            ("networks", id_): "network_id" for id_ in (self.network_id, self.broadcast_domain)
        }
        return network | groups | _qos_reference(self.qos_policy_id)


def _qos_reference(id_: str | None) -> dict[Key, str]:
    return {} if id_ is None else {("qos_policies", id_): "qos_policy_id"}


StateObject: TypeAlias = Network | Subnet | AddressGroup | SecurityGroup | Port | Object


def claim(value: StateObject) -> Claim | None:
    if isinstance(value, Port):
        return "mac", value.network_id, value.mac_address
    if isinstance(value, Network) and value.network_type != "local":
        return value.network_type, value.physical_network, value.segmentation_id
    return None


def index_keys(value: StateObject) -> set[Key | Claim]:
    """All that `State.users_of` finds the object by."""
    keys: set[Key | Claim] = {*value.references()}
    if (claimed := claim(value)) is not None:
        keys.add(claimed)
    if isinstance(value, Port):
        keys.update(("ip", value.network_id, fixed.ip_address) for fixed in value.fixed_ips)
        keys.update(
            ("in subnet", fixed.subnet_id, None) for fixed in value.fixed_ips if fixed.subnet_id
        )
        if value.extra_dhcp_opts:
            keys.add(("dhcp options", value.network_id, None))
    return keys
