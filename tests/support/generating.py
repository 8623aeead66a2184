"""Random states, and packets at the boundaries of their rules.

Few addresses and port numbers are used, so that rules overlap and packets meet them.
"""

from ipaddress import ip_address, ip_network

from hypothesis import Phase, settings
from hypothesis import strategies as st

from portwright.testing import Endpoint, frames
from tests.support import states
from tests.support.evaluator import PROTOCOLS, TIERS, WITH_PORTS, Packet, valid_sources

SEEDED = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])
RANDOM = st.randoms(use_true_random=True)
LOCAL = ("a", "b", "c")
GROUPS = ("g1", "g2", "g3", "g4", "g5")
ADDRESS_GROUPS = ("s1", "s2")
PREFIXES = {
    4: ("0.0.0.0/0", "10.0.0.0/24", "10.0.0.2", "10.0.0.2/31", "192.0.2.77/26", "192.0.2.0/24"),
    6: ("::/0", "2001:db8::/64", "2001:db8::2", "2001:db8:1::/63", "2001:db8:1::8/125"),
}
_RANGES = ((22, 22), (53, 53), (1, 65535), (1, 1023), (23, 81), (67, 547), (1025, 65534))
_ICMP = {4: (0, 3, 8, 8, 8, 13), 6: (1, 128, 128, 128, 129, 134, 135)}
_MULTICAST = {4: "224.0.0.18", 6: "ff02::12"}
_PROTOCOLS = (None, "any", 0, "tcp", "TCP", "6", "udp", 17, "udp", "icmp", "icmp", "sctp")
_PROTOCOLS += ("vrrp", 47, "udplite")


def random_rule(random, denies=0.25):
    version, protocol = random.choice((4, 6)), random.choice(_PROTOCOLS)
    bounds = ()
    if protocol == "icmp" and random.random() < 0.6:
        bounds = random.choice(_ICMP[version]), random.choice((None, 0, 1))
    elif protocol not in (None, "any", 0, "icmp", "vrrp", 47) and random.random() < 0.8:
        bounds = random.choice((*_RANGES, sorted(random.choices(range(1, 65536), k=2))))
    remotes = (
        {},
        {"remote_ip_prefix": random.choice(PREFIXES[version])},
        {"remote_group_id": random.choice(GROUPS)},
        {"remote_address_group_id": random.choice(ADDRESS_GROUPS)},
    )
    [remote] = random.choices(remotes, (3, 2, 2, 1))
    family = {"ethertype": f"IPv{version}"}
    if (version == 4 or "remote_ip_prefix" in remote) and random.random() < 0.5:
        family = {}
    make = states.deny if random.random() < denies else states.allow
    return make(random.choice(("ingress", "egress")), protocol, *bounds, **family, **remote)


def random_group(random, id_, stateful):
    rules = [random_rule(random) for _ in range(random.randrange(12))]
    fields = {"stateful": stateful, "tier": random.choice((*TIERS, "allow", "allow"))}
    if random.random() < 0.25:
        scopes = "all", {"networks": [states.NETWORK]}, {"projects": ["red"]}
        fields["apply_to"] = random.choice(scopes)
    return states.group(id_, *rules, **fields)


def random_addresses(random, id_):
    return states.address_group(id_, *random.sample(PREFIXES[4] + PREFIXES[6], random.randrange(4)))


def random_port(random, id_, groups):
    """`groups` are those that it may list."""
    fields = {"project_id": random.choice(("red", "blue"))}
    listed = random.sample(groups, min(len(groups), random.choice((0, 1, 2, 2, 3))))
    if random.random() < 0.4:
        mac = random.choice((None, f"02:00:00:00:00:{ord(id_[0]):02x}"))
        fields |= states.pairs(*random.sample(PREFIXES[4] + PREFIXES[6], 2), mac=mac)
    if id_ not in LOCAL:
        return states.distant_port(id_, *listed, number=9, **fields)
    oddities = (
        {},
        {"port_security_enabled": False},
        {"device_owner": "network:dhcp"},
        {"admin_state_up": False},
        {"network_id": "other"},
    )
    return states.port(id_, *listed, **fields, **random.choices(oddities, (30, 5, 1, 1, 1))[0])


def random_state(random):
    kinds = {id_: random.random() < 0.65 for id_ in GROUPS}

    def alike():
        kind = random.choice(list(kinds.values()))
        return [id_ for id_ in GROUPS if kinds[id_] == kind]

    return states.state(
        states.network("other"),
        states.router(),
        *(random_addresses(random, id_) for id_ in ADDRESS_GROUPS),
        *(random_group(random, id_, kinds[id_]) for id_ in GROUPS),
        *(random_port(random, id_, alike()) for id_ in (*LOCAL, "far")),
    )


def random_probes(random, state, count):
    """(sender, packet), sorted by sender. No two of them belong to one connection."""
    ports = {port["id"]: port for port in state["ports"]}
    rules = [rule for group in state["security_groups"] for rule in group["security_group_rules"]]
    probes = {}
    while len(probes) < count:
        rule = random.choice(rules) if rules and random.random() < 0.85 else random_rule(random)
        sender, packet = _probe(random, ports, rule, serial=len(probes) + 1)
        # Conntrack may know other protocols, SCTP among them, by their addresses alone.
        detail = packet.ports if packet.protocol in (6, 17) else packet.icmp and [packet.serial]
        key = frozenset((packet.src, packet.dst)), packet.protocol, frozenset(detail or ())
        if packet.src != packet.dst:
            probes.setdefault(key, (sender, packet))
    return sorted(probes.values(), key=lambda probe: probe[0])


