"""A real guest moves between two libvirtds, while a client on a third host talks to it.

With `--capture=no` the tests print the pause that docs/libvirt.md gives.
"""

import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import pytest

from portwright.testing import Sandbox, wait_until
from tests.support.libvirtd import ECHO, SHELL, Libvirtd, boot_files, connect, shell, wait_for_boot

from .ports import links

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NAMES = ("one", "two", "three")
GUEST, CLIENT, CLIENT_MAC = "192.0.2.11", "192.0.2.2", "fa:16:3e:00:00:02"
ALLOWED_UDP, DENIED_UDP = 9, 10
VXLAN = {"provider:network_type": "vxlan", "provider:segmentation_id": 7}
VLAN = VXLAN | {"provider:network_type": "vlan", "provider:physical_network": "lab"}


def state(segment, *more_rules, **guest):
    """The guest may open nothing, so the target lets its replies out only as replies."""
    rules = [
        {"direction": "ingress", "protocol": name, "port_range_min": port, "port_range_max": port}
        for name, port in (("tcp", ECHO), ("tcp", SHELL), ("udp", ALLOWED_UDP))
    ]
    guest |= {"id": "vm", "mac_address": "fa:16:3e:00:00:01", "security_groups": ["vm"]}
    client = {"id": "client", "mac_address": CLIENT_MAC, "binding:host_id": "three"}
    client |= {"port_security_enabled": False}
    return {
        "networks": [{"id": "net", "mtu": 1450, **segment}],
        "subnets": [{"id": "net4", "network_id": "net", "cidr": "192.0.2.0/24"}],
        "security_groups": [{"id": "vm", "security_group_rules": [*rules, *more_rules]}],
        "ports": [
            port | {"network_id": "net", "fixed_ips": [{"ip_address": address}]}
            for port, address in ((guest, GUEST), (client, CLIENT))
        ],
    }


@contextmanager
def cluster(given, l2_population=False):
    """Three hosts with one state: their agents, the first two's libvirtds, and the client."""
    with ExitStack() as stack:
        boxes = [stack.enter_context(Sandbox()) for _ in NAMES]
        addresses = dict(zip(NAMES, boxes[0].join(*boxes[1:]).addresses, strict=True))
        peers = ", ".join(f'{name} = "{address}"' for name, address in addresses.items())
        agents = [
            box.start_agent(
                config=f'host = "{name}"\n[uplinks]\nbridge_mappings = {{lab = "br-phy"}}\n'
                f'local_ip = "{addresses[name]}"\npeers = {{{peers}}}\n'
                f"l2_population = {str(l2_population).lower()}"
            )
            for name, box in zip(NAMES, boxes, strict=True)
        ]
        for agent in agents:
            agent.apply(given)
        client = boxes[2].add_guest("client", CLIENT_MAC, [f"{CLIENT}/24"])
        yield agents, Libvirtd(boxes[0], "one"), Libvirtd(boxes[1], "two"), client


def migrate(source, target, *flags, check=True):
    """The guest's memory goes through a socket: the sandboxes' underlay is too slow for it."""
    channel = ("--migrateuri", f"unix://{target.box.directory}/migration")
    return source.virsh("migrate", "--live", *channel, *flags, "guest", target.uri, check=check)


def counter(snmp, protocol, name):
    names, values = (line.split() for line in snmp.splitlines() if line.startswith(f"{protocol}:"))
    return int(values[names.index(name)])


@contextmanager
def talking(client):
    """Keeps one TCP connection busy, and sends denied datagrams. Gives the times of the echoes."""
    echoes, done = [], threading.Event()

    def talk():
        with connect(client, GUEST, ECHO) as connection, connection.makefile("rb") as replies:
            while not done.wait(0.005):
                line = b"%d\n" % len(echoes)
                connection.sendall(line)
                assert replies.readline() == line
                echoes.append(time.monotonic())

    def knock():
        with client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            while not done.wait(0.002):
                sender.sendto(b"denied", (GUEST, DENIED_UDP))

    def wait_for_more():
        goal = len(echoes) + 20
        wait_until(lambda: len(echoes) > goal or (jobs[0].done() and jobs[0].result()), "echoes")

    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(talk), threads.submit(knock)]
        try:
            wait_for_more()
            yield echoes, wait_for_more
        finally:
            done.set()
    for job in jobs:
        job.result()


@pytest.mark.parametrize(
    ("segment", "l2_population"),
    [(VXLAN, False), (VXLAN, True), (VLAN, False)],
    ids=["vxlan", "l2_population", "vlan"],
)
def test_a_connection_survives_and_nothing_denied_passes(segment, l2_population, tmp_path):
    with cluster(state(segment), l2_population) as (agents, source, target, client):
        source.define("guest", agents[0].cli("plug", "vm").stdout, boot_files(tmp_path))
        source.virsh("start", "guest")
        wait_for_boot(client, GUEST)
        shell(client, GUEST, f"ping -i 0.01 {CLIENT} </dev/null >/dev/null 2>&1 &")

        with talking(client) as (echoes, wait_for_more):
            for way in ("there", "back"):
                start = len(echoes) - 1
                migrate(source, target)
                wait_for_more()
                assert "tapvm" not in links(source.box)
                pause = max(later - earlier for earlier, later in pairwise(echoes[start:]))
                job = target.virsh("domjobinfo", "guest", "--completed").stdout
                frozen = re.search(r"Total downtime: +(\d+)", job)[1]
                print(f"\n{way}: no echo for {pause * 1000:.0f} ms; frozen for {frozen} ms")
                source, target = target, source

        def in_guest(*name):
            return counter(shell(client, GUEST, "cat /proc/net/snmp"), *name)

        def pings_at_client():
            return counter(client.run("cat", "/proc/net/snmp").stdout, "Icmp", "InEchos")

        assert (in_guest("Udp", "NoPorts"), pings_at_client()) == (0, 0)
        # The same counters do move for what is allowed.
        with client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"allowed", (GUEST, ALLOWED_UDP))
        wait_until(lambda: in_guest("Udp", "NoPorts") == 1, "the allowed datagram")
        agents[0].apply(state(segment, {"direction": "egress", "protocol": "icmp"}))
        wait_until(pings_at_client, "an allowed ping")


def test_a_migration_that_cannot_work_leaves_the_guest_where_it_is(tmp_path):
    with cluster(state(VXLAN, **{"binding:host_id": "one"})) as (agents, source, target, client):
        source.define("guest", agents[0].cli("plug", "vm").stdout, boot_files(tmp_path))
        source.virsh("start", "guest")
        wait_for_boot(client, GUEST)
        with talking(client) as (_, wait_for_more):
            assert "remove its binding:host_id" in migrate(source, target, check=False).stderr
            for agent in agents:
                agent.apply(state(VXLAN))

            with ThreadPoolExecutor() as threads:
                slow = threads.submit(migrate, source, target, "--bandwidth", 1, check=False)
                agents[1].wait_for("vm", "complete")
                wait_until(
                    lambda: "Data processed" in source.virsh("domjobinfo", "guest").stdout, "it"
                )
                wait_for_more()  # Both hosts have the tap now.
                source.virsh("domjobabort", "guest")
            assert slow.result().returncode != 0
            wait_until(lambda: "tapvm" not in links(target.box), "the target to unplug")
            wait_for_more()
