"""The other hosts that this one reaches, and whether the way to each works."""

import asyncio
from typing import Any

from portwright.model import Network, Port
from portwright.network_types import TunnelDriver, is_tunnelled, type_driver

from .switch_trace import tunnel_peers
from .underlay import Health, probe_bridge, probe_peer
from .view import View

_PROBES_AT_ONCE = 4
# A frame to a MAC that is not known yet is flooded; this many of those peers are probed.
_FLOOD_PROBES = 8


async def list_peers(agent: View, *, probe: bool) -> dict[str, Any]:
    """The probe tries the largest packet that any tunnelled network of this host can make."""
    settings = agent.config.uplinks
    hosts = {str(settings.tunnel_end(vtep)): host for host, vtep in settings.peers.items()}
    here = (local.bound.network for local in agent.planner.ports.values() if local.bound)
    networks = list({network.id: network for network in here}.values())
    payload = max(filter(None, map(_payload, networks)), default=None)
    turns = asyncio.Semaphore(_PROBES_AT_ONCE)

    async def peer(address: str) -> dict[str, Any]:
        async with turns:
            health = await probe_peer(settings.local_ip or "", address, payload) if probe else None
        return {"address": address, "host": hosts.get(address), "health": health}

    async def physical(name: str, bridge: str) -> dict[str, Any]:
        mtu = max((n.mtu or 0 for n in networks if n.physical_network == name), default=0)
        health = await probe_bridge(agent.switch.database, bridge, mtu)
        return {"name": name, "bridge": bridge, "health": health}

    return {
        "local_ip": settings.local_ip,
        "peers": await asyncio.gather(*map(peer, agent.dataplane.uplinks.peer_addresses())),
        "physical": [await physical(*mapping) for mapping in settings.bridge_mappings.items()],
    }


async def probe_network(agent: View, network: Network, near: Port, far: Port) -> Health:
    """The way from a local port to another host's port on the same network."""
    settings = agent.config.uplinks
    if not agent.dataplane.uplinks.carries(network):
        return Health("unreachable", agent.dataplane.uplinks.warnings(network)[0])
    if not is_tunnelled(network.network_type):
        bridge = settings.bridge_mappings[network.physical_network or ""]
        return await probe_bridge(agent.switch.database, bridge, network.mtu)
    if (plugged := agent.manager.ports.get(near.id)) is None:
        return Health("unchecked", "the local port is not up")
    # Every port may send RARP, so the trace shows the way whatever its rules are.
    flow = f"in_port={plugged.ofport},rarp,dl_src={near.mac_address},dl_dst={far.mac_address}"
    flow += f",arp_op=3,arp_sha={near.mac_address},arp_tha={near.mac_address}"
    peers = tunnel_peers(await agent.switch.appctl("ofproto/trace", agent.config.bridge, flow))
    if (named := settings.peers.get(far.host_id or "")) in peers:
        peers = [named]
    if not peers:
        return Health("unreachable", f"this host knows no tunnel peer that has {far.mac_address}")
    local_ip, payload = settings.local_ip or "", _payload(network)
    probes = (probe_peer(local_ip, peer, payload) for peer in peers[:_FLOOD_PROBES])
    found = await asyncio.gather(*probes)
    bad = [health for health in found if health.state != "ok"]
    if len(peers) == 1:
        return found[0]
    flooded = f"it is flooded to {len(peers)} peers"
    if bad or len(peers) > len(found):
        return Health("unchecked", "; ".join([flooded, *(health.detail for health in bad)]))
    return Health("ok", f"{flooded}, which all answer")


def _payload(network: Network) -> int | None:
    if network.mtu is None or not is_tunnelled(network.network_type):
        return None
    driver = type_driver(network.network_type)
    assert isinstance(driver, TunnelDriver)
    return network.mtu + driver.overhead
