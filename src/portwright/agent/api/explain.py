"""`explain`: the policy's verdict on a packet, and on request the live switch's own."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from portwright.agent.config import Config
from portwright.agent.dataplane.resolve import resolve
from portwright.agent.errors import AgentError
from portwright.model import Direction, Ethertype, Port, parse_protocol
from portwright.ovsdb import OvsdbError
from portwright.pipeline import DESTINATION
from portwright.pipeline.batch import Attachment
from portwright.pipeline.manager.manager import Manager
from portwright.policy import (
    ICMP,
    PORTED,
    SCTP,
    TCP,
    UDP,
    Packet,
    PolicyError,
    PolicyIndex,
    PortPolicy,
    Prefix,
    Verdict,
    decide,
    format_mac,
    implicit,
    parse_mac,
    parse_prefix,
)

from .switch_trace import Journey, read_journey
from .view import View

PortNumber = Annotated[int, Meta(ge=0, le=65535)]
_Byte = Annotated[int, Meta(ge=0, le=255)]
_Mac = Annotated[str, Meta(pattern=r"^([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}\Z")]

_ECHO = {4: 8, 6: 128}
_STRANGER = 0x02_00_00_00_00_01
_CLIENT_PORT = 49152


class Question(Struct, frozen=True, forbid_unknown_fields=True):
    """A packet at a port, as `explain` describes it."""

    port: str
    direction: Direction
    protocol: str | int
    remote: str
    dst_port: PortNumber | None = None
    src_port: PortNumber | None = None
    icmp_type: _Byte | None = None
    icmp_code: _Byte | None = None
    local: str | None = None
    remote_mac: _Mac | None = None
    local_mac: _Mac | None = None
    trace: bool = False


async def explain(agent: View, question: Question) -> dict[str, Any]:
    """Raises `ValueError` for a question that describes no packet."""
    packet = _packet(question)
    port = agent.state.ports[question.port]
    verdict = _closure(agent, port.id) or _judge(agent.config, agent.policy_index, port, packet)
    verdict, agreeing = _with_features(agent, port, packet, verdict)
    answer: dict[str, Any] = msgspec.to_builtins(verdict)
    record = agent.records.ports.get(port.id)
    answer |= {"port": port.id, "direction": packet.direction, "packet": str(packet)}
    answer |= {"phase": record.phase if record else None, "host": port.host_id}
    answer |= {"switch": None, "extensions": agreeing}
    try:
        journey = await _journey(agent, port.id, packet)
    except (OvsdbError, OSError) as error:
        if question.trace:
            raise AgentError(f"the switch cannot be asked: {error}") from None
        return answer
    if journey is not None:
        answer["switch"] = {"outcome": journey.outcome, "summary": _summary(agent, port, journey)}
        answer["extensions"] += journey.effects
    if question.trace:
        answer["trace"] = _trace(agent, port.id, journey, verdict)
    return answer


def judge_policy(
    config: Config, policy_index: PolicyIndex, port: Port, question: Question
) -> Verdict:
    """What the port's rules alone say, for a port of any host."""
    return _judge(config, policy_index, port, _packet(question))


def judge_whole_policy(agent: View, port: Port, question: Question) -> Verdict:
    """What the rules and the features' filters say, for a port whose objects this host has."""
    packet = _packet(question)
    verdict = _judge(agent.config, agent.policy_index, port, packet)
    return _with_features(agent, port, packet, verdict)[0]


def _with_features(
    agent: View, port: Port, packet: Packet, verdict: Verdict
) -> tuple[Verdict, list[str]]:
    """The verdict once the features' filters have had their say, and why they allow the packet."""
    if verdict.verdict == "deny":
        return verdict, []
    bound = resolve(port, agent.policy_index)
    source_port = _source_port(packet) if packet.protocol in PORTED else None
    whole = replace(packet, local=_near_end(bound.policy, packet)[1], src_port=source_port)
    verdicts = list(agent.dataplane.features.explain(bound, whole))
    verdict = next((each for each in verdicts if each.verdict == "deny"), verdict)
    return verdict, [each.reason for each in verdicts if each.verdict == "allow"]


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


