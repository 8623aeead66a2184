"""The real networking-sfc plugin, with two of our hosts and a stock one.

The appliances are Linux routers with one port, but for one that has two and relays frames as they
are. The client and the server have security groups, which let in TCP ports 80 to 89.
"""

import itertools
import json
import socket
import threading
import time
from contextlib import contextmanager
from uuid import uuid4

import pytest

from lab import PORTWRIGHT, SFC, STOCK, Cloud, tcp
from portwright.testing import wait_until

PATIENCE = 60
CHAINS, GROUPS = "sfc/port_chains", "sfc/port_pair_groups"
_source_ports = itertools.count(20_000)


@pytest.fixture(scope="module")
def cloud():
    with Cloud(plugins=[SFC]) as cloud:
        yield cloud


@pytest.fixture(scope="module")
def hosts(cloud):
    hosts = one, two, stock = [cloud.add_host(f"chain-{n}") for n in ("one", "two", "stock")]
    for host in hosts:
        host.settings["agent"]["extensions"] = "qos,sfc"
    stock.start(STOCK)
    for host in (one, two):
        host.start_portwright()
    cloud.wait_for_agents(stock)
    yield hosts
    for host in (one, two):
        print(host.agent.log[-6000:])
        assert "Traceback" not in host.agent.log


class Site:
    """A network with a client and a server, and the chains between them."""

    def __init__(self, cloud, client_host, server_host, unsecured=None):
        self.cloud, self.api, self.network = cloud, cloud.api, cloud.network()
        group = cloud.group(tcp(80) | {"port_range_max": 89})
        self.client, self.server = (
            cloud.boot(host, cloud.port(self.network, host, [group] * on, port_security_enabled=on))
            for host, on in ((host, host is not unsecured) for host in (client_host, server_host))
        )
        self.api.wait_for_status([self.client.id, self.server.id])
        for number in (80, 81, 90):
            self.server.guest.listen(number)
        until(lambda: self.connects(81), "the client to reach the server")

    def open_port(self, host, device):
        return self.cloud.port(
            self.network, host, [], port_security_enabled=False, device_id=device
        )

    def router(self, host):
        vm = self.cloud.boot(host, self.open_port(host, str(uuid4())))
        off = [f"net.ipv4.conf.{name}.send_redirects=0" for name in ("all", "eth0")]
        vm.guest.run("sysctl", "-w", "net.ipv4.ip_forward=1", *off)
        self.api.wait_for_status([vm.id])
        return Router(vm, self.pair(vm.id, vm.id))

    def pair(self, ingress, egress, **fields):
        return self.api.create("sfc/port_pairs", {"ingress": ingress, "egress": egress, **fields})

    def group(self, *pairs):
        return self.api.create(GROUPS, {"port_pairs": [pair["id"] for pair in pairs]})["id"]

    def classifier(self, number):
        fields = {
            "logical_source_port": self.client.id,
            "logical_destination_port": self.server.id,
            "source_ip_prefix": f"{self.client.ip}/32",
            "destination_ip_prefix": f"{self.server.ip}/32",
            "protocol": "tcp",
            "destination_port_range_min": number,
            "destination_port_range_max": number,
        }
        return self.api.create("sfc/flow_classifiers", fields)["id"]

    def chain(self, groups, *numbers, symmetric=False):
        fields = {"port_pair_groups": groups, "chain_parameters": {"symmetric": symmetric}}
        classifiers = [self.classifier(number) for number in numbers]
        return self.api.create(CHAINS, fields | {"flow_classifiers": classifiers})["id"]

    def connects(self, number):
        source = self.client.ip, next(_source_ports)
        return self.client.guest.connects(self.server.ip, number, timeout=1, source=source)

    def passes(self, number, *appliances):
        """Makes a connection. Returns the directions in which each appliance saw it, or None."""
        before = next(_source_ports)
        if not self.connects(number):
            return None
        return [appliance.saw(before + 1) for appliance in appliances]


