"""The built-in example: a three-tier application, and a gateway with 10,000 rules."""

from dataclasses import dataclass
from typing import Any

from portwright.model import (
    AddressGroup,
    FixedIp,
    Network,
    Port,
    Rule,
    SecurityGroup,
    StateObject,
    Subnet,
)
from portwright.policy import TCP

from .ports import DemoPorts
from .scenario import Attempt, End, Scenario

_PARTNERS = 10_000
_WEB, _APP = End("web", "192.0.2.11"), End("app", "192.0.2.12")
_DB, _GATEWAY = End("db", "192.0.2.13"), End("gateway", "192.0.2.14")


def example() -> Scenario:
    demo_ports = DemoPorts(_objects(), host="")
    helper = demo_ports.helpers["shop"].port.id
    visitor, office = End(helper, "203.0.113.7"), End(helper, "198.51.100.7")
    resolver = End(helper, "192.0.2.53")
    last = _Partner(_PARTNERS - 1)
    from_partner = Attempt(End(helper, last.address), _GATEWAY, "tcp", last.port)
    attempts = [
        Attempt(visitor, _WEB, "tcp", 443),
        Attempt(visitor, _WEB, "tcp", 22),
        Attempt(office, _WEB, "tcp", 22),
        Attempt(_WEB, _APP, "tcp", 8080),
        Attempt(_APP, _DB, "tcp", 5432),
        Attempt(_WEB, _DB, "tcp", 5432),
        Attempt(_APP, visitor, "tcp", 25),
        from_partner,
        from_partner._replace(sender=visitor),
    ]
    return Scenario(demo_ports, attempts, [Attempt(_GATEWAY, resolver, "udp", 53)], [from_partner])


@dataclass(frozen=True)
class _Partner:
    """One outside network that the example's gateway admits."""

    number: int

    @property
    def address(self) -> str:
        return f"10.{self.number // 256}.{self.number % 256}.1"

    @property
    def port(self) -> int:
        return 10_000 + self.number

    @property
    def rule(self) -> Rule:
        return _ingress(None, self.port, remote_ip_prefix=f"{self.address[:-1]}0/24")


def _objects() -> list[StateObject]:
    no_mail = Rule("egress", "IPv4", TCP, 25, 25, action="deny", id="no-mail")
    ssh = _ingress("ssh", 22, remote_address_group_id="offices")
    return [
        Network("shop"),
        Subnet("shop4", "shop", "192.0.2.0/24", dns_nameservers=("192.0.2.53",)),
        AddressGroup("offices", addresses=("198.51.100.0/24",)),
        SecurityGroup("operator", tier="hardening", apply_to="all", rules=(no_mail,)),
        SecurityGroup("base", rules=(Rule("egress", id="out"),)),
        SecurityGroup("web", rules=(_ingress("https", 443), ssh)),
        SecurityGroup("app", rules=(_ingress("api", 8080, remote_group_id="web"),)),
        SecurityGroup("db", rules=(_ingress("sql", 5432, remote_group_id="app"),)),
        SecurityGroup("gateway", rules=tuple(_Partner(n).rule for n in range(_PARTNERS))),
        *(_port(n, end) for n, end in enumerate((_WEB, _APP, _DB, _GATEWAY), 1)),
    ]


def _ingress(id_: str | None, port: int, **remote: Any) -> Rule:
    return Rule("ingress", "IPv4", TCP, port, port, id=id_, **remote)


def _port(number: int, end: End) -> Port:
    mac, addresses = f"fa:16:3e:00:00:{number:02x}", (FixedIp(end.address),)
    return Port(end.port, "shop", mac, fixed_ips=addresses, security_groups=("base", end.port))
