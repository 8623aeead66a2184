"""The sandbox: a private Open vSwitch, and the facade over all that can be attached to it."""

import itertools
import os
import resource
import shutil
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

from portwright.testing.agent import Agent
from portwright.testing.device import Device, plug_arguments, veth_command, wait_for_carrier
from portwright.testing.guest import INTERFACE, SYSCTLS, Guest
from portwright.testing.namespace import Argument, Keeper, Namespace
from portwright.testing.probing import Frames, Prober, flush
from portwright.testing.resident import Resident
from portwright.testing.stream import Stream
from portwright.testing.switch import SwitchDaemons
from portwright.testing.underlay import Underlay
from portwright.testing.wire import RawSocket, Wire

# Keeps the kernel from speaking, or answering, on devices that only carry others' frames.
_SILENT = {"ipv6/conf/default/disable_ipv6": 1, "ipv4/conf/all/arp_ignore": 1}
_FIRST_INDEX = 100_000
_LONGEST_TEMPORARY_PATH = 40  # a socket's whole path must fit in 108 bytes
_DESCRIPTORS = 16_384
_MOST_HOPS = 8  # Guests may keep an underlay busy for ever, so a probe is followed only this far.
DATAPATH_VARIABLE = "PORTWRIGHT_SANDBOX_DATAPATH"


