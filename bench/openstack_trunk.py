"""How soon all the subports of a trunk pass traffic, from the plug of its parent."""

import time
from collections.abc import Mapping

from lab import Cloud, endpoint, seed_ports, udp
from lab.api import Resource
from lab.trunks import Trunk
from portwright.testing import Wire, frames, wait_until

from .openstack_probe import Target
from .openstack_runs import _host, _sender, come_to_rest

_ALLOWED, _DENIED = 5000, 9
_PATIENCE = 600.0
# Rounds come further apart as time passes, so a slow agent is not slowed further by them.
_SHORTEST_PAUSE, _RESOLUTION = 0.05, 0.02
_TAG, _UDP_PORT = slice(14, 16), slice(40, 42)


def trunk(cloud: Cloud, agent: str, subports: int) -> dict[str, dict[str, float]]:
    """At a `boot`, the server has yet to bind the subports. At a `hard reboot` they are bound."""
    network, group = cloud.network(), cloud.group(udp(_ALLOWED))
    ports = dict(enumerate(seed_ports(cloud.controller, network, group, subports), 1))
    made = Trunk(cloud, cloud.port(cloud.network(), None, [group]), ports)
    ids = [port["id"] for port in (made.parent, *ports.values())]
    figures: dict[str, dict[str, float]] = {}
    with _host(cloud, agent) as host:
        sender, guest = _sender(cloud, host, network), host.box.add_wire(None, plug=False)
        come_to_rest(cloud, host, agent)
        made.bind(host)
        for case in ("boot", "hard reboot"):
            if figures:
                cloud.api.wait_for_status(ids)
                made.unplug(host, guest.name)
                cloud.api.wait_for_status(ids, "DOWN")
            come_to_rest(cloud, host, agent)
            start = time.monotonic()
            made.plug(host, guest.name)
            figures[case] = _probe(sender, guest, ports, start)
    return figures


def _probe(
    sender: Target, guest: Wire, subports: Mapping[int, Resource], start: float
) -> dict[str, float]:
    """Each round sends a denied and an allowed datagram to each subport that is not there yet. One
    is there once the allowed datagram arrives under its VLAN, and the denied one does not."""
    waiting, leaked = dict(subports), 0
    source_ports = iter(range(1024, 65_536))

    def all_pass() -> bool:
        nonlocal leaked
        source = next(source_ports)
        for port in waiting.values():
            for number in (_DENIED, _ALLOWED):
                sender.wire.send(frames.udp(sender.address, endpoint(port), number, source))
        time.sleep(max(_SHORTEST_PAUSE, (time.monotonic() - start) * _RESOLUTION))
        arrived = [(int.from_bytes(f[_TAG]), int.from_bytes(f[_UDP_PORT])) for f in guest.drain()]
        leaked += sum(number == _DENIED for _, number in arrived)
        for tag, number in arrived:
            if number == _ALLOWED and (tag, _DENIED) not in arrived:
                waiting.pop(tag, None)
        return not waiting

    guest.drain()
    wait_until(all_pass, "every subport to pass traffic", _PATIENCE)
    return {"passing": time.monotonic() - start, "leaked": leaked}
