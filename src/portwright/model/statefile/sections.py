"""Declares each kind of object: its fields, Neutron's other fields, and how they must agree."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from portwright.model import limits, scalars
from portwright.model.errors import quote
from portwright.model.kinds import TYPES
from portwright.model.objects import (
    TIERS,
    AddressGroup,
    AddressPair,
    BandwidthLimitRule,
    DscpMarkingRule,
    FixedIp,
    Kind,
    Network,
    NetworkType,
    PacketRateLimitRule,
    Port,
    QosPolicy,
    Scope,
    SecurityGroup,
    StateObject,
)

from .annotated import object_record
from .fields import (
    BOOLEAN,
    COMMON,
    DIRECTION,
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
    settle_project,
)
from .rules import RuleList, read_rules
from .shapes import (
    UNREADABLE,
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
_HIGHEST_SEGMENT = {"vlan": 4094, "vxlan": 2**24 - 1}
_DSCP_MARKS = (0, *range(8, 41, 2), 44, 46, 48, 56)
_RATE = number(0, 2**31 - 1)
_STAND_INS = {"id": "", "network_id": "", "mac_address": "00:00:00:00:00:00"}


def _part(
    cls: type[Struct], fields: Mapping[str, Shape], required: str, ignored: Iterable[str] = ()
) -> Record:
    """An entry of one of an object's lists, which is left out unless all of it is readable."""

    def build(values: Values, path: Path, reading: Reading) -> Any:
        return UNREADABLE if UNREADABLE in values.values() else make(cls, values)

    return Record(fields, build, required=[required], ignored=ignored)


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


def _settle_network(values: Values, path: Path, reading: Reading) -> None:
    since = len(reading.flaws)
    type_ = values.get(_TYPE, "local")
    needs = {_PHYSNET: type_ in ("flat", "vlan"), _SEGMENT: type_ in _HIGHEST_SEGMENT}
    for key, needed in needs.items():
        if type_ is not UNREADABLE and needed != (key in values):
            cause = "is required for" if needed else "has no meaning on"
            reading.flaw((*path, key), f"{cause} a {type_} network")
    segment, highest = values.get(_SEGMENT), _HIGHEST_SEGMENT.get(type_)
    if highest and isinstance(segment, int) and segment > highest:
        reading.flaw((*path, _SEGMENT), f"{segment} is not between 1 and {highest}")
    segment_values = (type_, values.get(_PHYSNET), segment)
    if len(reading.flaws) > since or UNREADABLE in segment_values:
        # A network whose segment is in doubt is connected to none.
        values.update(dict.fromkeys((_TYPE, _PHYSNET, _SEGMENT), UNREADABLE))


def _mtu(raw: object) -> int | None:
    # Old Neutron databases have 0 for "not known".
    return scalars.integer(raw, 68, 65535) if raw not in (0, "0") or raw is False else None


def _settle_group(values: Values, path: Path, reading: Reading) -> None:
    key = "security_group_rules"
    values[key] = read_rules(values.get(key, []), values["id"], (*path, key), reading)


class _ApplyTo:
    _all = one_of("all")
    _ids = ListOf(ID, limits.MAX_SCOPE_ENTRIES)
    _scope = Record({"networks": _ids, "projects": _ids}, lambda values, *_: Scope(**values))

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        if isinstance(raw, str) and raw.strip().lower() == "all":
            return "all"
        if not isinstance(raw, Mapping):
            cause = f"expected 'all' or a mapping of networks and projects, not {quote(raw)}"
            return reading.flaw(path, cause)
        since = len(reading.flaws)
        scope = self._scope.read(raw, path, reading)
        if scope == Scope() and len(reading.flaws) == since:
            return reading.flaw(path, "selects no port; name a network or a project, or say 'all'")
        return scope

    def schema(self) -> Schema:
        return {"anyOf": [self._all.schema(), self._scope.schema() | {"minProperties": 1}]}


def _dscp_mark(raw: object) -> int:
    if (mark := scalars.integer(raw, 0, 63)) not in _DSCP_MARKS:
        raise ValueError(f"{mark} is not one of {', '.join(map(str, _DSCP_MARKS))}")
    return mark


