"""Declares each kind of object: its fields, Neutron's other fields, and how they must agree."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from portwright.model import addresses, limits, scalars
from portwright.model.errors import printable, quote
from portwright.model.kinds import TYPES, file_sections
from portwright.model.objects import (
    TIERS,
    AddressGroup,
    AddressPair,
    DhcpOption,
    FixedIp,
    HostRoute,
    Ipv6Mode,
    Kind,
    Network,
    Port,
    Scope,
    SecurityGroup,
    StateObject,
    Subnet,
)
from portwright.network_types import is_tunnelled, type_driver, type_names

from .annotated import object_record
from .fields import (
    BOOLEAN,
    COMMON,
    FREE_FORM,
    HOST_ADDRESS,
    ID,
    MAC_ADDRESS,
    PREFIX,
    STANDARD_KEYS,
    TEXT,
    make,
    number,
    one_of,
    one_of_numbers,
    settle_project,
)
from .rules import RuleList, read_rules
from .shapes import (
    UNREADABLE,
    IfReadable,
    ListOf,
    Nullable,
    OnlyNull,
    Path,
    Reading,
    Record,
    Scalar,
    Schema,
    Shape,
    Values,
    readable,
)

_TYPE, _PHYSNET, _SEGMENT = (
    "provider:network_type",
    "provider:physical_network",
    "provider:segmentation_id",
)
_STAND_INS = {"id": "", "network_id": "", "mac_address": "00:00:00:00:00:00", "cidr": "0.0.0.0/32"}


def _part(
    cls: type[Struct], fields: Mapping[str, Shape], required: str, ignored: Iterable[str] = ()
) -> Record:
    """An entry of one of an object's lists, which is left out unless all of it is readable."""

    def build(values: Values, path: Path, reading: Reading) -> Any:
        return UNREADABLE if UNREADABLE in values.values() else make(cls, values)

    return Record(fields, build, required=required.split(), ignored=ignored)


def _object(
    cls: type[StateObject],
    fields: Mapping[str, Shape],
    *,
    settle: Callable[[Values, Path, Reading], None] | None = None,
    required: Iterable[str] = (),
    ignored: str,
) -> Record:
    def build(values: Values, path: Path, reading: Reading) -> StateObject:
        if settle:
            settle(values, path, reading)
        return make(cls, _STAND_INS | settle_project(readable(values), path, reading))

    return Record(
        {**COMMON, **fields},
        build,
        required=["id", *required],
        ignored=[*STANDARD_KEYS, *ignored.split()],
    )


class _NetworkType:
    """The shape of `provider:network_type`.

    The installed types are looked up only when one is read, since that takes time.
    """

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        try:
            name = "local" if raw == "local" else scalars.word(raw, type_names())
            if name != "local":
                type_driver(name)
        except (ValueError, LookupError) as error:
            return reading.error(path, str(error))
        return name

    def schema(self) -> Schema:
        return one_of(*type_names()).schema()


def _settle_network(values: Values, path: Path, reading: Reading) -> None:
    since = len(reading.errors)
    type_ = values.get(_TYPE, "local")
    leaves = type_ not in ("local", UNREADABLE)
    highest = type_driver(type_).highest_id if leaves else 0
    needs = {_PHYSNET: leaves and not is_tunnelled(type_), _SEGMENT: highest > 0}
    for key, needed in needs.items():
        if type_ is not UNREADABLE and needed != (key in values):
            cause = "is required for" if needed else "has no meaning on"
            reading.error((*path, key), f"{cause} a {type_} network")
    segment = values.get(_SEGMENT)
    if highest and isinstance(segment, int) and segment > highest:
        reading.error((*path, _SEGMENT), f"{segment} is not between 1 and {highest}")
    segment_values = (type_, values.get(_PHYSNET), segment)
    if len(reading.errors) > since or UNREADABLE in segment_values:
        # A network whose segment is in doubt is connected to none.
        values.update(dict.fromkeys((_TYPE, _PHYSNET, _SEGMENT), UNREADABLE))


def _mtu(raw: object) -> int | None:
    # Old Neutron databases have 0 for "not known".
    return scalars.integer(raw, 68, 65535) if raw not in (0, "0") or raw is False else None


def _settle_group(values: Values, path: Path, reading: Reading) -> None:
    key = "security_group_rules"
    values[key] = read_rules(values.get(key, []), values["id"], (*path, key), reading)


