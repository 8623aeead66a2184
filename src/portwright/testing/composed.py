"""Guests that Portwright itself plugs: bound by the `ovs` driver, then ovs-port, veth and netns.

The plugging is done in two runs. The first leaves the veth pair unattached, so that the guest can
be given addresses and listeners before it is on the switch. The second finds those steps done.
"""

import asyncio
from dataclasses import replace

import msgspec

from portwright import plug
from portwright.binding import Binder, Host
from portwright.model import Network, Port
from portwright.testing.guest import Guest
from portwright.testing.resident import Resident
from portwright.testing.tools import SandboxError


class ComposedGuest(Guest):
    """A guest that Portwright itself binds and plugs. Made by `Sandbox.add_composed_guest`."""

    def connect(self, resident: Resident, datapath: str) -> None:
        """Make the veth pair. `Sandbox.add_composed_guest` has done this."""
        self._resident = resident
        host, network = Host(bridge=self.bridge, datapath=datapath), Network("sandbox")
        own_name = {"device_suffix": self.name.removeprefix("tap")}
        port = Port(str(self.port_id), network.id, self.mac, vif_details=own_name)
        binding = Binder(host).bind(port, network)
        options = plug.Options(vnic_edge="netns", namespace=self.namespace)
        self._vif = plug.Vif(port, network, binding, options, host)
        details = binding.vif_details | {"vif_edge": "unattached"}
        unattached = msgspec.structs.replace(binding, vif_details=details)
        resident(_plug, replace(self._vif, binding=unattached))

    def plug(self) -> None:
        self._resident(_plug, self._vif)


def _plug(vif: plug.Vif) -> None:
    try:
        asyncio.run(plug.plug(plug.compose(vif).steps, plug.Machine()))
    except plug.PlugError as error:
        raise SandboxError(f"cannot plug port {vif.port.id!r}: {error}") from error
