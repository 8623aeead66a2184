"""A restart under a real Neutron, of its own agent or of Portwright's, in the OpenStack lab."""

import time

from bench.probe import check_filtering
from bench.scenarios.restart import IN_SYNC
from bench.trial import Figures
from bench.workload import PEER, SUBNET, Group, Port, Workload
from lab import Cloud, Host
from lab.api import Resource
from lab.host import PORTWRIGHT, STOCK
from portwright.testing import wait_until

# What each logs once it is level with the server. The stock agent has by then written its filters,
# but has yet to report its ports up and to remove its old flows.
_LEVEL = {STOCK: "agent port security group processed", PORTWRIGHT: "in step with Neutron"}
_PATIENCE = 3600.0


def restart(program: str, workload: Workload) -> Figures:
    """From the start of the agent's process until its rules are in the switch again."""
    with Cloud() as cloud:
        host = cloud.add_host("bench")
        host.box.add_bridge()
        host.start(program)
        cloud.wait_for_agents(host)
        host.daemons.stop(program)
        ports = _create(cloud, host, workload)
        wires = {name: host.box.add_wire(port["id"], plug=False) for name, port in ports.items()}
        host.plug((wires[name].name, port) for name, port in ports.items())

        def start() -> float:
            seconds = _start(host, program)
            cloud.api.wait_for_status(port["id"] for port in ports.values())
            return seconds

        start()
        check_filtering(host.box, workload, wires)
        host.daemons.stop(program)
        seconds = start()
        check_filtering(host.box, workload, wires)
        return {IN_SYNC: seconds * 1000}


def _start(host: Host, program: str) -> float:
    before, start = len(host.daemons.log(program)), time.perf_counter()
    host.start(program)

    def is_level() -> bool:
        host.daemons.wait(lambda: True, program)  # raises if the agent has died
        return _LEVEL[program] in host.daemons.log(program)[before:]

    wait_until(is_level, f"{program} to be in sync", _PATIENCE)
    if program == PORTWRIGHT:
        host.wait_until_serving()
        host.agent.wait()
    return time.perf_counter() - start


def _create(cloud: Cloud, host: Host, workload: Workload) -> dict[str, Resource]:
    """Neutron's ports, by their ids in the workload."""
    network = cloud.api.create("networks", {"provider:network_type": "vxlan"})
    subnet = {"cidr": SUBNET, "ip_version": 4, "enable_dhcp": False, "gateway_ip": None}
    cloud.api.create("subnets", {"network_id": network["id"], **subnet})

    def create(port: Port, *groups: Resource) -> Resource:
        mac, ip = port.endpoint
        addresses: Resource = {"mac_address": mac, "fixed_ips": [{"ip_address": ip}]}
        return cloud.port(network, host, groups, port_security_enabled=bool(groups), **addresses)

    (group,) = workload.groups
    made = _create_group(cloud, group)
    return {PEER.id: create(PEER), **{port.id: create(port, made) for port in group.ports}}


def _create_group(cloud: Cloud, group: Group) -> Resource:
    made = cloud.group()
    common = {"security_group_id": made["id"], "direction": "ingress", "protocol": "tcp"}
    rules = [
        common | {"remote_ip_prefix": r.prefix, "port_range_min": r.low, "port_range_max": r.high}
        for r in group.rules
    ]
    cloud.api.request("POST", "security-group-rules", {"security_group_rules": rules})
    return made
