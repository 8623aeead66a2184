"""The physical network between sandboxes that stand for hosts.

It is a thread that copies frames between raw sockets, because a veth pair cannot join two user
namespaces, and because it can then say when a frame has crossed.
"""

import contextlib
import itertools
import select
import threading
from collections.abc import Mapping
from ipaddress import ip_network

from portwright.testing.namespace import Namespace
from portwright.testing.probing import flush
from portwright.testing.tools import SandboxError, wait_until
from portwright.testing.wire import Wire

_VLAN = b"\x81\x00"
_POLL_MILLISECONDS = 50
_serials = itertools.count(1)


class Underlay:
    """A learning Ethernet switch with a cable to each host. Made by `Sandbox.join`."""

    def __init__(self, cables: Mapping[Namespace, Wire], subnet: str | None) -> None:
        self.cables = list(cables.values())
        self.addresses: list[str] = []
        """The hosts' addresses, in the order in which the hosts were given."""
        self.closed = False
        self._learned: dict[bytes, Wire] = {}
        self._unflushed: set[Wire] = set()
        self._lock = threading.Lock()
        for namespace, cable in cables.items():
            if cable.switch.in_kernel:
                # A raw socket would get frames that are not yet segmented or checksummed.
                namespace.run("ethtool", "--offload", cable.name, "tx", "off")
        if subnet is not None:
            self._give_addresses(cables, subnet)
        self._thread = threading.Thread(target=self._run, name="underlay", daemon=True)
        self._thread.start()

    def flush(self) -> bool:
        """Wait until the hosts have handled what was sent to them. Tells whether there was any."""
        with self._lock:
            self._forward()
            cables, self._unflushed = self._unflushed, set()
        for cable in cables:
            if cable.switch.is_running:
                flush(cable.switch, cable)
        return bool(cables)

    def close(self) -> None:
        """Stop carrying frames, as if the switch had lost its power."""
        self.closed = True
        self._thread.join()

    def _run(self) -> None:
        readable = select.poll()
        for cable in self.cables:
            readable.register(cable, select.POLLIN)
        while not self.closed:
            if readable.poll(_POLL_MILLISECONDS):
                with self._lock:
                    self._forward()

    def _forward(self) -> None:
        for source in self.cables:
            # A cable whose device is down raises, and loses its frames as a real one would.
            with contextlib.suppress(OSError):
                for frame in source.drain():
                    self._switch(source, frame)

    def _switch(self, source: Wire, frame: bytes) -> None:
        vlan = (int.from_bytes(frame[14:16]) & 0xFFF).to_bytes(2) if frame[12:14] == _VLAN else b""
        self._learned[vlan + frame[6:12]] = source
        known = None if frame[0] & 1 else self._learned.get(vlan + frame[:6])
        for cable in [known] if known else self.cables:
            if cable is not source:
                with contextlib.suppress(OSError, SandboxError):
                    cable.send(frame)
                self._unflushed.add(cable)

    def _give_addresses(self, cables: Mapping[Namespace, Wire], subnet: str) -> None:
        network = ip_network(subnet)
        self.addresses = [str(network[number + 1]) for number in range(len(cables))]
        macs = [(b"\x02\x50" + next(_serials).to_bytes(4)).hex(":") for _ in cables]
        macs_by_address = dict(zip(self.addresses, macs, strict=True))
        for (namespace, cable), address, mac in zip(
            cables.items(), self.addresses, macs, strict=True
        ):
            self._learned[bytes.fromhex(mac.replace(":", ""))] = cable
            peers = {peer: theirs for peer, theirs in macs_by_address.items() if peer != address}
            _configure(namespace, cable, f"{address}/{network.prefixlen}", mac, peers)


def _configure(host: Namespace, cable: Wire, cidr: str, mac: str, peers: Mapping[str, str]) -> None:
    """Give a host's bridge its address, and its peers' MACs: the packet that asks is lost."""
    switch, bridge, is_v6 = cable.switch, cable.bridge, ":" in cidr
    address = cidr.partition("/")[0]
    switch.vsctl("set", "Bridge", bridge, f'other_config:hwaddr="{mac}"')
    if switch.datapath == "dummy":
        switch.appctl(f"netdev-dummy/ip{6 if is_v6 else 4}addr", bridge, cidr)
        # A tunnel's local_ip must be an address that the kernel calls local.
        host.sysctl({"ipv6/conf/lo/disable_ipv6": 0})
        host.ip([f"address add {address} dev lo"])
    else:
        if is_v6:
            host.sysctl({f"ipv6/conf/{bridge}/disable_ipv6": 0})
        host.ip(
            [
                f"link set {bridge} up",
                f"address add {cidr} dev {bridge}{' nodad' if is_v6 else ''}",
                *(f"neighbour replace {ip} lladdr {at} dev {bridge}" for ip, at in peers.items()),
            ]
        )
    if switch.in_kernel:
        return

    def routed() -> bool:
        try:
            switch.appctl("ovs/route/add", cidr, bridge)
        except SandboxError:
            return False
        return f"Cached: {address}/" in switch.appctl("ovs/route/show")

    wait_until(routed, "the switch to see its address")
    for ip, at in peers.items():
        switch.appctl("tnl/neigh/set", bridge, ip, at)
