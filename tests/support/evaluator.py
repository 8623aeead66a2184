"""What a state means, written as plainly as possible: the oracle of the property tests.

It reads the mappings of a state file, scans every rule for every packet, and imports nothing of
Portwright. Keep it that way.
"""

from functools import cache
from ipaddress import ip_address, ip_network
from typing import NamedTuple

TIERS = ("hardening", "connection", "block", "allow", "default")
PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "dccp": 33, "gre": 47, "ipv6-icmp": 58, "vrrp": 112}
PROTOCOLS |= {"sctp": 132, "udplite": 136, "any": 0}
WITH_PORTS = (6, 17, 132)
OTHER_WAY = {"ingress": "egress", "egress": "ingress"}


class Packet(NamedTuple):
    """`ports` are (source, destination) and `icmp` is (type, code).

    `answers` is the packet to which this one is the reply, or about which it is an ICMP error.
    """

    src_mac: str
    src: str
    dst_mac: str
    dst: str
    protocol: int
    ports: tuple[int, int] | None = None
    icmp: tuple[int, int] | None = None
    serial: int = 0
    answers: "Packet | None" = None

    @property
    def version(self):
        return 6 if ":" in self.src else 4

    @property
    def flooded(self):
        return int(self.dst_mac[:2], 16) % 2 == 1


class Decision(NamedTuple):
    """`rules` are the (group, index) of all rules that could be named as the deciding one."""

    allowed: bool
    tier: str | None = None
    rules: tuple[tuple[str, int], ...] = ()


class Evaluator:
    """`invalid_packets` and `security_groups` are the `[firewall]` settings."""

    def __init__(self, state, kernel=False, invalid_packets="drop", security_groups=True):
        self.kernel = kernel
        self.invalid_packets = invalid_packets
        self.security_groups = security_groups
        self.networks, self.groups, self.address_groups, self.ports = (
            {value["id"]: value for value in state.get(kind, ())}
            for kind in ("networks", "security_groups", "address_groups", "ports")
        )
        self.connections = set()

    def receivers(self, sender, packet):
        """The ports that get the packet. It remembers the connections that the packet opens."""
        if not self._passes(sender, "egress", packet):
            return set()
        network = self.ports[sender]["network_id"]
        peers = [p for p in self.ports.values() if p["network_id"] == network and self.is_up(p)]
        owners = [p for p in peers if p["mac_address"] == packet.dst_mac]
        if packet.flooded and icmpv6_type(packet) == 135 and packet.src != "::":
            peers = self._may_hold(peers, packet.src)  # It is taken to ask for its own source.
        reached = [p["id"] for p in owners or peers if p["id"] != sender]
        return {id_ for id_ in reached if self._passes(id_, "ingress", packet)}

    def _may_hold(self, ports, address):
        """All of the ports, unless one of them has this very address."""
        networks = {p["id"]: [ip_network(n, False) for _, n in valid_sources(p)] for p in ports}
        holders = [p for p in ports if ip_network(address) in networks[p["id"]]]
        unchecked = [
            p
            for p in ports
            if any(network.num_addresses > 1 for network in networks[p["id"]])
            or not (has_port_security(p) or is_trusted(p))
        ]
        return holders + unchecked if holders else ports

    def is_up(self, port):
        return (
            port.get("admin_state_up", True)
            and self.networks[port["network_id"]].get("admin_state_up", True)
            and "binding:host_id" not in port
        )

    def decide(self, port_id, direction, packet):
        """The verdict on a packet of no known connection, before conntrack has its say."""
        port = self.ports[port_id]
        fixed = self._before_rules(port, direction, packet)
        return self.by_rules(port, direction, packet) if fixed is None else Decision(fixed)

    def _passes(self, port_id, direction, packet):
        port = self.ports[port_id]
        if (fixed := self._before_rules(port, direction, packet)) is not None:
            return fixed
        if not self._is_stateful(port) or (direction == "ingress" and packet.flooded):
            return self.by_rules(port, direction, packet).allowed
        if (port_id, OTHER_WAY[direction], packet.answers) in self.connections:
            return self.by_rules(port, OTHER_WAY[direction], packet.answers).allowed
        if not self.by_rules(port, direction, packet).allowed:
            return False
        if not can_open(packet, self.kernel):
            return self.invalid_packets == "rules"
        self.connections.add((port_id, direction, packet))
        return True

    def _before_rules(self, port, direction, packet):
        if not self.is_up(port):
            return False
        if is_trusted(port):
            return True
        if has_port_security(port) and not self.security_groups:
            if direction == "egress" and is_spoofed_on_the_link(port, packet):
                return False
        elif has_port_security(port):
            if direction == "egress" and is_spoofed(port, packet):
                return False
            macs = [mac for mac, _ in valid_sources(port)]
            if direction == "ingress" and not packet.flooded and packet.dst_mac not in macs:
                return False
        return True if is_implicit(direction, packet) else None

    def _is_secured(self, port):
        return self.security_groups and has_port_security(port)

    def _is_stateful(self, port):
        own = (self.groups[id_] for id_ in port["security_groups"])
        return self._is_secured(port) and all(group.get("stateful", True) for group in own)

    def by_rules(self, port, direction, packet):
        own = port["security_groups"] if self._is_secured(port) else ()
        groups = [g for g in self.groups.values() if g["id"] in own or is_imposed(g, port)]
        for tier in TIERS:
            hits = {"deny": [], "allow": []}
            for group in groups:
                if group.get("tier", "allow") == tier:
                    for index, rule in enumerate(group["security_group_rules"]):
                        if self._matches(rule, direction, packet):
                            hits[rule.get("action", "allow")].append((group["id"], index))
            if hits["deny"] or hits["allow"]:
                return Decision(not hits["deny"], tier, tuple(hits["deny"] or hits["allow"]))
        return Decision(not self._is_secured(port))

    def _matches(self, rule, direction, packet):
        if rule["direction"].lower() != direction or not matches_headers(rule, packet):
            return False
        inward = direction == "ingress"
        mac, ip = (packet.src_mac, packet.src) if inward else (packet.dst_mac, packet.dst)
        if "remote_ip_prefix" in rule:
            return inside(ip, rule["remote_ip_prefix"])
        if "remote_address_group_id" in rule:
            addresses = self.address_groups[rule["remote_address_group_id"]]["addresses"]
            return any(inside(ip, prefix) for prefix in addresses)
        if "remote_group_id" in rule:
            return any(
                inside(ip, prefix) and (mac == own_mac or not prefix.endswith("/0"))
                for member in self.ports.values()
                if rule["remote_group_id"] in member["security_groups"]
                for own_mac, prefix in addresses_of(member)
            )
        return True