class _QosRule:
    def __init__(self) -> None:
        mark = Scalar(_dscp_mark, enum=[*_DSCP_MARKS, *map(str, _DSCP_MARKS)])
        burst, direction = OnlyNull(_RATE), OnlyNull(DIRECTION)
        kinds: dict[type[Struct], dict[str, Shape]] = {
            DscpMarkingRule: {"dscp_mark": mark},
            BandwidthLimitRule: {"max_kbps": _RATE, "max_burst_kbps": burst},
            PacketRateLimitRule: {"max_kpps": _RATE, "max_burst_kpps": burst},
        }
        self._types = {}
        for cls, fields in kinds.items():
            name, required = str(cls.__struct_config__.tag), next(iter(fields))
            if cls is not DscpMarkingRule:
                fields["direction"] = direction
            ignored = ["id", "project_id", "qos_policy_id", "tenant_id"]
            self._types[name] = _part(cls, {"type": one_of(name), **fields}, required, ignored)

    def read(self, raw: object, path: Path, reading: Reading) -> Any:
        if not isinstance(raw, Mapping):
            return reading.flaw(path, f"expected a mapping with 'type', not {quote(raw)}")
        given = raw.get("type")
        name = given.strip().lower() if isinstance(given, str) else ""
        if name in self._types:
            return self._types[name].read(raw, path, reading)
        if name in ("minimum_bandwidth", "minimum_packet_rate"):
            cause = f"Portwright does not implement {name} rules"
        else:
            cause = f"{quote(given)} is not one of {', '.join(self._types)}"
        return reading.flaw((*path, "type"), cause)

    def schema(self) -> Schema:
        schemas = [record.schema() for record in self._types.values()]
        return {"required": ["type"], "anyOf": schemas}


def _settle_qos_policy(values: Values, path: Path, reading: Reading) -> None:
    rules: dict[tuple[str, str], object] = {}
    for rule in values.get("rules", ()):
        tag, direction = rule.__struct_config__.tag, getattr(rule, "direction", "egress")
        if rules.setdefault((tag, direction), rule) is not rule:
            reading.flaw((*path, "rules"), f"has more than one {direction} {tag} rule")
    values["rules"] = tuple(rules.values())


_FIXED_IP = _part(FixedIp, {"ip_address": HOST_ADDRESS}, "ip_address", ["subnet_id"])
_PAIR = _part(
    AddressPair,
    {"ip_address": PREFIX, "mac_address": Nullable(MAC_ADDRESS)},
    "ip_address",
    ["active"],
)
_DRIVER_WORD = Nullable(Scalar(lambda raw: scalars.identifier(raw).strip().lower(), type="string"))

_CORE_RECORDS: dict[Kind, Record] = {
    "networks": _object(
        Network,
        {
            _TYPE: OnlyNull(one_of(*get_args(NetworkType))),
            _PHYSNET: Nullable(ID),
            _SEGMENT: Nullable(number(1, _HIGHEST_SEGMENT["vxlan"])),
            "mtu": Nullable(Scalar(_mtu, **number(0, 65535).schema())),
            "admin_state_up": OnlyNull(BOOLEAN),
            "qos_policy_id": Nullable(ID),
        },
        settle=_settle_network,
        ignored="""availability_zone_hints availability_zones dns_domain evpn_rt evpn_vni ha
            ipv4_address_scope ipv6_address_scope is_default l2_adjacency metadata_enabled
            port_security_enabled project_default pvlan qinq router:external segments shared
            status subnets vlan_transparent""",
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
    "qos_policies": _object(
        QosPolicy,
        {"rules": ListOf(_QosRule(), limits.MAX_RULES_PER_QOS_POLICY, distinct=False)},
        settle=_settle_qos_policy,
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
            "qos_policy_id": Nullable(ID),
            "binding:host_id": Nullable(ID),
            "binding:vnic_type": _DRIVER_WORD,
            "binding:profile": FREE_FORM,
            "binding:vif_type": _DRIVER_WORD,
            "binding:vif_details": FREE_FORM,
        },
        required=["network_id", "mac_address"],
        ignored="""data_plane_status device_id device_profile dns_assignment dns_domain dns_name
            extra_dhcp_opts hardware_offload_type hints ip_allocation numa_affinity_policy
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
    since = len(reading.flaws)
    value: StateObject = record_of(kind).read(raw, path, reading)
    if value is UNREADABLE or not value.id:
        return None
    fault = reading.take_fault(since, path, raw)
    return replace(value, fault=fault) if fault else value
