"""What the switch has learned from traffic: MACs, and a port's connections."""

import re
from typing import Any

from portwright.agent.errors import NotFound
from portwright.functions import Forwarding
from portwright.model import Port, protocol_name
from portwright.openflow import Connection, decode_match, fields, split_key
from portwright.openflow.match import written_fields
from portwright.pipeline import DESTINATION, NETWORK
from portwright.policy import format_mac

from .lookup import elsewhere
from .view import View

_CONNECTION = re.compile(r"^(\w+),orig=\((.*?)\),reply=.*?(?:state=(\w+).*)?$", re.MULTILINE)


async def learned_macs(agent: View, switch: Connection, network: str | None) -> dict[str, Any]:
    """MACs that the state names are not learned, and so are not listed."""
    manager, rows = agent.manager, []
    for entry in await switch.dump_flows(manager.layout.numbers[Forwarding.learned]):
        terms = decode_match(split_key(entry.key)[2])
        learned_on = manager.read_registers(terms).get(NETWORK)
        if network in (None, learned_on):
            mac = next(value for field, value, _ in terms if field is fields.ETH_DST)
            place = manager.read_registers(written_fields(entry.instructions)).get(DESTINATION)
            is_port = isinstance(place, str)
            rows.append(
                {
                    "network": learned_on,
                    "mac": format_mac(mac),
                    "port": place if is_port else None,
                    "uplink": place[-1] if isinstance(place, tuple) else None,
                }
            )
    return {"macs": sorted(rows, key=lambda row: (str(row["network"]), row["mac"]))}


async def connections(agent: View, port: Port) -> dict[str, Any]:
    if port.id not in agent.planner.ports:
        raise NotFound(elsewhere(port, agent.config.host))
    zone = agent.manager.port_number(port.id)
    if zone is None or port.id not in agent.manager.ports:
        raise NotFound(f"port '{port.id}' is not up on this host, so it has no connections here")
    rows = []
    for protocol, ends, state in _CONNECTION.findall(
        await agent.switch.dpctl("dump-conntrack", f"zone={zone}")
    ):
        first = dict(pair.split("=", 1) for pair in ends.split(","))
        rows.append(
            {
                "protocol": protocol_name(int(protocol)) if protocol.isdecimal() else protocol,
                "source": first["src"],
                "src_port": int(first.get("sport", 0)) or None,
                "destination": first["dst"],
                "dst_port": int(first.get("dport", 0)) or None,
                "state": state.lower() or None,
            }
        )
    return {"port": port.id, "connections": rows}