def matches_headers(rule, packet):
    usual = "IPv6" if ":" in rule.get("remote_ip_prefix", "") else "IPv4"
    if rule.get("ethertype", usual).lower() != f"ipv{packet.version}":
        return False
    name = str(rule.get("protocol") or 0).lower()
    protocol = int(name) if name.isdigit() else PROTOCOLS[name]
    if packet.version == 6 and protocol == 1:
        protocol = 58
    if protocol not in (0, packet.protocol):
        return False
    low, high = rule.get("port_range_min"), rule.get("port_range_max")
    if low is None or (low, high) == (1, 65535):
        return True
    if packet.icmp:
        return packet.icmp[0] == low and high in (None, packet.icmp[1])
    if protocol not in WITH_PORTS:
        return rule.get("action") == "deny"
    return low <= packet.ports[1] <= high


def is_imposed(group, port):
    scope = group.get("apply_to") or {}
    return (
        scope == "all"
        or port["network_id"] in scope.get("networks", ())
        or port.get("project_id") in scope.get("projects", ())
    )


def is_trusted(port):
    return port.get("device_owner", "").startswith("network:")


def has_port_security(port):
    return port.get("port_security_enabled", True) and not is_trusted(port)


def addresses_of(port):
    entries = port["fixed_ips"] + port.get("allowed_address_pairs", [])
    return [(e.get("mac_address", port["mac_address"]), e["ip_address"]) for e in entries]


def valid_sources(port):
    named = addresses_of(port)
    macs = dict.fromkeys([port["mac_address"], *(mac for mac, _ in named)])
    return named + [(mac, link_local(mac)) for mac in macs]


def link_local(mac):
    a, b, c, d, e, f = mac.split(":")
    return f"fe80::{int(a, 16) ^ 2:02x}{b}:{c}ff:fe{d}:{e}{f}"


def is_spoofed(port, packet):
    """A neighbour advertisement is taken to be for its own source address."""
    if is_dhcp("ingress", packet) or icmpv6_type(packet) == 134:
        return True
    sources = valid_sources(port)
    if any(mac == packet.src_mac and inside(packet.src, prefix) for mac, prefix in sources):
        return False
    if packet.src == "0.0.0.0":
        return not (is_dhcp("egress", packet) and packet.src_mac == port["mac_address"])
    if packet.src == "::":
        return not (icmpv6_type(packet) in (131, 135, 143) and packet.src_mac in dict(sources))
    return True


def is_spoofed_on_the_link(port, packet):
    sources = valid_sources(port)
    claims_another = not any(inside(packet.src, prefix) for _, prefix in sources)
    return packet.src_mac not in dict(sources) or (icmpv6_type(packet) == 136 and claims_another)


def is_implicit(direction, packet):
    types = (130, 134, 135, 136) if direction == "ingress" else (130, 131, 132, 133, 135, 136, 143)
    return is_dhcp(direction, packet) or icmpv6_type(packet) in types


def is_dhcp(direction, packet):
    """From a client on egress, from a server on ingress."""
    client, server = (68, 67) if packet.version == 4 else (546, 547)
    ports = (client, server) if direction == "egress" else (server, client)
    return packet.protocol == 17 and packet.ports == ports


def icmpv6_type(packet):
    return packet.icmp[0] if packet.icmp and packet.version == 6 else None


def can_open(packet, kernel):
    """What conntrack does not call invalid as a first packet: no SYN-ACK, and only ICMP queries.

    The kernel's does not look at a query's code, and refuses all UDP-Lite.
    """
    if packet.icmp:
        type_, code = packet.icmp
        return type_ in ((8, 13) if packet.version == 4 else (128,)) and (kernel or code == 0)
    if kernel and packet.protocol == PROTOCOLS["udplite"]:
        return False
    return not (packet.protocol == 6 and packet.answers)


@cache
def inside(address, prefix):
    return ip_address(address) in ip_network(prefix, strict=False)
