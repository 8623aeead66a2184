"""The ports by which the integration bridge reaches other hosts."""

from collections.abc import Iterable
from hashlib import sha1

from portwright.agent.config import Config
from portwright.agent.errors import AgentError
from portwright.network_types import TunnelDriver, UplinkSettings, type_driver, type_names
from portwright.ovsdb import Database
from portwright.ovsdb.changes import ROOT
from portwright.ovsdb.notation import select

_LONGEST_NAME = 15


def tunnel_name(network_type: str) -> str:
    """One port serves every peer, since flows choose the peer and the key. It also does not clash
    with the ports that Neutron's agent has for single peers."""
    return f"pw-{network_type}"


def tunnel_names() -> set[str]:
    """The name of every tunnel port that an agent may have made, with any settings."""
    return set(map(tunnel_name, type_names()))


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


async def add_uplink_ports(database: Database, config: Config, present: Iterable[str]) -> None:
    """Gives the integration bridge its patch and tunnel ports. Of the ports that are `present` on
    it, those of tunnel types that are no longer set are removed."""
    uplinks = config.uplinks
    for bridge in uplinks.bridge_mappings.values():
        peer = {"peer": patch_name("phy-", bridge)}
        await database.add_port(
            config.bridge, patch_name("int-", bridge), type="patch", options=peer
        )
    for name in uplinks.tunnels:
        driver = type_driver(name)
        assert isinstance(driver, TunnelDriver)
        type_, own = driver.interface(uplinks)
        options = _tunnel_options(uplinks, offloaded=await _is_offloaded(database)) | own
        await database.add_port(config.bridge, tunnel_name(name), type=type_, options=options)
    for name in tunnel_names().intersection(present) - set(map(tunnel_name, uplinks.tunnels)):
        await database.delete_port(name)


def _tunnel_options(settings: UplinkSettings, *, offloaded: bool) -> dict[str, str]:
    options = {"local_ip": settings.local_ip or "", "remote_ip": "flow", "key": "flow"}
    # A router's mark on the inner packet would steer the outer one through the host's routing
    # rules. NICs cannot offload the action that clears it.
    if not offloaded:
        options["egress_pkt_mark"] = "0"
    if settings.tunnel_csum:
        options["csum"] = "true"
    if not settings.dont_fragment:
        options["df_default"] = "false"
    if settings.dscp_inherit:
        options["tos"] = "inherit"
    elif settings.dscp:
        options["tos"] = str(settings.dscp << 2)
    return options


async def _is_offloaded(database: Database) -> bool:
    (result,) = await database.transact(select(ROOT, [], "other_config"))
    return any(dict(row["other_config"][1]).get("hw-offload") == "true" for row in result["rows"])