class Sandbox:
    """A real Open vSwitch in a network namespace of its own, for the length of a `with` block.

    Root gets the `netdev` datapath. Others, and root with `rootless=True`, get a user namespace and
    the `dummy` datapath, which is the same code without the need for /dev/net/tun. With
    PORTWRIGHT_SANDBOX_DATAPATH=system in its environment, root gets the kernel's datapath.

    Inside the block, `run`, `spawn` and `socket` work in the switch's namespace, and `vsctl`,
    `ofctl` and `appctl` return what the OVS tools of those names print.
    """

    def __init__(self, bridge: str = "br-int", *, rootless: bool = False) -> None:
        self.bridge = bridge
        self.rootless = rootless or os.geteuid() != 0
        has_tun = not self.rootless and os.access("/dev/net/tun", os.W_OK)
        self.datapath = "netdev" if has_tun else "dummy"
        if not self.rootless and os.environ.get(DATAPATH_VARIABLE) == "system":
            self.datapath = "system"
        self._wires: list[Wire] = []
        self._underlays: dict[Underlay, tuple[Sandbox, ...]] = {}
        self._serials = itertools.count(1)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start(self, cleanup: ExitStack) -> None:
        _allow_many_descriptors()
        self.directory = _make_directory()
        cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self.rundir = self.directory / "ovs"
        self.env = {
            "OVS_RUNDIR": str(self.rundir),
            "PORTWRIGHT_SOCKET": str(self.directory / "agent.sock"),
            "PORTWRIGHT_STATE_DIR": str(self.directory / "state"),
        }
        private = dict.fromkeys(("OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"), str(self.rundir))
        self._keeper = Keeper(self.directory, self.env | private, rootless=self.rootless)
        cleanup.callback(self._keeper.close)
        cleanup.callback(self._close_wires)
        self.namespace = self._keeper.home()
        """Where the switch and the agent run."""
        self._far = self._keeper.new_namespace()
        for namespace in (self.namespace, self._far):
            namespace.sysctl(_SILENT)
        self.namespace.ip(["link set lo up"])
        self._switch = SwitchDaemons(self.namespace, self.rundir, self.datapath, self._keeper.env)
        cleanup.callback(self._switch.close)
        self._switch.start()
        self.run, self.spawn = self.namespace.run, self.namespace.spawn
        self.socket = self.namespace.socket
        self.vsctl = self._switch.vsctl
        self.ofctl = self._switch.ofctl
        self.appctl = self._switch.appctl

    def _close_wires(self) -> None:
        # Closing a packet socket waits for a kernel grace period, which threads can share.
        with ThreadPoolExecutor(64) as threads:
            threads.map(Wire.close, self._wires)

    # The switch

    @property
    def switch_pid(self) -> int:
        """The process id of `ovs-vswitchd`."""
        return self._switch.pid

    def add_bridge(self, name: str | None = None) -> None:
        """Make a bridge that drops everything. The agent makes its own."""
        name = name or self.bridge
        settings = (f"datapath_type={self.datapath}", "fail_mode=secure")
        self.vsctl("--may-exist", "add-br", name, "--", "set", "Bridge", name, *settings)

    def flows(self, bridge: str | None = None) -> list[str]:
        """The bridge's flows, sorted and without statistics."""
        dump = self.ofctl("dump-flows", "--no-stats", "--no-names", bridge or self.bridge)
        return sorted(line.strip() for line in dump.splitlines())

    def settle(self) -> None:
        """Make the next packet meet the flows as they are now, and bring their counters up to date.

        The datapath's cache follows a change only a moment later. This empties it.
        """
        self.appctl("revalidator/purge")
        self.appctl("dpctl/del-flows")  # A purge passes over what a revalidator holds just then.

    def kill_vswitchd(self) -> None:
        """Kill `ovs-vswitchd`, and leave it down until `restart_vswitchd`."""
        self._switch.kill("ovs-vswitchd")

    def kill_ovsdb(self) -> None:
        """Kill `ovsdb-server`, and leave it down until `restart_ovsdb`."""
        self._switch.kill("ovsdb-server")

    def restart_vswitchd(self) -> None:
        """Kill and start `ovs-vswitchd`. Returns once its bridges are back, without flows."""
        self._switch.restart("ovs-vswitchd")

    def restart_ovsdb(self) -> None:
        """Kill and start `ovsdb-server`. Returns once the switch has reconnected."""
        self._switch.restart("ovsdb-server")

    def start_agent(self, *flags: Argument, config: str | None = None) -> Agent:
        """Run `portwright agent` on this switch. `config` is the text of its settings file."""
        flags = ("--bridge", self.bridge, "--datapath", self.datapath, *flags)
        if config is not None:
            path = self.directory / "agent.toml"
            path.write_text(config)
            flags = ("--config", path, *flags)
        log = self.directory / "agent.log"
        agent = Agent(self.namespace, flags, self.env["PORTWRIGHT_SOCKET"], log)
        agent.start()
        return agent

    # Ports

    def add_wire(self, port_id: str | None, plug: bool = True, bridge: str | None = None) -> Wire:
        """A wire for a port, or with None, one that has no `iface-id`."""
        return self.add_wires([port_id], plug, bridge)[0]

    def add_wires(
        self, port_ids: Iterable[str | None], plug: bool = True, bridge: str | None = None
    ) -> list[Wire]:
        """Many wires, in one batch."""
        plans = [(*self._allot("wire"), port_id) for port_id in port_ids]
        names = [name for name, _, _ in plans]
        self.namespace.ip(veth_command(name, index, name, self._far) for name, index, _ in plans)
        self._far.ip(f"link set {name} up" for name in names)
        wait_for_carrier(self.namespace, names)
        wires = [Wire(self._switch, bridge or self.bridge, *plan, self._far) for plan in plans]
        self._wires += wires
        if plug:
            self.plug(*wires)
        return wires

    def add_guest(
        self, port_id: str | None, mac: str, addresses: Iterable[str] = (), plug: bool = True
    ) -> Guest:
        """A guest for a port, with static addresses or none."""
        name, index = self._allot("guest")
        inside = self._guest_namespace()
        self.namespace.ip([veth_command(name, index, INTERFACE, inside)])
        guest = Guest(self._switch, self.bridge, name, index, port_id, inside, mac, self.directory)
        return self._boot(guest, addresses, plug)

    def add_composed_guest(
        self, port_id: str, mac: str, addresses: Iterable[str] = (), plug: bool = True
    ) -> Guest:
        """The same, but bound and plugged by Portwright and not by `ip` and `ovs-vsctl`."""
        from portwright.testing.composed import ComposedGuest

        name, index = self._allot("tap")
        place = self._switch, self.bridge, name, index, port_id, self._guest_namespace()
        guest = ComposedGuest(*place, mac, self.directory)
        guest.connect(self.call, self.datapath)
        return self._boot(guest, addresses, plug)

    @cached_property
    def call(self) -> Resident:
        """`call(function, *arguments)` runs an importable function beside the switch."""
        resident = Resident(self.spawn)
        self._cleanup.callback(resident.close)
        return resident

    def _guest_namespace(self) -> Namespace:
        inside = self._keeper.new_namespace()
        inside.sysctl(SYSCTLS)
        return inside

    def _boot(self, guest: Guest, addresses: Iterable[str], plug: bool) -> Guest:
        self._cleanup.callback(guest.close)
        guest.boot()
        guest.add_addresses(addresses)
        wait_for_carrier(self.namespace, [guest.name])
        if plug:
            guest.plug()
        return guest

    def plug(self, *devices: Device) -> None:
        """Plug wires and guests in one transaction."""
        if devices:
            self.vsctl(*(word for device in devices for word in plug_arguments(device)))

    def _allot(self, kind: str) -> tuple[str, int]:
        serial = next(self._serials)
        return f"{kind}{serial}", _FIRST_INDEX + serial

    # Other hosts

    def join(
        self, *others: "Sandbox", bridge: str = "br-phy", subnet: str | None = "198.51.100.0/24"
    ) -> Underlay:
        """Cable this sandbox and others to one Ethernet switch, until the first of them ends.

        Each gets `bridge`, with the cable on it, and in order an address of `subnet` for tunnels.
        From then on `delivered` and `exchange` follow a frame to the wires of all these hosts.
        """
        hosts = (self, *others)
        cables = {}
        for host in hosts:
            host.add_bridge(bridge)
            host.ofctl("add-flow", bridge, "priority=0,actions=normal")
            cables[host.namespace] = host.add_wire(None, bridge=bridge)
        underlay = Underlay(cables, subnet)
        for host in hosts:
            host._underlays[underlay] = hosts
            host._cleanup.callback(underlay.close)
        return underlay

    def _joined(self) -> tuple[list["Sandbox"], list[Underlay]]:
        """The hosts that this one can reach, itself included, and the underlays between them."""
        hosts, underlays = [self], []
        for host in hosts:
            for underlay, members in host._underlays.items():
                if underlay not in underlays and not underlay.closed:
                    underlays.append(underlay)
                    hosts += [member for member in members if member not in hosts]
        return hosts, underlays

    # Packets

    def delivered(
        self, sender: Wire, frames: Frames, among: Iterable[Wire] | None = None
    ) -> set[Wire]:
        """Send a frame, or several, and tell which wires (of all, by default) received any.

        A frame still counts if its MACs, VLAN tags, DSCP, TTL or IP addresses were rewritten.
        Anything else, such as a segment to another port, is other traffic: `exchange` shows that.
        What the wires had received before is discarded.
        """
        return self.delivered_each([(sender, frames)], among)[0]

    def delivered_each(
        self, probes: Iterable[tuple[Wire, Frames]], among: Iterable[Wire] | None = None
    ) -> list[set[Wire]]:
        """`delivered` for each (sender, frames), in order. Runs from one sender go fastest."""
        return self._prober(among).delivered(probes)

    def exchange(
        self, sender: Wire, frames: Frames, among: Iterable[Wire] | None = None
    ) -> dict[Wire, list[bytes]]:
        """Send frames, and return all that arrived meanwhile, as it arrived, by wire."""
        return self._prober(among).exchange(sender, frames)

    def stream(
        self,
        sender: Wire,
        receiver: Wire,
        build: Callable[[bytes], bytes],
        rate: float = 500,
        limit: int = 100_000,
    ) -> Stream:
        """A stream of up to `rate` frames a second, each made by `build` around a given payload."""
        there = next(host for host in self._joined()[0] if receiver in host._wires)
        listener = RawSocket(there._far, receiver.name)
        return Stream(self._follow, sender, listener, build, rate, limit)

    def _prober(self, among: Iterable[Wire] | None) -> Prober:
        if among is None:
            hosts, underlays = self._joined()
            cables = {cable for underlay in underlays for cable in underlay.cables}
            among = [wire for host in hosts for wire in host._wires if wire not in cables]
        return Prober(self._follow, among)

    def _follow(self, sender: Wire) -> None:
        """Return once all that `sender` has sent is dropped or delivered, on whichever host."""
        flush(sender.switch, sender)
        _, underlays = self._joined()
        for _ in range(_MOST_HOPS):
            if not sum(underlay.flush() for underlay in underlays):
                return


def _make_directory() -> Path:
    parent = tempfile.gettempdir()
    # Inside the sandbox /run is empty.
    if len(parent) > _LONGEST_TEMPORARY_PATH or Path(parent).resolve().is_relative_to("/run"):
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix="portwright-", dir=parent))


def _allow_many_descriptors() -> None:
    """Each wire costs one here and more in the switch, which inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
