"""`trace`: follows a connection's first packet from one port to another. It sends no such packet.

A local end is judged by its policy and by the live switch. An end on another host is judged by its
policy alone, which comes from the state or from the cloud. The way between is probed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from portwright.agent.errors import AgentError, NotFound
from portwright.agent.sources import CloudPort
from portwright.model import Direction, Network, Port, SecurityGroup, State
from portwright.network_types import is_tunnelled
from portwright.policy import PolicyIndex

from .drops import drop_counts
from .explain import PortNumber, Question, explain, judge_policy, judge_whole_policy
from .lookup import as_address, label, matching_ports, only
from .peers import probe_network
from .status import port_detail
from .view import View

_ROUTERS = ("network:router_interface", "network:ha_router_replicated_interface")

Verdict = Literal["allow", "deny", "unknown"]


class TraceQuestion(Struct, frozen=True, forbid_unknown_fields=True):
    """The connection that `trace` is asked about.

    `sender` and `receiver` are ports, or addresses outside the cloud.
    """

    sender: str
    receiver: str
    protocol: str | int
    dst_port: PortNumber | None = None
    source: str | None = None


class Hop(Struct, frozen=True):
    """One verdict on the way. `port` is `None` for a hop between the two ends."""

    port: str | None
    stage: Literal["egress", "network", "router", "ingress"]
    where: str
    verdict: Verdict
    reason: str
    details: Sequence[str] = ()


@dataclass(slots=True)
class _End:
    """One end of the connection. An address outside the cloud has no `port`."""

    word: str
    port: Port | None = None
    is_here: bool = False
    is_active: bool | None = None
    addresses: list[str] = field(default_factory=list)


async def trace(agent: View, question: TraceQuestion) -> dict[str, Any]:
    return await _Trace(agent, question).run()


class _Trace:
    """One question, and the list of what could not be checked while answering it."""

    def __init__(self, agent: View, question: TraceQuestion) -> None:
        self._agent = agent
        self._cloud = agent.cloud
        self._question = question
        self._unchecked: list[str] = []

    async def run(self) -> dict[str, Any]:
        question = self._question
        sender, receiver = await self._ends()
        source, target = _addresses(sender, receiver, question.source)
        hops = []
        if sender.port is not None:
            hops.append(await self._judge(sender, "egress", source, receiver, target))
        hops.append(await self._between(sender, receiver))
        if receiver.port is not None:
            hops.append(await self._judge(receiver, "ingress", target, sender, source))
        verdicts = {hop.verdict for hop in hops}
        verdict = next(each for each in ("deny", "unknown", "allow") if each in verdicts)
        self._unchecked.append("the guests' own firewalls, routes and services")
        far = (end for end in (sender, receiver) if not end.is_here)
        port = "" if question.dst_port is None else f" port {question.dst_port}"
        return {
            "verdict": verdict,
            "packet": f"{question.protocol}{port} from {source} to {target}",
            "hops": hops,
            "unchecked": list(dict.fromkeys(self._unchecked)),
            "warnings": [
                *self._outage(),
                *([] if verdict == "deny" else await self._spoofs(sender)),
            ],
            "other_hosts": sorted(
                {end.port.host_id for end in far if end.port and end.port.host_id}
            ),
        }

    def _outage(self) -> list[str]:
        source = self._agent.source
        if source is None or source.connected:
            return []
        return [f"{source.name} does not answer ({source.error}); this host's rules may be stale"]

    async def _spoofs(self, sender: _End) -> list[str]:
        """A guest that sends from another address never sends the packet that was traced."""
        if sender.port is None or not sender.is_here:
            return []
        return [
            f"anti-spoofing has dropped {count.packets:,} of the packets of port "
            f"{label(sender.port)}, so its guest may send from an address that the port lacks; "
            f"`portwright watch {sender.port.id} --drops` shows which"
            for count in await drop_counts(self._agent, sender.port.id) or ()
            if count.reason == "anti-spoofing"
        ]

    async def _ends(self) -> tuple[_End, _End]:
        words = self._question.sender, self._question.receiver
        found = [await self._candidates(word) for word in words]
        # One address may stand on several networks. The other end then tells which is meant.
        for own, other in (found, found[::-1]):
            if len(own) > 1 and len(other) == 1:
                own[:] = [c for c in own if c.port.network_id == other[0].port.network_id] or own
        if not any(found):
            raise NotFound(f"neither '{words[0]}' nor '{words[1]}' is a port that this host knows")
        sender, receiver = map(self._end, words, found)
        return sender, receiver

    async def _candidates(self, word: str) -> list[CloudPort]:
        agent = self._agent
        known = matching_ports(agent.state, agent.dataplane.devices.interfaces, word)
        local = [port for port in known if port.id in agent.planner.ports]
        if self._cloud is not None and not (local and not as_address(word)):
            try:
                found = await self._cloud.find_ports(word)
            except AgentError as error:
                self._unchecked.append(f"other hosts' ports: {error}")
            else:
                ids = {port.id for port in local}
                others = [each for each in found if each.port.id not in ids]
                if local or others:
                    return [*map(CloudPort, local), *others]
        return list(map(CloudPort, known))

    def _end(self, word: str, candidates: list[CloudPort]) -> _End:
        address = as_address(word)
        if address and not candidates:
            return _End(word, addresses=[address])
        port = only([each.port for each in candidates], "ports", word)
        addresses = [address] if address else [fixed.ip_address for fixed in port.fixed_ips]
        agent = self._agent
        # A port that names no host is wherever its device is.
        roams = port.host_id is None and bool(agent.config.uplinks.peers)
        absent = roams and agent.dataplane.devices.device(port.id) is None
        is_here = port.id in agent.planner.ports and not absent
        return _End(word, port, is_here, candidates[0].is_active, addresses)

    async def _judge(
        self, end: _End, direction: Direction, address: str, other: _End, remote: str
    ) -> Hop:
        port, asked = end.port, self._question
        assert port is not None
        near = other.port if other.port and other.port.network_id == port.network_id else None
        question = Question(
            port.id,
            direction,
            asked.protocol,
            remote,
            asked.dst_port,
            local=address,
            remote_mac=near.mac_address if near else None,
        )
        judge = self._judge_here if end.is_here else self._judge_elsewhere
        verdict, reason, details = await judge(end, other, question)
        host = self._agent.config.host if end.is_here else port.host_id or "no known host"
        return Hop(port.id, direction, f"port {label(port)} on {host}", verdict, reason, details)

    async def _judge_here(
        self, end: _End, other: _End, question: Question
    ) -> tuple[Verdict, str, list[str]]:
        status = port_detail(self._agent, question.port)
        if status["phase"] == "external":
            return "unknown", status["cause"], []
        answer = await explain(self._agent, question)
        groups = _group_names(self._agent.state, status["groups"])
        details = [*groups, *answer["extensions"], *status["warnings"]]
        if answer["verdict"] == "deny":
            return "deny", answer["reason"], details
        if status["phase"] not in ("provider", "complete"):
            return "deny", status["cause"] or f"the port is {status['phase']}", details
        verdicts: dict[str, Verdict] = {"dropped": "deny", "passed": "allow"}
        switch = answer["switch"]
        if switch is None:
            return "unknown", "the switch cannot be asked", details
        if switch["outcome"] == "passed":
            return "allow", answer["reason"], details
        reason = f"its rules allow it, but {switch['summary']}"
        return verdicts.get(switch["outcome"], "unknown"), reason, details

    async def _judge_elsewhere(
        self, end: _End, other: _End, question: Question
    ) -> tuple[Verdict, str, list[str]]:
        agent, port = self._agent, end.port
        assert port is not None
        if self._cloud is None:
            policy_index = agent.policy_index
            verdict = judge_whole_policy(agent, port, question)
        else:
            if end.is_active is None:
                return "unknown", "its rules are on another host, and Neutron has not sent them", []
            try:
                policy_index = await self._index_from_cloud(port, other.port)
            except AgentError as error:
                return "unknown", f"its rules cannot be fetched: {error}", []
            self._unchecked.append(f"the policy files of host {port.host_id}")
            verdict = judge_policy(agent.config, policy_index, port, question)
        host = port.host_id or "the host of that port"
        self._unchecked.append(f"the switch and extensions of {host} (run this there too)")
        if verdict.verdict == "allow" and end.is_active is False:
            return "deny", f"Neutron says that it is not ACTIVE; run this on {host} to see why", []
        groups = _group_names(policy_index.state, port.security_groups)
        return verdict.verdict, verdict.reason, groups

    async def _index_from_cloud(self, port: Port, other: Port | None) -> PolicyIndex:
        """The port's own groups, with only the two ends as members of the groups that they name."""
        assert self._cloud is not None
        ends = [port, *([other] if other and other.id != port.id else [])]
        network = self._agent.state.networks.get(port.network_id) or Network(port.network_id)
        named = (SecurityGroup(id_) for end in ends for id_ in end.security_groups)
        return PolicyIndex([network, *named, *await self._cloud.groups_of(port), *ends])

    async def _between(self, sender: _End, receiver: _End) -> Hop:
        if sender.port is None or receiver.port is None:
            outside = receiver.word if sender.port else sender.word
            reason = f"{outside} is no port known here, so the way to it was not checked"
            return Hop(None, "network", "outside", "unknown", reason)
        if sender.port.network_id != receiver.port.network_id:
            return await self._router(sender.port.network_id, receiver.port.network_id)
        near, far = (sender, receiver) if sender.is_here else (receiver, sender)
        network = self._agent.state.networks.get(sender.port.network_id)
        where = f"network {label(network) if network else sender.port.network_id}"
        if far.is_here:
            return Hop(None, "network", where, "allow", "both ports are on this host")
        assert near.port is not None and far.port is not None
        if network is None or not near.is_here:
            return Hop(None, "network", where, "unknown", "neither port is on this host")
        kind = network.network_type
        if kind == "local":
            return Hop(None, "network", where, "deny", "a local network does not leave its host")
        id_ = network.segmentation_id
        where += f", {kind} id {id_}" if id_ else f", {kind} {network.physical_network}"
        health = await probe_network(self._agent, network, near.port, far.port)
        if not is_tunnelled(kind):
            self._unchecked.append("the physical switches")
        verdicts: dict[str, Verdict] = {"ok": "allow", "unreachable": "deny"}
        return Hop(None, "network", where, verdicts.get(health.state, "unknown"), health.detail)

    async def _router(self, *networks: str) -> Hop:
        agent = self._agent
        ports = [p for p in agent.state.ports.values() if p.network_id in networks]
        if self._cloud is not None:
            try:
                ports = [each.port for each in await self._cloud.router_ports(networks)]
            except AgentError as error:
                return Hop(None, "router", "a router", "unknown", f"it cannot be found: {error}")
        ports = [p for p in ports if p.device_owner.startswith(_ROUTERS) and p.device_id]
        first, second = ({p.device_id for p in ports if p.network_id == n} for n in networks)
        if not first & second:
            reason = "the ports are on different networks, and no one known router joins the two"
            return Hop(None, "router", "a router", "unknown", reason)
        router = min(first & second)
        interfaces = [p for p in ports if p.device_id == router]
        if down := [p.id for p in interfaces if not p.admin_state_up]:
            reason = f"its port {down[0]} has admin_state_up: false"
            return Hop(None, "router", f"router {router}", "deny", reason)
        self._unchecked.append(f"the routes and firewall of router {router}, and the way to it")
        hosts = ", ".join(sorted({p.host_id for p in interfaces if p.host_id}))
        where = f"router {router}" + (f" on {hosts}" if hosts else "")
        return Hop(None, "router", where, "allow", "it has a port on both networks")


def _group_names(state: State, ids: Sequence[str]) -> list[str]:
    """A reason gives groups by id, and under Neutron an id says nothing to a reader."""
    groups = filter(None, map(state.security_groups.get, ids))
    named = [label(group) for group in groups if label(group) != group.id]
    return [f"its groups include {', '.join(named)}"] if named else []


def _addresses(sender: _End, receiver: _End, source: str | None) -> tuple[str, str]:
    """A pair of one IP version; IPv4 if there is a choice."""
    if source is not None and as_address(source) is None:
        raise ValueError(f"the source '{source}' is not an IP address")
    pairs = [
        (one, other)
        for one in ([source] if source else sender.addresses)
        for other in receiver.addresses
        if (":" in one) == (":" in other)
    ]
    if not pairs:
        raise ValueError(f"{sender.word} and {receiver.word} have no addresses of one IP version")
    return min(pairs, key=lambda pair: ":" in pair[0])
