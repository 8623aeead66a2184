"""Small builders for states, as the plain mappings that a state file holds.

state(port("a", "web"), port("b"), group("web", allow("ingress", "tcp", 22)))

A port named by a letter has that letter's addresses: `a` is `A` and `A6`, `b` is `B` and `B6`.
"""

from portwright.testing import Endpoint

NETWORK = "net"
ROUTER = "router"


def endpoint(number, version=4):
    high, low = divmod(number, 256)
    address = f"10.0.{high}.{low}" if version == 4 else f"2001:db8::{number:x}"
    return Endpoint(f"fa:16:3e:00:{high:02x}:{low:02x}", address)


A, B, C, D, R = (endpoint(number) for number in (1, 2, 3, 4, 254))
A6, B6, R6 = (endpoint(number, 6) for number in (1, 2, 254))
NUMBERS = {"a": 1, "b": 2, "c": 3, "d": 4, ROUTER: 254}


def allow(direction, protocol=None, low=None, high=None, **fields):
    """A rule. One port needs only `low`; for ICMP, `low` is the type and `high` the code."""
    if high is None and protocol not in ("icmp", "ipv6-icmp"):
        high = low
    match = {"protocol": protocol, "port_range_min": low, "port_range_max": high}
    return {"direction": direction, **{k: v for k, v in match.items() if v is not None}, **fields}


def deny(direction, protocol=None, low=None, high=None, **fields):
    return allow(direction, protocol, low, high, action="deny", **fields)


def both_families(*rules):
    return [{**rule, "ethertype": family} for rule in rules for family in ("IPv4", "IPv6")]


def many_rules(count, first=10_000, **fields):
    """Ingress rules of one flow each, for the TCP ports from `first` up."""
    return [allow("ingress", "tcp", first + offset, **fields) for offset in range(count)]


def group(id_, *rules, **fields):
    return "security_groups", {"id": id_, "security_group_rules": list(rules), **fields}


def open_group(id_="open", **fields):
    """Allows everything, both ways."""
    return group(id_, *both_families(allow("ingress"), allow("egress")), **fields)


def address_group(id_, *addresses):
    return "address_groups", {"id": id_, "addresses": list(addresses)}


def network(id_=NETWORK, **fields):
    return "networks", {"id": id_, **fields}


def port(id_, *groups, number=None, **fields):
    """A port with the IPv4 and IPv6 addresses of `endpoint(number)`."""
    ends = [endpoint(number or NUMBERS[id_], version) for version in (4, 6)]
    return "ports", {
        "id": id_,
        "network_id": NETWORK,
        "mac_address": ends[0].mac,
        "fixed_ips": [{"ip_address": end.ip} for end in ends],
        "security_groups": list(groups),
        **fields,
    }


def distant_port(id_, *groups, **fields):
    """A port on another host, which counts only as a member of its groups."""
    return port(id_, *groups, **{"binding:host_id": "elsewhere"}, **fields)


def router():
    """A trusted port, which may send from any address and receives all that is for its MAC."""
    return port(ROUTER, device_owner="network:router_interface")


def pairs(*addresses, mac=None):
    """The keyword argument that gives a port these address pairs."""
    extra = {"mac_address": mac} if mac else {}
    return {"allowed_address_pairs": [{"ip_address": ip, **extra} for ip in addresses]}


def state(*objects):
    """These objects and the default network. Of two with one id, the later stands."""
    document = {}
    for (kind, _), value in {(k, v["id"]): v for k, v in (network(), *objects)}.items():
        document.setdefault(kind, []).append(value)
    return document
