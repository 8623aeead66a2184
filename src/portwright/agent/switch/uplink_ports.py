"""The ports by which the integration bridge reaches other hosts."""

from hashlib import sha1

from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.ovsdb import Database

# One port serves every peer, since flows choose the peer and the VNI. It also does not clash with
# the ports that Neutron's agent has for single peers.
TUNNEL_PORT = "pw-vxlan"
_LONGEST_NAME = 15


def patch_name(prefix: str, bridge: str) -> str:
    """`int-` is the integration bridge's end and `phy-` the other. The names are those that
    Neutron's agent gives, so that a host that is adopted keeps its one pair of patch ports."""
    if len(prefix + bridge) <= _LONGEST_NAME:
        return prefix + bridge
    digest = sha1(bridge.encode(), usedforsecurity=False).hexdigest()[:6]
    return (prefix + bridge)[: _LONGEST_NAME - len(digest)] + digest


async def check_mapped_bridges(database: Database, config: Config, datapath: str) -> None:
    bridges = await database.bridges()
    for network, name in config.uplinks.bridge_mappings.items():
        if name not in bridges:
            raise AgentError(
                f"bridge {name}, mapped to physical network {network}, does not exist. "
                f"Make it with `ovs-vsctl add-br {name}`, and add its NIC."
            )
        if bridges[name].datapath_type != datapath:
            raise AgentError(
                f"bridge {name} has datapath type {bridges[name].datapath_type}, and "
                f"{config.bridge} has {datapath}; patch ports cannot join the two"
            )


async def add_uplink_ports(database: Database, config: Config) -> None:
    """The integration bridge's own."""
    uplinks = config.uplinks
    for bridge in uplinks.bridge_mappings.values():
        peer = {"peer": patch_name("phy-", bridge)}
        await database.add_port(
            config.bridge, patch_name("int-", bridge), type="patch", options=peer
        )
    if uplinks.local_ip is not None:
        options = {
            "local_ip": uplinks.local_ip,
            "remote_ip": "flow",
            "key": "flow",
            "dst_port": str(uplinks.vxlan_port),
        }
        await database.add_port(config.bridge, TUNNEL_PORT, type="vxlan", options=options)
