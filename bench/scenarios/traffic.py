"""What the flows cost once they are in: TCP between two filtered guests with Linux's own stack."""

import itertools
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from bench.contenders import Agent, Contender
from bench.probe import NotFiltering
from bench.trial import Figures, Trial, started
from bench.workload import Workload, extra_rule
from portwright.testing import Guest, Wire, frames, wait_until

THROUGHPUT = "TCP throughput, Mbit/s"
CONNECTIONS = "New connections a second"
SCAN = "Datapath flows after a scan"
UPCALLS = "Upcalls"

_PATIENCE = 30.0
_BLOCK = 1 << 18
_MOST_BYTES = 10**10
_SCAN_BATCH = 50
_FIRST_SOURCE_PORT = 10_000
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Service:
    """A listener in one guest, and another guest that the rules admit to it."""

    def __init__(self, client: Guest, server: Guest, address: str, port: int) -> None:
        self._client = client
        self._target = address, port
        self._listener = server.listen(port)
        self._listener.settimeout(_PATIENCE)
        # Each connection is new to conntrack, which the kernel's own choice would not ensure.
        self._source_ports = itertools.count(_FIRST_SOURCE_PORT)

    def megabits(self, seconds: float) -> float:
        def send() -> None:
            with sender:
                block = bytes(_BLOCK)
                for _ in range(_MOST_BYTES // _BLOCK):
                    sender.sendall(block)
                    if time.perf_counter() - start > seconds:
                        return

        sender = self._socket()
        with self._connect(sender) as receiver, ThreadPoolExecutor(1) as background:
            buffer, start = bytearray(_BLOCK), time.perf_counter()
            sending = background.submit(send)
            received = sum(iter(lambda: receiver.recv_into(buffer), 0))
            sending.result()
            return received * 8e-6 / (time.perf_counter() - start)

    def connection_rate(self, count: int) -> float:
        with ExitStack() as stack:
            # A socket comes from another process, which would take longer than its connection.
            clients = [stack.enter_context(self._socket()) for _ in range(count)]
            start = time.perf_counter()
            for client in clients:
                self._open_and_reset(client)
            return count / (time.perf_counter() - start)

    def scan(self, count: int) -> None:
        """Sends one SYN to each of the first ports."""
        address, service = self._target
        for port in range(1, count + 1):
            if port != service:
                with self._socket() as client:
                    client.setblocking(False)
                    client.connect_ex((address, port))
            # A connection comes through behind the SYNs before it, so none is lost to a full queue.
            if port % _SCAN_BATCH == 0 or port == count:
                self._open_and_reset(self._socket())

    def _open_and_reset(self, client: socket.socket) -> None:
        with self._connect(client), client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)

    def _socket(self) -> socket.socket:
        client = self._client.socket(socket.AF_INET, socket.SOCK_STREAM)
        client.settimeout(_PATIENCE)
        client.bind(("", next(self._source_ports)))
        return client

    def _connect(self, client: socket.socket) -> socket.socket:
        client.connect(self._target)
        accepted, _ = self._listener.accept()
        accepted.settimeout(_PATIENCE)
        return accepted


def traffic(contender: type[Agent], workload: Workload, seconds: float, count: int) -> Figures:
    """A stream for `seconds`, then `count` connections, then a scan of `count` ports."""
    with started(contender) as trial:
        box, service = trial.box, _serve(trial, workload)
        figures = {THROUGHPUT: service.megabits(seconds)}
        figures[CONNECTIONS] = service.connection_rate(count)
        box.settle()
        service.scan(count)
        cached = box.appctl("dpctl/dump-flows", f"{box.datapath}@ovs-{box.datapath}")
        return figures | {SCAN: cached.count("actions:")}


def connections(contender: type[Agent], workload: Workload, count: int) -> Figures:
    with started(contender) as trial:
        return {CONNECTIONS: _serve(trial, workload).connection_rate(count)}


def arp_requests(contender: type[Contender], workload: Workload, count: int) -> Figures:
    """Each request is for another pair of ports, and must reach the one that it asks for."""
    ports = workload.ports
    pairs = [
        (ports[n % len(ports)], ports[(n + 1 + n // len(ports)) % len(ports)]) for n in range(count)
    ]
    with started(contender) as trial:
        trial.plug(workload)
        trial.contender.prepare(workload)()
        trial.rest()
        trial.box.settle()
        before = _upcalls(trial)
        for asker, owner in (pair for pair in pairs if pair[0] != pair[1]):
            request, receiver = frames.arp(asker.endpoint, owner.endpoint), trial.wires[owner.id]
            receiver.drain()
            trial.wires[asker.id].send(request)
            wait_until(partial(_has_received, receiver, request), f"{owner.id} to hear a request")
        return {UPCALLS: _upcalls(trial) - before}


def _has_received(wire: Wire, frame: bytes) -> bool:
    return frame in wire.drain()


def _upcalls(trial: Trial[Any]) -> int:
    shown = trial.box.appctl("dpctl/show", f"{trial.box.datapath}@ovs-{trial.box.datapath}")
    (missed,) = re.findall(r"missed:(\d+)", shown)
    return int(missed)


def _serve(trial: Trial[Any], workload: Workload) -> _Service:
    """Two guests, of which the first may reach the second by a rule of their last group."""
    group, rule = workload.groups[-1], extra_rule(0)
    address = group.ports[1].endpoint.ip
    client, server = (trial.box.add_guest(id_, mac, [ip]) for id_, (mac, ip) in group.ports)
    trial.contender.prepare(workload)()
    trial.rest()
    trial.contender.prepare_rule(group, rule, present=True)()
    trial.rest()
    service = _Service(client, server, address, rule.high)
    service.connection_rate(1)
    server.listen(rule.high + 1)
    if client.connects(address, rule.high + 1, timeout=0.2):
        raise NotFiltering(f"{server.port_id} passes too much")
    return service
