"""The agent with its default settings, driven through its control API or its command."""

import json
import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address
from typing import Any, ClassVar

from bench.workload import PEER, SUBNET, Group, Port, Rule, Workload
from portwright.testing import Sandbox

from .base import Agent

_Object = dict[str, Any]
_MEMBERS = "members"


class Portwright(Agent):
    name = "Portwright"
    answers_dhcp = True
    settings: ClassVar[str | None] = None

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box)
        self.process = box.start_agent(config=self.settings)
        self.pids.append(self.process.pid)
        peer = _port(PEER, device_owner="network:dhcp")
        subnet = {"id": "v4", "network_id": "net", "cidr": SUBNET, "gateway_ip": PEER.endpoint.ip}
        self.process.apply({"networks": [{"id": "net"}], "subnets": [subnet], "ports": [peer]})

    def prepare(self, workload: Workload) -> Callable[[], object]:
        return self._poster("/v1/apply", _state(workload))

    def prepare_client(self, workload: Workload) -> Callable[[], object]:
        file = self.box.directory / "state.json"
        file.write_text(json.dumps(_state(workload)))

        def apply() -> None:
            if (result := self.process.cli("apply", file)).returncode:
                raise RuntimeError(f"portwright apply failed: {result.stderr}")

        return apply

    def prepare_rule(self, group: Group, rule: Rule, *, present: bool) -> Callable[[], object]:
        changed = _group(group, _rule(rule)) if present else _group(group)
        return self._poster("/v1/apply", {"security_groups": [changed]})

    def admit_members(self, group: Group, members: Sequence[Port], port: int) -> None:
        """Let a remote group, of ports on another host, reach one TCP port of a submitted group."""
        groups = [{"id": _MEMBERS}, _group(group, _tcp(port, port, remote_group_id=_MEMBERS))]
        self.process.apply({"security_groups": groups, "ports": [*map(_member, members)]})

    def prepare_admitting(self, group: Group, port: int) -> Callable[[], object]:
        """As `prepare`, for new rules of a group that goes on admitting that remote group."""
        changed = _group(group, _tcp(port, port, remote_group_id=_MEMBERS))
        return self._poster("/v1/apply", {"security_groups": [changed]})

    def prepare_member(self, member: Port, *, present: bool) -> Callable[[], object]:
        """As `prepare`, for one more member of that remote group, or one fewer."""
        if present:
            return self._poster("/v1/apply", {"ports": [_member(member)]})
        return self._poster("/v1/delete", {"kind": "ports", "ids": [member.id]})

    def ask(self, request: str) -> None:
        """Makes a request such as `GET /v1/hits`. Decoding its answer would stall the probes."""
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.box.directory / "agent.sock"))
            control.sendall(f"{request} HTTP/1.0\r\n\r\n".encode())
            with control.makefile("rb") as answer:
                if b" 200 " not in (status := answer.readline()):
                    raise RuntimeError(f"{request} failed: {status!r}")
                while answer.read(1 << 16):
                    pass

    def remove(self, workload: Workload) -> None:
        for kind, values in (("ports", workload.ports), ("security_groups", workload.groups)):
            self._poster("/v1/delete", {"kind": kind, "ids": [value.id for value in values]})()

    def wait(self) -> None:
        self.process.wait()

    def _poster(self, path: str, body: _Object) -> Callable[[], object]:
        encoded = json.dumps(body).encode()
        return lambda: self.process.request("POST", path, encoded)


class PortwrightWithPeers(Portwright):
    """The same, as one of many hosts that tunnel to each other."""

    _PEERS = 100
    _TABLE = ", ".join(f'h{n} = "{IPv4Address("192.0.2.2") + n}"' for n in range(_PEERS))
    settings = (
        '[uplinks]\nlocal_ip = "192.0.2.1"\n'
        f"l2_population = true\narp_responder = true\npeers = {{{_TABLE}}}\n"
    )

    def prepare_remote_ports(self, local: Port, others: Sequence[Port]) -> Callable[[], object]:
        """As `prepare`, for another tenant's VXLAN network, with one port here."""
        network = {"id": "far", "provider:network_type": "vxlan", "provider:segmentation_id": 7}
        ports = [_port(local, network_id="far")]
        for number, port in enumerate(others):
            ports.append(
                _port(port, network_id="far") | {"binding:host_id": f"h{number % self._PEERS}"}
            )
        return self._poster("/v1/apply", {"networks": [network], "ports": ports})


def _state(workload: Workload) -> _Object:
    groups = workload.groups
    listed: dict[Port, list[str]] = {}
    for group in groups:
        for port in group.ports:
            listed.setdefault(port, []).append(group.id)
    ports = [_port(port, security_groups=ids) for port, ids in listed.items()]
    return {"security_groups": [*map(_group, groups)], "ports": ports}


def _group(group: Group, *more: _Object) -> _Object:
    rules = [{"direction": "egress"}, *map(_rule, group.rules), *more]
    return {"id": group.id, "security_group_rules": rules}


def _rule(rule: Rule) -> _Object:
    return _tcp(rule.low, rule.high, remote_ip_prefix=rule.prefix)


def _tcp(low: int, high: int, **remote: str) -> _Object:
    ports = {"port_range_min": low, "port_range_max": high}
    return {"direction": "ingress", "protocol": "tcp", **ports, **remote}


def _member(port: Port) -> _Object:
    return _port(port, security_groups=[_MEMBERS]) | {"binding:host_id": "elsewhere"}


def _port(port: Port, **more: object) -> _Object:
    mac, ip = port.endpoint
    addresses = {"mac_address": mac, "fixed_ips": [{"ip_address": ip}]}
    return {"id": port.id, "network_id": "net", **addresses, **more}