class _ApplyTo:
    """The shape of `apply_to`: the word `all`, or lists of networks and projects."""

    _all = one_of("all")
    _ids = ListOf(ID, limits.MAX_SCOPE_ENTRIES)
    _scope = Record({"networks": _ids, "projects": _ids}, lambda values, *_: Scope(**values))

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        if isinstance(raw, str) and raw.strip().lower() == "all":
            return "all"
        if not isinstance(raw, Mapping):
            cause = f"expected 'all' or a mapping of networks and projects, not {quote(raw)}"
            return reading.error(path, cause)
        since = len(reading.errors)
        scope = self._scope.read(raw, path, reading)
        if scope == Scope() and len(reading.errors) == since:
            return reading.error(path, "selects no port; name a network or a project, or say 'all'")
        return scope

    def schema(self) -> Schema:
        return {"anyOf": [self._all.schema(), self._scope.schema() | {"minProperties": 1}]}


def _settle_subnet(values: Values, path: Path, reading: Reading) -> None:
    if (cidr := values["cidr"]) is UNREADABLE:
        return
    family = addresses.family_of(cidr)
    given: list[tuple[Path, object]] = [(("gateway_ip",), values.get("gateway_ip"))]
    for index, route in enumerate(values.get("host_routes", ())):
        given += [(("host_routes", index, key), getattr(route, key)) for key in _ROUTE.fields]
    for place, address in given:
        if isinstance(address, str) and addresses.family_of(address) != family:
            reading.error((*path, *place), f"{address} is not {family}, as the subnet is")
    if isinstance(version := values.get("ip_version"), int) and f"IPv{version}" != family:
        reading.error((*path, "ip_version"), f"is {version}, but {cidr} is {family}")
    modes = readable({key: values[key] for key in _IPV6_MODES if key in values})
    if len(set(modes.values())) > 1:
        reading.error((*path, "ipv6_ra_mode"), "differs from ipv6_address_mode")
    for key, mode in modes.items():
        if family != "IPv6":
            reading.error((*path, key), "has no meaning on an IPv4 subnet")
        elif mode != "dhcpv6-stateful" and not cidr.endswith("/64"):
            reading.error((*path, key), f"{mode} needs a /64, in which guests make their addresses")


def _dhcp_options(raw: object) -> tuple[DhcpOption, ...]:
    """Keeps even a malformed entry, which is refused only once its network has DHCP."""

    def text(value: object) -> str:
        parts = value if isinstance(value, list | tuple) else [] if value is None else [value]
        joined = ",".join(part if isinstance(part, str) else quote(part) for part in parts)
        return printable(joined[: limits.MAX_TEXT_LENGTH])[: limits.MAX_TEXT_LENGTH]

    def option(entry: object) -> DhcpOption:
        if not isinstance(entry, Mapping):
            return DhcpOption(text(entry), "")
        name, version = text(entry.get("opt_name")), text(entry.get("ip_version")) or "4"
        if "opt_value" not in entry:
            name = f"{name[: limits.MAX_ID_LENGTH]} (without an opt_value)"
        return DhcpOption(name, text(entry.get("opt_value")), {"4": 4, "6": 6}.get(version, 0))

    entries = raw if isinstance(raw, list | tuple) else [raw] if raw else []
    if len(entries) > limits.MAX_DHCP_OPTIONS_PER_PORT:
        return (DhcpOption(f"(more than the limit of {limits.MAX_DHCP_OPTIONS_PER_PORT})", ""),)
    return tuple(map(option, entries))


_HOST_OR_ZERO = Scalar(addresses.host_or_zero, **HOST_ADDRESS.schema())
_ROUTE = _part(
    HostRoute,
    {"destination": PREFIX, "nexthop": _HOST_OR_ZERO},
    "destination nexthop",
)
_IPV6_MODES = dict.fromkeys(
    ("ipv6_ra_mode", "ipv6_address_mode"), OnlyNull(one_of(*get_args(Ipv6Mode)))
)
_FIXED_IP = _part(
    FixedIp,
    {"ip_address": HOST_ADDRESS, "subnet_id": IfReadable(ID, "The subnet of the address.")},
    "ip_address",
)
_PAIR_MAC = Scalar(partial(addresses.mac_address, multicast=True), **MAC_ADDRESS.schema())
_PAIR = _part(
    AddressPair,
    {"ip_address": PREFIX, "mac_address": Nullable(_PAIR_MAC)},
    "ip_address",
    ["active"],
)
_DRIVER_WORD = Nullable(Scalar(lambda raw: scalars.identifier(raw).strip().lower(), type="string"))