def _probe(random, ports, rule, serial):
    is_v6 = rule.get("ethertype") == "IPv6" or ":" in rule.get("remote_ip_prefix", "")
    version = 6 if is_v6 != (random.random() < 0.1) else 4
    near, far = random.sample(LOCAL, 2)
    ends = [_own_end(random, ports[near], version), _own_end(random, ports[far], version)]
    if random.random() < 0.65:
        far = states.ROUTER
        ends[1] = states.R.mac, _far_address(random, ports, rule, version)
    if rule["direction"] == "ingress":
        near = far
        ends.reverse()
    (src_mac, src), (dst_mac, dst) = ends
    if random.random() < 0.1:
        dst_mac, dst = frames.multicast(_MULTICAST[version])
    if random.random() < 0.03:
        src = "0.0.0.0" if version == 4 else "::"
    if random.random() < (0.3 if near == states.ROUTER else 0.03):
        src_mac = random.choice(valid_sources(random.choice(list(ports.values()))))[0]
    protocol, numbers, icmp = _headers(random, rule, version, serial)
    return near, Packet(src_mac, src, dst_mac, dst, protocol, numbers, icmp, serial)


def _own_end(random, port, version):
    sources = [source for source in valid_sources(port) if (":" in source[1]) == (version == 6)]
    mac, prefix = random.choice(sources + sources[:1])
    return mac, _edge(random, prefix, outside=0.05)


def _far_address(random, ports, rule, version):
    named = [prefix for port in ports.values() for _, prefix in valid_sources(port)]
    choices = [*PREFIXES[version], *named, *[rule.get("remote_ip_prefix", "::/0")] * 8]
    return _edge(random, random.choice([c for c in choices if (":" in c) == (version == 6)]), 0.3)


def _edge(random, prefix, outside):
    """The first or last address of a prefix, or sometimes its neighbour beyond."""
    network = ip_network(prefix, strict=False)
    if network.prefixlen == 0:
        return "198.51.100.7" if network.version == 4 else "2001:db8:ffff::7"
    address, step = random.choice(((network[0], -1), (network[-1], 1)))
    return str(address + step * (random.random() < outside))


def _headers(random, rule, version, serial):
    name = str(rule.get("protocol") or "any").lower()
    protocol = int(name) if name.isdigit() else PROTOCOLS[name]
    low, high = rule.get("port_range_min"), rule.get("port_range_max")
    if not protocol or random.random() < 0.15:
        protocol, low, high = random.choice((1, 6, 6, 17, 17, 47, 112, 132)), None, None
    if protocol == 1:
        others = (*_ICMP[version], *(range(130, 138) if version == 6 else ()))
        type_ = low if low in _ICMP[version] and random.random() < 0.7 else random.choice(others)
        code = 0 if type_ > 129 else random.choice((0, 0, 0, 1))
        return (1 if version == 4 else 58), None, (type_, code)
    if protocol not in WITH_PORTS:
        return protocol, None, None
    if protocol == 17 and random.random() < 0.1:
        return protocol, random.choice(((67, 68), (68, 67), (546, 547), (547, 546))), None
    low, high = (low, high) if low else random.choice(_RANGES)
    target = random.choice((low - 1, low, low, random.randint(low, high), high, high, high + 1))
    return protocol, (30_000 + serial, min(max(target, 1), 65535)), None


def answer_to(random, packet):
    """The packet's reply or an error about it, if it can have one."""
    if packet.flooded or ip_address(packet.src).is_unspecified:
        return None
    ends = packet.dst_mac, packet.dst, packet.src_mac, packet.src
    reply = Packet(*ends, packet.protocol, serial=packet.serial, answers=packet)
    if packet.icmp:
        kind = {(8, 0): (0, 0), (128, 0): (129, 0)}.get(packet.icmp)
        return kind and reply._replace(icmp=kind)
    if packet.protocol in (6, 17) and random.random() < 0.25:
        protocol, unreachable = (1, (3, 3)) if packet.version == 4 else (58, (1, 4))
        return reply._replace(protocol=protocol, icmp=unreachable)
    return reply._replace(ports=packet.ports and packet.ports[::-1])


def frame_of(packet):
    source, target = Endpoint(packet.src_mac, packet.src), Endpoint(packet.dst_mac, packet.dst)
    body = packet.serial.to_bytes(2) + b"\0\1"
    if packet.icmp and packet.answers and not packet.answers.icmp:
        return frames.icmp_error(source, target, frame_of(packet.answers))
    if packet.icmp:
        claim = ip_address(packet.src).packed if packet.icmp[0] in (135, 136) else b""
        return frames.icmp(source, target, *packet.icmp, body + claim)
    if packet.ports is None:
        # The kernel's conntrack reads these bytes of GRE, and drops a version 1 that is not PPTP.
        return frames.ip(source, target, packet.protocol, b"\0\0\x08\0" + body)
    source_port, port = packet.ports
    if packet.protocol == 6:
        flags = {"flags": "SA", "ack": 1} if packet.answers else {}
        return frames.tcp(source, target, port, source_port, **flags)
    return (frames.udp if packet.protocol == 17 else frames.sctp)(source, target, port, source_port)
