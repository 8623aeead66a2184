"""`explain`: the policy's verdict on a packet, and on request the live switch's own."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from portwright.agent.dataplane.resolve import resolve
from portwright.agent.engine import Engine
from portwright.agent.errors import AgentError, NotFound
from portwright.model import Direction, Ethertype, parse_protocol
from portwright.openflow import Term
from portwright.openflow.fields import XREGS
from portwright.ovsdb import OvsdbError
from portwright.pipeline import DESTINATION
from portwright.pipeline.manager.manager import Manager
from portwright.pipeline.stages import Input, Output
from portwright.pipeline.subjects import Plugged
from portwright.policy import (
    ICMP,
    PORTED,
    SCTP,
    TCP,
    UDP,
    Packet,
    PolicyError,
    Prefix,
    Verdict,
    decide,
    format_mac,
    implicit,
    parse_mac,
    parse_prefix,
)

from .flows import name_terms

_Number = Annotated[int, Meta(ge=0, le=65535)]
_Byte = Annotated[int, Meta(ge=0, le=255)]
_Mac = Annotated[str, Meta(pattern=r"^([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}\Z")]

_ECHO = {4: 8, 6: 128}
_STRANGER = 0x02_00_00_00_00_01
_CLIENT_PORT = 49152
_STEP = re.compile(r"^\s*(\d+)\. (?:No match\.?|(.*?),? ?priority \d+.*)$", re.MULTILINE)
_REGISTER = re.compile(r"reg(\d+)=(\w+)(?:/(\w+))?")


class Question(Struct, frozen=True, forbid_unknown_fields=True):
    port: str
    direction: Direction
    protocol: str | int
    remote: str
    dst_port: _Number | None = None
    src_port: _Number | None = None
    icmp_type: _Byte | None = None
    icmp_code: _Byte | None = None
    local: str | None = None
    remote_mac: _Mac | None = None
    local_mac: _Mac | None = None
    trace: bool = False


async def explain(engine: Engine, question: Question) -> dict[str, Any]:
    """Raises `ValueError` for a question that describes no packet."""
    packet = _packet(question)
    verdict = _verdict(engine, question.port, packet)
    answer: dict[str, Any] = msgspec.to_builtins(verdict)
    record = engine.records.ports.get(question.port)
    answer |= {"port": question.port, "direction": packet.direction, "packet": str(packet)}
    answer["phase"] = record.phase if record else None
    if question.trace:
        answer["trace"] = trace = await _trace(engine, question.port, packet)
        trace["agrees"] = trace["verdict"] == verdict.verdict
    return answer


def _packet(question: Question) -> Packet:
    remote = _address(question.remote)
    local = None if question.local is None else _address(question.local)
    if local is not None and local.version != remote.version:
        raise ValueError(f"{local.host} and {remote.host} are of different IP versions")
    ethertype: Ethertype = "IPv4" if remote.version == 4 else "IPv6"
    protocol = parse_protocol(str(question.protocol), ethertype)
    if protocol is None:
        raise ValueError("a packet has one protocol, such as tcp, icmp or 112; 'any' is for rules")
    ports = question.dst_port, question.src_port
    icmp = question.icmp_type, question.icmp_code
    if protocol not in PORTED and ports != (None, None):
        raise ValueError(f"only tcp, udp and sctp have ports here, not {question.protocol}")
    if protocol == ICMP[remote.version]:
        icmp = _ECHO[remote.version] if icmp[0] is None else icmp[0], icmp[1] or 0
    elif icmp != (None, None):
        raise ValueError(f"an ICMP type or code does not go with {question.protocol}")
    remote_mac, local_mac = (m and parse_mac(m) for m in (question.remote_mac, question.local_mac))
    if question.direction == "ingress" and local is not None and local.multicast:
        local_mac = local_mac or (1 << 48) - 1
    packet = Packet(question.direction, protocol, remote, local, *ports, icmp[0], icmp[1])
    return replace(packet, remote_mac=remote_mac or None, local_mac=local_mac or None)


def _address(text: str) -> Prefix:
    if "/" in text:
        raise ValueError(f"a packet has one address, not the prefix {text}")
    return parse_prefix(text)


def _verdict(engine: Engine, port_id: str, packet: Packet) -> Verdict:
    port = engine.state.ports.get(port_id)
    if port is None:
        raise NotFound(f"there is no port '{port_id}'")
    try:
        bound = resolve(port, engine.directory)
    except PolicyError as error:
        return Verdict("deny", "closed", f"the port is closed: {error}")
    if not (port.admin_state_up and bound.network.admin_state_up):
        what = "its network" if port.admin_state_up else "the port"
        return Verdict("deny", "closed", f"{what} is administratively down")
    if (local := engine.planner.ports.get(port_id)) is not None and local.error is not None:
        return Verdict("deny", "closed", f"the port is closed: {local.error}")
    if failure := engine.manager.consequence(port_id).closed_by:
        return Verdict("deny", "closed", f"the port is closed: {failure}")
    firewall = engine.config.firewall
    return decide(
        bound.policy,
        packet,
        engine.directory,
        filter_multicast=firewall.filter_multicast,
        invalid_packets=firewall.invalid_packets,
    )


async def _trace(engine: Engine, port_id: str, packet: Packet) -> dict[str, Any]:
    """Follows the packet through this port's own direction, without sending anything."""
    manager = engine.manager
    plugged = manager.ports.get(port_id)
    if plugged is None:
        return {"verdict": "deny", "path": [], "note": "the port is not up, so it has no flows"}
    try:
        flow = _trace_flow(manager, plugged, packet)
        output = await engine.switch.appctl("ofproto/trace", engine.config.bridge, flow)
    except OvsdbError as error:
        raise AgentError(f"the switch cannot be asked: {error}") from None
    goal = Output.route if packet.direction == "egress" else Input.deliver
    path, passed, note = [], False, None
    for found in _STEP.finditer(output):
        table = manager.layout.tables.get(int(found[1]))
        passed = table is goal and found[2] is not None
        if passed or table not in manager.layout.exits.values():
            path.append(
                {
                    "function": table.owner if table else None,
                    "table": int(found[1]),
                    "table_name": table.name if table else None,
                    "match": None if found[2] is None else _named(manager, found[2]),
                }
            )
        if passed:
            break
    if plugged.port.provider_rules is not None:
        note = "the port has only its provider rules so far"
    elif any(map(len, engine.planner.backlog([("ports", port_id)]))):
        note = "some of the port's rules are still in the queue"
    return {"verdict": "allow" if passed else "deny", "path": path, "note": note}


