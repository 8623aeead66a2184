"""Says what an accepted or dropped packet was, and why. No I/O."""

from ipaddress import IPv4Address
from typing import Any

from portwright.functions import AntiSpoofing, EgressFirewall, FrameFilter, IngressFirewall
from portwright.model import Direction, protocol_name
from portwright.pipeline import EGRESS, PacketEvent
from portwright.policy import Packet, implicit, parse_frame
from portwright.policy.prefixes import format_mac

_FIREWALLS = (EgressFirewall.name, IngressFirewall.name)
_ARP_SIZE = 42


def describe(event: PacketEvent, direction: Direction) -> dict[str, Any]:
    """One line of `watch --json`, but for its time."""
    packet = parse_frame(event.frame, direction)
    line = {
        "event": event.topic,
        "port": event.port.id,
        "name": event.port.port.name,
        "direction": direction,
        **(_ip_fields(packet) if packet else _frame_fields(event.frame)),
        "dropped_by": event.dropped_by,
        "group": None,
        "rule": None,
    }
    if event.dropped_by not in (None, AntiSpoofing.name, FrameFilter.name, *_FIREWALLS):
        return line | {"reason": f"dropped by {event.dropped_by}"}
    if packet is not None:
        verdict = event.explain(packet)
        agrees = (verdict.verdict == "allow") == (event.topic == "accept")
        if agrees and (event.dropped_by != FrameFilter.name or verdict.basis == "anti-spoofing"):
            return line | {"reason": verdict.reason, "group": verdict.group, "rule": verdict.rule}
    return line | {"reason": _beyond_rules(event, line, is_ip=packet is not None)}


def _ip_fields(packet: Packet) -> dict[str, Any]:
    local, remote = packet.local.host if packet.local else None, packet.remote.host
    source, destination = (local, remote) if packet.direction == EGRESS else (remote, local)
    return {
        "protocol": protocol_name(packet.protocol),
        "source": source,
        "destination": destination,
        "src_port": packet.src_port,
        "dst_port": packet.dst_port,
    }


def _frame_fields(frame: bytes) -> dict[str, Any]:
    """For a frame that is not IP, or that is cut short or a later fragment."""
    ethertype = int.from_bytes(frame[12:14])
    protocol, ends = f"ethertype {ethertype:#06x}", [frame[6:12].hex(":"), frame[:6].hex(":")]
    if ethertype == implicit.ARP and len(frame) >= _ARP_SIZE:
        protocol, ends = "arp", [str(IPv4Address(frame[at : at + 4])) for at in (28, 38)]
    ports = {"src_port": None, "dst_port": None}
    return {"protocol": protocol, "source": ends[0], "destination": ends[1], **ports}


def _beyond_rules(event: PacketEvent, line: dict[str, Any], *, is_ip: bool) -> str:
    """The reason, where the port's policy has none for what the switch did."""
    if event.dropped_by == AntiSpoofing.name:
        return f"anti-spoofing drops it: {_forgery(event, line)}"
    if event.dropped_by == FrameFilter.name:
        return "the frame is for another MAC address, or of a type that the port may not receive"
    if event.port.provider_rules is not None:
        return "the port's rules are still loading"
    if not is_ip:
        return "it is a later fragment, or its headers cannot be read"
    if event.topic == "accept":
        return "the rules have just changed"
    return "it fits no connection, its connection is revoked, or the rules have just changed"


def _forgery(event: PacketEvent, line: dict[str, Any]) -> str:
    frame = event.frame
    if (mac := int.from_bytes(frame[6:12])) not in event.port.policy.macs:
        return f"{format_mac(mac)} is not one of the port's MAC addresses"
    if line["protocol"] == "arp":
        return f"{line['source']} at {frame[22:28].hex(':')} is not one of the port's addresses"
    return "the port may not send this type of frame, or it names an address of another port"
