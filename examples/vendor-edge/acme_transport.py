"""Acme ships appliances as containers, and wants a long transmit queue on the device of each.

This transport offers two net devices, so it fits every edge that takes one: `ovs-port`, Acme's own
and `netns` among them.
"""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from portwright.plug import Link, LinkSettings, NetDevice, Step, Transport, Vif


class QueueKeys(Struct):
    """Our own key in `binding:vif_details`."""

    acme_queue: Annotated[int, Meta(ge=1, le=100_000)] = 10_000


class AcmeTransport(Transport):
    """A veth pair with a long transmit queue."""

    host_end = guest_end = NetDevice
    models = ()

    def offer_host(self, vif: Vif) -> NetDevice:
        return NetDevice(vif.device("acm"))

    def offer_guest(self, vif: Vif, end: NetDevice) -> NetDevice:
        return NetDevice(vif.device("acg"))

    def make(self, vif: Vif, end: NetDevice) -> Iterator[Step]:
        attributes = {"txqlen": vif.read(QueueKeys).acme_queue}
        yield Link(end.name, "veth", vif.owner, attributes, peer=vif.device("acg"))
        yield LinkSettings(end.name, vif.network.mtu)
