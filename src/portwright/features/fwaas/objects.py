"""Firewall groups, policies and rules, in the fields of Neutron's API."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from portwright.model import Direction, Id, IpPrefix, IpProtocol, Key, Object, Port
from portwright.pipeline import ICMP, TCP, UDP, Prefix, parse_prefix

# A packet costs one table lookup for each page of a policy, and Open vSwitch limits those.
MAX_RULES = 10_000
_LAST_PORT = 65535


class FirewallRule(Object, frozen=True):
    """Traffic to allow or to drop. It has no direction: a group gives its policy one."""

    section = "firewall_rules"
    noun = "firewall rule"
    ignored = ("firewall_policy_id", "position", "shared")

    action: Literal["allow", "deny", "reject"] = "deny"
    enabled: bool = True
    ip_version: Literal[4, 6] = 4
    protocol: IpProtocol = None
    source_ip_address: IpPrefix | None = None
    destination_ip_address: IpPrefix | None = None
    source_port: str | None = None
    destination_port: str | None = None

    def __post_init__(self) -> None:
        for field in ("source_ip_address", "destination_ip_address"):
            address = getattr(self, field)
            if address is not None and parse_prefix(address).version != self.ip_version:
                raise ValueError(f"{field}: {address} does not fit ip_version {self.ip_version}")
        for field in ("source_port", "destination_port"):
            self._ports(field)
            if getattr(self, field) is not None and self.protocol not in (TCP, UDP):
                raise ValueError(f"{field}: needs the protocol tcp or udp")

    @property
    def ip_protocol(self) -> int | None:
        """The API has one name for the ICMP of both IP versions."""
        return ICMP[self.ip_version] if self.protocol == ICMP[4] else self.protocol

    @property
    def source(self) -> Prefix:
        return self._prefix(self.source_ip_address)

    @property
    def destination(self) -> Prefix:
        return self._prefix(self.destination_ip_address)

    @property
    def source_ports(self) -> tuple[int, int] | None:
        """The first and the last port, or `None` for any."""
        return self._ports("source_port")

    @property
    def destination_ports(self) -> tuple[int, int] | None:
        return self._ports("destination_port")

    def _prefix(self, text: str | None) -> Prefix:
        return Prefix(self.ip_version, 0, 0) if text is None else parse_prefix(text)

    def _ports(self, field: str) -> tuple[int, int] | None:
        if (text := getattr(self, field)) is None:
            return None
        found = re.fullmatch("([0-9]{1,5})(?::([0-9]{1,5}))?", text)
        low, high = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
        if not low <= high <= _LAST_PORT:
            raise ValueError(
                f"{field}: {text[:20]!r} is not a port from 0 to 65535, or a range such as '80:89'"
            )
        return None if low <= 1 and high == _LAST_PORT else (low, high)


class FirewallPolicy(Object, frozen=True):
    """An ordered list of rules. The first that matches decides, and without one it drops."""

    section = "firewall_policies"
    noun = "firewall policy"
    ignored = ("audited", "shared")

    firewall_rules: Annotated[tuple[Id, ...], Meta(max_length=MAX_RULES)] = ()

    def __post_init__(self) -> None:
        for id_, count in Counter(self.firewall_rules).most_common(1):
            if count > 1:
                raise ValueError(f"firewall_rules: lists {id_!r} more than once")

    def references(self) -> Mapping[Key, str]:
        return {(FirewallRule.section, id_): "firewall_rules" for id_ in self.firewall_rules}


class FirewallGroup(Object, frozen=True):
    """Ports, with a policy for what they receive and one for what they send."""

    section = "firewall_groups"
    noun = "firewall group"
    ignored = ("shared", "status")

    ingress_firewall_policy_id: Id | None = None
    egress_firewall_policy_id: Id | None = None
    ports: tuple[Id, ...] = ()
    admin_state_up: bool = True

    @property
    def policies(self) -> dict[Direction, str]:
        """The id of the policy for each direction that has one."""
        given: dict[Direction, str | None] = {
            "ingress": self.ingress_firewall_policy_id,
            "egress": self.egress_firewall_policy_id,
        }
        return {direction: id_ for direction, id_ in given.items() if id_ is not None}

    def references(self) -> Mapping[Key, str]:
        named = {(Port.section, id_): "ports" for id_ in self.ports}
        for direction, id_ in self.policies.items():
            named[FirewallPolicy.section, id_] = f"{direction}_firewall_policy_id"
        return named


class GroupQuery(Object, frozen=True):
    """Says that Neutron may have a firewall group for the port with this id.

    It is stored with the port, which then passes only implicit traffic until it has a
    `GroupAnswer`.
    """

    section = "firewall_group_queries"
    noun = "firewall group query"
    in_files = False


class GroupAnswer(Object, frozen=True):
    """Says that the stored groups hold what Neutron has said about the port with this id."""

    section = "firewall_group_answers"
    noun = "firewall group answer"
    in_files = False