def _trace_flow(manager: Manager, plugged: Plugged, packet: Packet) -> str:
    policy, version = plugged.port.policy, packet.version
    own = (s for s in policy.sources if s.prefix.version == version)
    own = (s for s in own if packet.local_mac in (None, s.mac))
    source = next((s for s in own if packet.local is None or s.prefix.covers(packet.local)), None)
    local = packet.local or (source.prefix if source else Prefix(version, 0, 0))
    near = packet.local_mac or (source.mac if source else policy.mac), local
    far = packet.remote_mac or _STRANGER, packet.remote
    if packet.direction == "egress":
        start, ends = f"in_port={plugged.ofport}", {"src": near, "dst": far}
    else:
        bits, number = manager.layout.bits[DESTINATION], manager.port_number(plugged.port.id) or 0
        start = f"in_port=CONTROLLER,{bits.field.name}={number << bits.offset:#x}"
        ends = {"src": far, "dst": near}
    words = [start, "ip" if version == 4 else "ipv6", f"nw_proto={packet.protocol}", "nw_ttl=64"]
    if policy.lookups.heavy:
        words.append("dp_hash=1")  # A trace would stop where the switch recirculates to get one.
    for end, (mac, address) in ends.items():
        name = "nw" if version == 4 else "ipv6"
        words += f"dl_{end}={format_mac(mac)}", f"{name}_{end}={address.host}"
    if packet.protocol in PORTED:
        name = {TCP: "tcp", UDP: "udp", SCTP: "sctp"}[packet.protocol]
        words += f"{name}_src={_source_port(packet)}", f"{name}_dst={packet.dst_port or 0}"
        words += ["tcp_flags=syn"] if packet.protocol == TCP else []
    elif packet.is_icmp:
        name = "icmp" if version == 4 else "icmpv6"
        words += f"{name}_type={packet.icmp_type}", f"{name}_code={packet.icmp_code}"
        if version == 6 and packet.icmp_type == implicit.NEIGHBOUR_ADVERTISEMENT:
            words += [f"nd_target={ends['src'][1].host}"] if packet.icmp_code == 0 else []
    return ",".join(words)


def _source_port(packet: Packet) -> int:
    if packet.src_port is not None:
        return packet.src_port
    pairs = (ports[packet.version] for ports in (implicit.DHCP_CLIENT, implicit.DHCP_SERVER))
    dhcp = (src for src, dst in pairs if (packet.protocol, packet.dst_port) == (UDP, dst))
    return next(dhcp, _CLIENT_PORT)


def _named(manager: Manager, match: str) -> str:
    """A match as the trace prints it, with our names for its 32-bit register halves."""
    words: dict[int, tuple[int, int]] = {}
    for number, value, mask in _REGISTER.findall(match):
        index, low_half = divmod(int(number), 2)
        shift, (values, masks) = 0 if low_half else 32, words.get(index, (0, 0))
        words[index] = (
            values | int(value, 0) << shift,
            masks | int(mask or "0xffffffff", 0) << shift,
        )
    terms: list[Term] = [(XREGS[index], *word) for index, word in words.items()]
    others = [word for word in match.split(",") if word and not _REGISTER.fullmatch(word)]
    return ", ".join(name_terms(manager, terms) + others) or "any"
