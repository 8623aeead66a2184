"""Guests: network namespaces with a real IP stack, standing in for virtual machines.

A guest takes every address to be on its link, so any two guests of a network can talk without a
router, whatever their prefixes.
"""

import re
import socket
import subprocess
import time
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Interface, ip_address, ip_interface
from pathlib import Path
from typing import NamedTuple

from portwright.testing.device import Device
from portwright.testing.metadata import METADATA_ADDRESSES, refuse_metadata
from portwright.testing.namespace import Namespace
from portwright.testing.switch import SwitchDaemons
from portwright.testing.tools import SandboxError, find, wait_until

INTERFACE = "eth0"
SYSCTLS = {
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/conf/default/router_solicitations": 0,
}


class Lease(NamedTuple):
    """An address from DHCP, and the Unix time at which the client had it."""

    address: str
    time: float


class Guest(Device):
    """A host with one interface, `eth0`. Made by `Sandbox.add_guest`.

    `run`, `spawn` and `socket` work inside the guest, as a sandbox's do beside the switch.
    """

    def __init__(
        self,
        switch: SwitchDaemons,
        bridge: str,
        name: str,
        index: int,
        port_id: str | None,
        namespace: Namespace,
        mac: str,
        directory: Path,
    ) -> None:
        super().__init__(switch, bridge, name, index, port_id)
        self.mac = mac
        self.run = namespace.run
        self.spawn = namespace.spawn
        self.socket = namespace.socket
        self.namespace = namespace.path
        self._namespace = namespace
        self._directory = directory
        self._listeners: dict[int, socket.socket] = {}

    def boot(self) -> None:
        """Bring the interface up. `Sandbox.add_guest` has done this."""
        # The userspace datapath forwards frames as they are, so checksums must be filled in.
        self.run("ethtool", "--offload", INTERFACE, "tx", "off")
        up = ["link set lo up", f"link set {INTERFACE} address {self.mac} up"]
        for version, everything, before in ((4, "0.0.0.0/0", up), (6, "::/0", [])):
            fences = [
                f"rule add to {a} prohibit" for a in METADATA_ADDRESSES if a.version == version
            ]
            lines = [*before, *fences, f"route add {everything} dev {INTERFACE}"]
            self.run("ip", f"-{version}", "-batch", "-", input="\n".join([*lines, ""]))

    def add_addresses(self, addresses: Iterable[str]) -> None:
        """Give the interface more addresses, each with or without a prefix length."""
        self._namespace.ip(
            f"address replace {address} dev {INTERFACE}" + (" nodad" * (address.version == 6))
            for address in map(ip_interface, addresses)
        )

    def listen(self, port: int) -> socket.socket:
        """Accept TCP connections on a port, over IPv4 and IPv6, until the sandbox ends."""
        if port not in self._listeners:
            listener = self._listeners[port] = self.socket(socket.AF_INET6, socket.SOCK_STREAM)
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            listener.bind(("::", port))
            listener.listen(socket.SOMAXCONN)
        return self._listeners[port]

    def connects(
        self, address: str, port: int, timeout: float = 2, *, source: tuple[str, int] | None = None
    ) -> bool:
        """Whether a TCP connection opens in time. `source` is a local address and port."""
        target = ip_address(address)
        refuse_metadata(target.packed)
        family = socket.AF_INET if target.version == 4 else socket.AF_INET6
        with self.socket(family, socket.SOCK_STREAM) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, INTERFACE.encode())
            if source:
                client.bind(source)
            client.settimeout(timeout)
            return client.connect_ex((address, port)) == 0

    def ping(self, address: str, timeout: float = 2, *, source: str | None = None) -> bool:
        """Whether an echo request is answered in time (rounded to whole seconds)."""
        refuse_metadata(ip_address(address).packed)
        options = ["-c", "1", "-W", str(max(1, round(timeout))), "-I", source or INTERFACE]
        return self.run("busybox", "ping", *options, address, check=False).returncode == 0

    def lease(self, timeout: float = 30) -> Lease:
        """Take an IPv4 address with busybox's DHCP client, and put it on the interface."""
        once = ["-f", "-q", "-n", "-T", "1", "-t", str(max(1, round(timeout)))]
        command = ["busybox", "udhcpc", *once, "-i", INTERFACE, "-s", find("true")]
        said = ""
        with self.spawn(*command, stderr=subprocess.PIPE, text=True) as client:
            for line in client.stderr or ():
                said += line
                if found := re.search(r"lease of (\S+) obtained", line):
                    lease = Lease(found[1], time.time())
                    self.add_addresses([lease.address])
                    return lease
        raise SandboxError(f"{self} got no DHCP lease in {timeout:g} s:\n{said}")

    def serve_dhcp(self, hosts: Mapping[str, str]) -> None:
        """Run dnsmasq, without DNS, to lease each MAC its IPv4 address. The guest needs one too."""
        subnets = {IPv4Interface(f"{address}/24").network for address in hosts.values()}
        settings = ["port=0", "no-ping", "leasefile-ro", "dhcp-authoritative", "log-facility=-"]
        settings += [f"interface={INTERFACE}", f"dhcp-lease-max={len(hosts) + 1}"]
        for subnet in sorted(subnets):
            settings.append(f"dhcp-range={subnet.network_address},static,{subnet.netmask}")
            settings.append(f"shared-network={INTERFACE},{subnet.network_address}")
        settings += [f"dhcp-host={mac},{address}" for mac, address in hosts.items()]
        config = self._directory / f"{self.name}-dnsmasq.conf"
        config.write_text("\n".join([*settings, ""]))
        log = config.with_suffix(".log")
        # --no-daemon also keeps it from changing user, which a user namespace would refuse.
        server = self.spawn("dnsmasq", "--no-daemon", f"--conf-file={config}", log=log)

        def started() -> bool:
            if server.poll() is not None:
                raise SandboxError(f"dnsmasq did not start: {log.read_text()}")
            return "started" in log.read_text()

        wait_until(started, "dnsmasq to start")

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
