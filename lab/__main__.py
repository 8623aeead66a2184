"""`make demo-openstack`: a host of a running cloud moves to Portwright under traffic."""

import json
import sys
from typing import Any

from portwright.testing import SandboxError, wait_until

from . import STOCK, Cloud, Host, Traffic, Vm


def openstack(cloud: Cloud, command: str) -> Any:
    print(f"  $ openstack {command}", flush=True)
    return json.loads(cloud.openstack(*command.split(), "--format", "json"))


def step(text: str) -> None:
    print(f"\n{text}", flush=True)


def boot(cloud: Cloud, host: Host, name: str) -> Vm:
    options = f"--network net --security-group web --device-owner compute:nova --host {host.name}"
    vm = cloud.boot(host, openstack(cloud, f"port create {options} {name}"), dhcp=True)
    cloud.api.wait_for_status([vm.id])
    print(f"  {name} is ACTIVE, and has leased {vm.guest.lease(120).address}", flush=True)
    for port in (22, 23):
        vm.guest.listen(port)
    return vm


def show_reach(source: Vm, target: Vm) -> None:
    wait_until(lambda: source.guest.connects(target.ip, 22), "a member to connect")
    if source.guest.connects(target.ip, 23):
        raise SandboxError("a connection that no rule allows was made")
    names = f"{source.port['name']} to {target.port['name']}"
    print(f"  {names}: TCP 22 connects, TCP 23 is dropped", flush=True)


def show(cloud: Cloud) -> None:
    one, two = cloud.add_host("one"), cloud.add_host("two")
    for host, agent in ((one, STOCK), (one, "neutron-dhcp-agent"), (two, STOCK)):
        host.start(agent)
    cloud.wait_for_agents(one, 2)
    cloud.wait_for_agents(two)

    step("Two hosts run the stock agent. Each gets a guest, on one VXLAN network.")
    openstack(cloud, "network create net")
    openstack(cloud, "subnet create --network net --subnet-range 10.0.0.0/24 net")
    openstack(cloud, "security group create web")
    for rule in ("tcp --dst-port 22", "udp --dst-port 5000"):
        openstack(cloud, f"security group rule create --protocol {rule} --remote-group web web")
    first, second = boot(cloud, one, "web-1"), boot(cloud, two, "web-2")
    show_reach(first, second)

    step("Can host two move?")
    print(
        f"  $ portwright preflight --config-file agent.ini\n  {two.portwright('preflight').stdout}",
        end="",
    )

    step("It moves, on the same file, while web-1 sends web-2 allowed and denied datagrams.")
    with Traffic(first, second, 5000) as allowed, Traffic(first, second, 5001) as denied:
        begin = allowed.wait_until_flowing()
        two.daemons.stop(STOCK)
        print("  $ portwright-neutron-agent --config-file agent.ini", flush=True)
        two.start_portwright()
        two.wait_for_log("removed the tunnel bridge")
        end = allowed.wait_until_flowing()
    print(f"  allowed: {len(allowed.lost(begin, end))} of {end - begin} lost")
    print(f"  denied: {len(denied.arrived)} of {len(denied.sent)} passed")
    if denied.arrived:
        raise SandboxError("a denied datagram passed")

    step("A new guest on that host is Portwright's from the start.")
    third = boot(cloud, two, "web-3")
    show_reach(third, first)
    show_reach(first, third)
    timeline = two.agent.wait_for(third.id, "complete")["timeline"]
    took = (timeline["complete"] - timeline["plugged"]) * 1000
    print(f"  its rules were in force {took:.0f} ms after the agent saw its device")


def main() -> None:
    print("Starting MariaDB, RabbitMQ and Neutron in private namespaces.", flush=True)
    try:
        with Cloud() as cloud:
            show(cloud)
    except SandboxError as error:
        sys.exit(f"The demo failed: {error}")
    step("The cloud is gone again. docs/openstack.md tells how to move a host of your own.")


main()
