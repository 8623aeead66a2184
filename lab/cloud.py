"""The whole lab, and the few things that every user of it does."""

import itertools
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Self

from portwright.testing import Endpoint, Guest

from . import kernel_host
from .api import Resource
from .controller import Controller
from .host import Host
from .plugins import Plugin
from .processes import Sections


@dataclass(frozen=True)
class Vm:
    """A Neutron port, and the guest that is plugged into it."""

    port: Resource
    guest: Guest

    @property
    def id(self) -> str:
        return str(self.port["id"])

    @property
    def ip(self) -> str:
        return endpoint(self.port).ip


def endpoint(port: Resource) -> Endpoint:
    return Endpoint(port["mac_address"], port["fixed_ips"][0]["ip_address"])


class Cloud:
    """A controller, for the length of a `with` block. It needs root.

    `shared` are settings for the servers and every host, such as those of the broker's queues.
    `plugins` are loaded by the servers, and their agent extensions can be by a stock agent.
    """

    def __init__(
        self,
        mechanism_drivers: str = "openvswitch,l2population",
        shared: Sections | None = None,
        plugins: Collection[Plugin] = (),
    ) -> None:
        self._plugins = plugins
        self._shared = shared or {}
        self.hosts: dict[str, Host] = {}
        self._mechanism_drivers = mechanism_drivers
        self._subnets = itertools.count(1)
        self._host_numbers = itertools.count(11)
        self._host_cleanups: dict[str, ExitStack] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.controller = Controller(
                cleanup, self._mechanism_drivers, self._shared, self._plugins
            )
            self.controller.start()
            self._cleanup = cleanup.pop_all()
        self.api = self.controller.api
        self.openstack = self.controller.openstack
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add_host(self, name: str | None = None) -> Host:
        """A host with no agent running yet."""
        return self._add(Host, name)

    def add_kernel_host(self, name: str, settings: Sections) -> Host:
        """The same on the kernel datapath. Its settings cannot be changed afterwards."""
        return self._add(partial(kernel_host.boot, settings=settings), name)

    def _add(
        self, make: Callable[[ExitStack, Controller, str, int], Host], name: str | None
    ) -> Host:
        number = next(self._host_numbers)
        name = name or f"host-{number}"
        cleanup = self._host_cleanups[name] = self._cleanup.enter_context(ExitStack())
        self.hosts[name] = make(cleanup, self.controller, name, number)
        return self.hosts[name]

    def remove_host(self, host: Host) -> None:
        """As if its power had failed."""
        del self.hosts[host.name]
        self._host_cleanups.pop(host.name).close()

    def wait_for_agents(self, host: Host, count: int = 1) -> None:
        def registered() -> bool:
            host.daemons.check()
            query = f"select count(*) from agents where host = '{host.name}'"
            return int(self.controller.sql(query)[0][0]) >= count

        self.controller.daemons.wait(registered, f"the agents of {host.name}", pause=0.5)

    def next_cidr(self) -> str:
        return f"10.{next(self._subnets)}.0.0/16"

    def network(self, kind: str = "vxlan", *, dhcp: bool = False) -> Resource:
        fields: Resource = {"provider:network_type": kind}
        if kind in ("vlan", "flat"):
            fields["provider:physical_network"] = "vlans" if kind == "vlan" else "flat"
        network = self.api.create("networks", fields)
        subnet = {"cidr": self.next_cidr(), "ip_version": 4, "enable_dhcp": dhcp}
        made = self.api.create("subnets", {"network_id": network["id"], **subnet})
        return network | {"subnets": [made["id"]]}

    def group(self, *rules: Resource, **fields: object) -> Resource:
        """A group with Neutron's default egress rules, and these."""
        group = self.api.create("security-groups", {"name": "lab", **fields})
        for rule in rules:
            self.rule(group, rule)
        return group

    def rule(self, group: Resource, fields: Resource) -> Resource:
        return self.api.create("security-group-rules", {"security_group_id": group["id"], **fields})

    def port(
        self, network: Resource, host: Host | None, groups: Iterable[Resource], **fields: object
    ) -> Resource:
        """A port, bound as Nova would bind it."""
        wanted = {"network_id": network["id"], "security_groups": [group["id"] for group in groups]}
        bound = {"binding:host_id": host.name, "device_owner": "compute:nova"} if host else {}
        return self.api.create("ports", wanted | bound | fields)

    def boot(self, host: Host, port: Resource, *, dhcp: bool = False) -> Vm:
        """Plugs a guest into a port, without waiting for the port."""
        addresses = [] if dhcp else [endpoint(port).ip]
        guest = host.box.add_guest(port["id"], port["mac_address"], addresses, plug=False)
        if port.get("binding:vif_details", {}).get("ovs_hybrid_plug"):
            host.plug_hybrid(guest.name, port)
        else:
            host.plug([(guest.name, port)])
        return Vm(port, guest)


def udp(port: int, direction: str = "ingress", **fields: object) -> Resource:
    """A rule for one UDP port."""
    return tcp(port, direction, **fields) | {"protocol": "udp"}


def tcp(port: int, direction: str = "ingress", **fields: object) -> Resource:
    """A rule for one TCP port."""
    ports = {"port_range_min": port, "port_range_max": port}
    return {"direction": direction, "protocol": "tcp", **ports, **fields}