class Appliance:
    """It notes the TCP ports of each frame that is addressed to it."""

    def note(self, frame):
        if frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_TCP:
            self.seen.add(("there", int.from_bytes(frame[34:36])))
            self.seen.add(("back", int.from_bytes(frame[36:38])))

    def saw(self, client_port):
        return {way for way in ("there", "back") if (way, client_port) in self.seen}


class Router(Appliance):
    def __init__(self, vm, pair):
        self.vm, self.pair, self.seen = vm, pair, set()
        self._socket = vm.guest.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.bind(("eth0", 0x0800))
        self._socket.setblocking(False)

    def saw(self, client_port):
        while True:
            try:
                frame, (_, _, kind, *_) = self._socket.recvfrom(2048)
            except BlockingIOError:
                return super().saw(client_port)
            if kind == socket.PACKET_HOST:
                self.note(frame)


class Relay(Appliance):
    def __init__(self, site, host):
        device = str(uuid4())
        self.ports, self.seen = [site.open_port(host, device) for _ in range(2)], set()
        self.wires = host.box.add_wires([None, None], plug=False)
        host.plug(zip((wire.name for wire in self.wires), self.ports, strict=True))
        site.api.wait_for_status(port["id"] for port in self.ports)
        self.pair = site.pair(*(port["id"] for port in self.ports))
        self.entered = set()

    @contextmanager
    def running(self):
        def relay():
            while not stop.wait(0.005):
                for side, port in enumerate(self.ports):
                    for frame in self.wires[side].drain():
                        if frame[:6].hex(":") == port["mac_address"]:
                            self.note(frame)
                            self.entered.add((side, int.from_bytes(frame[36:38]) == 80))
                            self.wires[1 - side].send(frame)

        stop, thread = threading.Event(), threading.Thread(target=relay)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


BOTH, THERE, NEITHER = {"there", "back"}, {"there"}, set()


def until(condition, what):
    def unhurried():
        time.sleep(0.2)
        return condition()

    return wait_until(unhurried, what, PATIENCE)


def lines(host):
    return next(f["lines"] for f in host.agent.status()["features"] if f["name"] == "sfc")


def test_a_symmetric_chain_from_the_client_crosses_hosts_and_outlasts_restarts(cloud, hosts):
    one, two, _ = hosts
    site = Site(cloud, one, two)
    router, relay = site.router(two), Relay(site, one)
    groups = [site.group(each.pair) for each in (router, relay)]
    words = ["--chain-parameters", "symmetric=true", "--format", "json"]
    words += (word for id_ in groups for word in ("--port-pair-group", id_))
    words += (word for n in (80, 90) for word in ("--flow-classifier", site.classifier(n)))
    chain = json.loads(cloud.openstack("sfc", "port", "chain", "create", "inspect", *words))["ID"]
    with relay.running():
        until(lambda: site.passes(80, router, relay) == [BOTH, BOTH], "the chain to work")
        assert site.passes(81, router, relay) == [NEITHER, NEITHER]
        # Requests enter by the ingress port, and replies by the egress port.
        assert {(0, True), (1, False)} <= relay.entered and (1, True) not in relay.entered
        assert not site.connects(90)
        assert relay.saw(next(_source_ports) - 1) == THERE
        assert lines(one) == lines(two) == ["port chains: 1"]

        for host in (one, two):
            host.restart_portwright()
            assert site.passes(80, router, relay) == [BOTH, BOTH]
        cloud.api.update(CHAINS, chain, {"port_pair_groups": groups[1:]})
        until(lambda: site.passes(80, router, relay) == [NEITHER, BOTH], "the shorter chain")

        one.daemons.stop(PORTWRIGHT)
        cloud.api.delete(CHAINS, chain)
        one.start_portwright()
        until(lambda: lines(one) == lines(two) == [], "the chain's rules to go")
        until(lambda: site.passes(80, relay) == [NEITHER], "the direct way")