def _closure(agent: View, port_id: str) -> Verdict | None:
    """Why this host keeps the port closed, if it does."""
    local = agent.planner.ports.get(port_id)
    cause = (local and local.error) or agent.manager.quarantine_effect(port_id).closed_by
    return Verdict("deny", "closed", f"the port is closed: {cause}") if cause else None


def _judge(config: Config, policy_index: PolicyIndex, port: Port, packet: Packet) -> Verdict:
    try:
        bound = resolve(port, policy_index)
    except PolicyError as error:
        return Verdict("deny", "closed", f"the port is closed: {error}")
    if not (port.admin_state_up and bound.network.admin_state_up):
        what = "its network" if port.admin_state_up else "the port"
        return Verdict("deny", "closed", f"{what} is administratively down")
    return decide(
        bound.policy,
        packet,
        policy_index,
        filter_multicast=config.firewall.filter_multicast,
        invalid_packets=config.firewall.invalid_packets,
    )


async def _journey(agent: View, port_id: str, packet: Packet) -> Journey | None:
    """Follows the packet through this port's own direction, without sending anything."""
    manager = agent.manager
    if (plugged := manager.ports.get(port_id)) is None:
        return None
    if not agent.switch_answers:
        raise OvsdbError("it does not answer")
    flow = _trace_flow(manager, plugged, packet)
    output = await agent.switch.appctl("ofproto/trace", agent.config.bridge, flow)
    return read_journey(manager, output, packet.direction)


def _summary(agent: View, port: Port, journey: Journey) -> str:
    if journey.outcome == "passed":
        return "the switch passes it"
    if journey.outcome == "redirected":
        return journey.effects[-1]
    if journey.outcome == "taken":
        return f"{journey.by} takes it"
    return "; ".join(filter(None, (f"{journey.by} drops it", _lag(agent, port.id))))


def _lag(agent: View, port_id: str) -> str | None:
    plugged = agent.manager.ports.get(port_id)
    if plugged is None:
        return "the port is not up, so it has no flows"
    if plugged.port.provider_rules is not None:
        return "the port has only its provider rules so far"
    if any(map(len, agent.planner.pending_for([("ports", port_id)]))):
        return "some of the port's rules are still in the queue"
    return None


def _trace(agent: View, port_id: str, journey: Journey | None, policy: Verdict) -> Any:
    """A packet that an extension redirects or takes has not been denied."""
    verdict = "deny" if journey is None or journey.outcome == "dropped" else "allow"
    return {
        "verdict": verdict,
        "agrees": verdict == policy.verdict,
        "path": journey.path if journey else [],
        "note": _lag(agent, port_id),
    }


def _near_end(policy: PortPolicy, packet: Packet) -> tuple[int, Prefix]:
    """The VM's MAC and address: those that were asked about, or else one of the port's."""
    own = (s for s in policy.sources if s.prefix.version == packet.version)
    own = (s for s in own if packet.local_mac in (None, s.mac))
    source = next((s for s in own if packet.local is None or s.prefix.covers(packet.local)), None)
    local = packet.local or (source.prefix if source else Prefix(packet.version, 0, 0))
    return packet.local_mac or (source.mac if source else policy.mac), parse_prefix(local.host)


def _trace_flow(manager: Manager, plugged: Attachment, packet: Packet) -> str:
    version, near = packet.version, _near_end(plugged.port.policy, packet)
    far = packet.remote_mac or _STRANGER, packet.remote
    if packet.direction == "egress":
        start, ends = f"in_port={plugged.ofport}", {"src": near, "dst": far}
    else:
        bits, number = manager.layout.bits[DESTINATION], manager.port_number(plugged.port.id) or 0
        start = f"in_port=CONTROLLER,{bits.field.name}={number << bits.offset:#x}"
        ends = {"src": far, "dst": near}
    words = [start, "ip" if version == 4 else "ipv6", f"nw_proto={packet.protocol}", "nw_ttl=64"]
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