_CORE_RECORDS: dict[Kind, Record] = {
    "networks": _object(
        Network,
        {
            _TYPE: OnlyNull(_NetworkType()),
            _PHYSNET: Nullable(ID),
            _SEGMENT: Nullable(number(1, 2**32 - 1)),
            "mtu": Nullable(Scalar(_mtu, **number(0, 65535).schema())),
            "admin_state_up": OnlyNull(BOOLEAN),
            "qos_policy_id": Nullable(ID),
            "dns_domain": IfReadable(TEXT, "The domain that DHCP gives its guests."),
        },
        settle=_settle_network,
        ignored="""availability_zone_hints availability_zones evpn_rt evpn_vni ha
            ipv4_address_scope ipv6_address_scope is_default l2_adjacency metadata_enabled
            port_security_enabled project_default pvlan qinq router:external segments shared
            status subnets vlan_transparent""",
    ),
    "subnets": _object(
        Subnet,
        {
            "network_id": ID,
            "cidr": PREFIX,
            "ip_version": OnlyNull(one_of_numbers(4, 6)),
            "enable_dhcp": OnlyNull(BOOLEAN),
            "gateway_ip": Nullable(HOST_ADDRESS),
            "dns_nameservers": ListOf(_HOST_OR_ZERO, limits.MAX_SUBNET_ENTRIES),
            "host_routes": ListOf(_ROUTE, limits.MAX_SUBNET_ENTRIES),
            **_IPV6_MODES,
        },
        settle=_settle_subnet,
        required=["network_id", "cidr"],
        ignored="""allocation_pools dns_publish_fixed_ip router:external segment_id service_types
            shared subnetpool_id""",
    ),
    "address_groups": _object(
        AddressGroup,
        {"addresses": ListOf(PREFIX, limits.MAX_ADDRESSES_PER_GROUP)},
        ignored="shared",
    ),
    "security_groups": _object(
        SecurityGroup,
        {
            "stateful": OnlyNull(BOOLEAN),
            "provider": OnlyNull(BOOLEAN),
            "tier": one_of(*TIERS),
            "apply_to": OnlyNull(_ApplyTo()),
            "security_group_rules": RuleList(),
        },
        settle=_settle_group,
        ignored="is_default shared",
    ),
    "ports": _object(
        Port,
        {
            "network_id": ID,
            "mac_address": MAC_ADDRESS,
            "fixed_ips": ListOf(_FIXED_IP, limits.MAX_FIXED_IPS_PER_PORT),
            "allowed_address_pairs": ListOf(_PAIR, limits.MAX_PAIRS_PER_PORT),
            "security_groups": ListOf(ID, limits.MAX_GROUPS_PER_PORT),
            "port_security_enabled": OnlyNull(BOOLEAN),
            "admin_state_up": OnlyNull(BOOLEAN),
            "device_owner": TEXT,
            "device_id": IfReadable(TEXT, "The instance or router that has the port."),
            "dns_name": IfReadable(TEXT, "The host name that DHCP gives the guest."),
            "extra_dhcp_opts": IfReadable(
                Scalar(_dhcp_options), "A list of mappings of opt_name, opt_value and ip_version."
            ),
            "qos_policy_id": Nullable(ID),
            "binding:host_id": Nullable(ID),
            "binding:vnic_type": _DRIVER_WORD,
            "binding:profile": FREE_FORM,
            "binding:vif_type": _DRIVER_WORD,
            "binding:vif_details": FREE_FORM,
        },
        required=["network_id", "mac_address"],
        ignored="""data_plane_status device_profile dns_assignment dns_domain
            hardware_offload_type hints ip_allocation numa_affinity_policy
            propagate_uplink_status pvlan_community pvlan_type qos_network_policy_id
            resource_request status trunk_details trusted""",
    ),
}


@cache
def _derived_record(cls: type[StateObject]) -> Record:
    return object_record(cls)


def record_of(kind: Kind) -> Record:
    return _CORE_RECORDS.get(kind) or _derived_record(TYPES[kind])


def section_of(kind: Kind) -> ListOf:
    return ListOf(record_of(kind), limits.MAX_OBJECTS)


def read_object(kind: Kind, raw: object, path: Path, reading: Reading) -> StateObject | None:
    """The object, or None if it has no usable id; the reading then holds the reason."""
    since = len(reading.errors)
    value: StateObject = record_of(kind).read(raw, path, reading)
    if value is UNREADABLE or not value.id:
        return None
    fault = reading.take_fault(since, path, raw)
    return replace(value, fault=fault) if fault else value


def json_schema() -> dict[str, Any]:
    """The JSON Schema of state files, for editors.

    It checks each field alone; the reader also checks one against another.
    """
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Portwright state file",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            **{kind: section_of(kind).schema() for kind in file_sections()},
        },
        "patternProperties": {"^x-": {"description": "Ignored; a place for YAML anchors."}},
        "additionalProperties": False,
    }
