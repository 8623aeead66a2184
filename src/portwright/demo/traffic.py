"""Making an attempt with real sockets, and asking the agent what should have come of it."""

import itertools
import socket
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from typing import Any

from portwright.testing import Agent, Guest

from .ports import DemoPorts
from .results import Connection
from .scenario import Attempt, End

# What should pass gets all the time it may need; what should not is given up on soon.
_PASS_TIMEOUT, _DROP_TIMEOUT = 15.0, 0.7
_ECHO_TYPES = {4: (8, 0), 6: (128, 129)}


class Traffic:
    """The demo's attempts to connect, made with real sockets."""

    def __init__(self, demo_ports: DemoPorts, agent: Agent, guests: Mapping[str, Guest]) -> None:
        self._demo_ports = demo_ports
        self._agent = agent
        self._guests = guests
        self._source_ports = itertools.count(61_000)
        self._udp_ports: dict[tuple[End, int], threading.Lock] = defaultdict(threading.Lock)

    def prepare(self, attempt: Attempt) -> None:
        """Give helpers the addresses that they play, and have the receiver listen."""
        for end in (attempt.sender, attempt.receiver):
            if end.port not in self._demo_ports.vms:
                self._guests[end.port].add_addresses([end.address])
        if attempt.protocol == "tcp" and attempt.port:
            self._guests[attempt.receiver.port].listen(attempt.port)

    def make(
        self, attempt: Attempt, while_loading: bool = False, deferred: bool = False
    ) -> Connection:
        """With `deferred`, it is no fault if what the policy allows does not pass yet."""
        source_port = next(self._source_ports)
        allowed, reason = self._explain(attempt, source_port)
        timeout = _PASS_TIMEOUT if allowed and not deferred else _DROP_TIMEOUT
        passed = self._passes(attempt, source_port, timeout)
        held = deferred and allowed and not passed
        if held:
            reason = "its rule is still in the deferred queue"
        elif while_loading and allowed and not deferred:
            reason = f"provider phase: {reason}"
        sender, receiver = attempt.sender, attempt.receiver
        return Connection(
            sender=sender.port if sender.port in self._demo_ports.vms else None,
            source=sender.address,
            receiver=receiver.port if receiver.port in self._demo_ports.vms else None,
            destination=receiver.address,
            protocol=attempt.protocol,
            port=attempt.port,
            while_loading=while_loading,
            passed=passed,
            verdict="allow" if allowed else "deny",
            reason=reason,
            agrees=held or passed == allowed,
        )

    def _explain(self, attempt: Attempt, source_port: int) -> tuple[bool, str]:
        """The first check that denies it, or else the last that its first packet passed."""
        reason = ""
        for is_reply, question in self._questions(attempt, source_port):
            answer = self._agent.request("POST", "/v1/explain", question)
            if answer["verdict"] != "allow":
                whose = f"the reply, at stateless {question['port']}: " if is_reply else ""
                return False, whose + answer["reason"]
            reason = reason if is_reply else answer["reason"]
        return True, reason

    def _questions(
        self, attempt: Attempt, source_port: int
    ) -> Iterator[tuple[bool, dict[str, Any]]]:
        """One for each filter on the way there and, where it is not tracked, on the way back."""
        there, back = (attempt.sender, attempt.receiver), (attempt.receiver, attempt.sender)
        for is_reply, (sender, receiver) in ((False, there), (True, back)):
            if is_reply and attempt.protocol == "udp":
                return
            service: dict[str, int | None] = {"dst_port": source_port if is_reply else attempt.port}
            if attempt.protocol == "icmp":
                service = {"icmp_type": _ECHO_TYPES[_version(sender)][is_reply], "icmp_code": 0}
            for own, direction, other in (
                (sender, "egress", receiver),
                (receiver, "ingress", sender),
            ):
                vm = self._demo_ports.vms.get(own.port)
                if vm and (vm.filters_replies or not is_reply):
                    place = {"port": own.port, "direction": direction, "remote": other.address}
                    yield is_reply, {**place, "protocol": attempt.protocol, **service}

    def _passes(self, attempt: Attempt, source_port: int, timeout: float) -> bool:
        sender, source = self._guests[attempt.sender.port], attempt.sender.address
        target = attempt.receiver.address
        if attempt.port is None:
            return sender.ping(target, timeout, source=source)
        if attempt.protocol == "tcp":
            return sender.connects(target, attempt.port, timeout, source=(source, source_port))
        with self._udp_ports[attempt.receiver, attempt.port]:
            return self._datagram_arrives(attempt, source_port, timeout)

    def _datagram_arrives(self, attempt: Attempt, source_port: int, timeout: float) -> bool:
        sender, receiver = attempt.sender, attempt.receiver
        family = socket.AF_INET if _version(sender) == 4 else socket.AF_INET6
        with (
            self._guests[sender.port].socket(family, socket.SOCK_DGRAM) as client,
            self._guests[receiver.port].socket(family, socket.SOCK_DGRAM) as server,
        ):
            server.bind((receiver.address, attempt.port))
            server.connect((sender.address, source_port))
            server.settimeout(timeout)
            client.bind((sender.address, source_port))
            client.sendto(b"portwright demo", (receiver.address, attempt.port))
            try:
                return bool(server.recv(64))
            except TimeoutError:
                return False


def _version(end: End) -> int:
    return ip_address(end.address).version