def test_a_group_shares_connections_and_follows_its_members(cloud, hosts):
    one, two, _ = hosts
    site = Site(cloud, one, two)
    near, far = site.router(one), site.router(two)
    group = site.group(near.pair)
    chain = site.chain([group], 80, symmetric=True)
    until(lambda: site.passes(80, near) == [BOTH], "the chain to work")
    cloud.api.update(GROUPS, group, {"port_pairs": [near.pair["id"], far.pair["id"]]})
    until(lambda: site.passes(80, near, far) == [NEITHER, BOTH], "the new member to work")
    ways = [site.passes(80, near, far) for _ in range(30)]
    assert {tuple(map(len, way)) for way in ways} == {(2, 0), (0, 2)}
    cloud.api.update(GROUPS, group, {"port_pairs": [far.pair["id"]]})

    def only_far():
        return all(site.passes(80, near, far) == [NEITHER, BOTH] for _ in range(20))

    until(only_far, "the old member to get nothing")
    cloud.api.delete(CHAINS, chain)
    until(lambda: lines(one) == lines(two) == [], "the chain's rules to go")


def test_a_chain_that_is_left_out_drops_its_packets_and_says_why(cloud, hosts):
    one, two, _ = hosts
    site = Site(cloud, one, one)
    port = site.open_port(two, str(uuid4()))["id"]
    pair = site.pair(port, port, service_function_parameters={"correlation": "mpls"})
    chain = site.chain([site.group(pair)], 80)
    line = f"port chain {chain} drops its packets: port pairs with correlation=mpls are not"
    until(lambda: any(each.startswith(line) for each in lines(one)), "the refusal")
    until(lambda: not site.connects(80), "the chain's packets to be dropped")
    assert site.connects(81)
    cloud.api.delete(CHAINS, chain)
    until(lambda: site.connects(80), "the direct way")


def test_a_chain_keeps_its_start_when_another_from_the_same_port_is_deleted(cloud, hosts):
    one, two, _ = hosts
    site = Site(cloud, one, two)
    routers = site.router(one), site.router(two)
    first, second = (site.chain([site.group(r.pair)], 80 + n) for n, r in enumerate(routers))
    until(lambda: site.passes(80, *routers) == [THERE, NEITHER], "the first chain to work")
    until(lambda: site.passes(81, *routers) == [NEITHER, THERE], "the second chain to work")
    cloud.api.delete(CHAINS, first)
    until(lambda: site.passes(80, *routers) == [NEITHER, NEITHER], "the first chain to go")
    assert site.passes(81, *routers) == [NEITHER, THERE]
    known = f"select count(*) from sfc_portpair_details where egress = '{site.client.id}'"
    assert int(cloud.controller.sql(known)[0][0]) == 0, "the plugin no longer has this fault"
    cloud.api.delete(CHAINS, second)
    one.restart_portwright()
    until(lambda: lines(one) == lines(two) == [], "the chains' rules to go")


def test_a_symmetric_chain_may_end_on_a_stock_host(cloud, hosts):
    one, two, stock = hosts
    site = Site(cloud, one, stock, unsecured=stock)
    routers = [site.router(host) for host in (stock, two)]
    chain = site.chain([site.group(each.pair) for each in routers], 80, symmetric=True)
    until(lambda: site.passes(80, *routers) == [BOTH, BOTH], "the mixed chain to work")
    assert site.passes(81, *routers) == [NEITHER, NEITHER]
    cloud.api.delete(CHAINS, chain)


def test_a_chain_passes_stock_hosts_and_outlasts_their_adoption(cloud, hosts):
    one, two, stock = hosts
    # A stock host's firewall does not see a chained request, so it would drop the reply.
    site = Site(cloud, stock, two, unsecured=stock)
    routers = [site.router(host) for host in (one, stock, two)]
    chain = site.chain([site.group(each.pair) for each in routers], 80, 90)
    until(lambda: site.passes(80, *routers) == [THERE] * 3, "the mixed chain to work")
    assert site.passes(81, *routers) == [NEITHER] * 3
    assert not site.connects(90)
    assert routers[-1].saw(next(_source_ports) - 1) == THERE

    assert "port chain" in stock.portwright("preflight").stdout
    stock.daemons.stop(STOCK)
    stock.start_portwright()
    until(lambda: site.passes(80, *routers) == [THERE] * 3, "the adopted host's part")
    assert lines(stock) == ["port chains: 1"]
    cloud.api.delete(CHAINS, chain)
