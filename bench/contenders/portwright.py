"""The agent with its default settings, driven through its control API."""

import json
from collections.abc import Callable
from typing import Any

from bench.workload import PEER, Port, Workload
from portwright.testing import Sandbox

from .base import Contender


class Portwright(Contender):
    name = "Portwright"

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box)
        self._agent = box.start_agent()
        self.pids.append(self._agent.pid)
        peer = _port(PEER, device_owner="network:dhcp")
        self._agent.apply({"networks": [{"id": "net"}], "ports": [peer]})

    def prepare(self, workload: Workload) -> Callable[[], object]:
        rules = [
            {
                "direction": "ingress",
                "protocol": "tcp",
                "port_range_min": rule.port,
                "port_range_max": rule.port,
                "remote_ip_prefix": rule.prefix,
            }
            for rule in workload.rules
        ]
        group = {"id": "group", "security_group_rules": [{"direction": "egress"}, *rules]}
        ports = [_port(port, security_groups=["group"]) for port in workload.ports]
        body = json.dumps({"security_groups": [group], "ports": ports}).encode()
        return lambda: self._agent.request("POST", "/v1/apply", body)

    def wait(self) -> None:
        self._agent.wait()


def _port(port: Port, **more: object) -> dict[str, Any]:
    mac, ip = port.endpoint
    addresses = {"mac_address": mac, "fixed_ips": [{"ip_address": ip}]}
    return {"id": port.id, "network_id": "net", **addresses, **more}
