"""Follows the firewall plugin of neutron-fwaas, and tells it each group's status.

The plugin casts a whole group, with its rules, when it changes, and can be asked for one port's
group. It casts before it has committed, and not at all when it puts a new port in the default
group. So a cast outranks the answers of the next few seconds, and is then checked by asking.
"""

import asyncio
import logging
import random
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from portwright.model import (
    DIRECTIONS,
    InvalidState,
    Key,
    Port,
    State,
    StateObject,
    key_of,
    parse_leniently,
)
from portwright.neutron.adapter import (
    Adapter,
    Cast,
    Context,
    LocalPort,
    Lookup,
    PortChanged,
    Refused,
    Resync,
    Unreachable,
    retry,
)

from .objects import FirewallGroup, FirewallPolicy, FirewallRule, GroupAnswer, GroupQuery
from .pages import BrokenPolicy, pages_of

log = logging.getLogger(__name__)

# Version 1.0 has plain dictionaries, and every release of the plugin speaks it.
_PLUGIN, _VERSION = "q-firewall-plugin", "1.0"
_RULE_FIELDS = (
    *("id", "name", "action", "enabled", "ip_version", "protocol"),
    *("source_ip_address", "destination_ip_address", "source_port", "destination_port"),
)
_MALFORMED = (AttributeError, KeyError, TypeError, InvalidState)
_RULES_AT_ONCE = 100
# In seconds. A cast can be lost without any sign, so every port is asked about now and then.
_UNTIL_COMMITTED, _AFTER_FAILURE, _ASK_EVERY, _ADOPTION_WAITS = 5.0, 5.0, 3600.0, 25.0


class FirewallAdapter(Adapter):
    """The stock agent's `fwaas_v2` extension."""

    extension = "fwaas_v2"
    options = (("fwaas", "firewall_l2_driver"),)
    kinds = (GroupQuery,)
    topics = {
        "firewall_agent": tuple(f"{verb}_firewall_group" for verb in ("create", "update", "delete"))
    }

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterator[GroupQuery]:
        if _may_have_group(port):
            yield GroupQuery(port.port.id)

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        if self.stock["fwaas", "firewall_l2_driver"] != "ovs":
            yield "firewall groups would come into force: firewall_l2_driver is not ovs today"
            return
        yield "firewall rules would match only their own addresses, and only while enabled"
        yield "multicast and broadcast would need a rule in the receiver's firewall group"
        yield "a firewall group without any policy would filter nothing"

    async def run(self, context: Context) -> None:
        async with asyncio.TaskGroup() as tasks:
            follower = _Follower(context, tasks)
            tasks.create_task(follower.keep_asking())
            while True:
                event = await context.next_event()
                if isinstance(event, Resync):
                    await follower.resync()
                elif isinstance(event, PortChanged):
                    await follower.follow_port(event.id)
                elif isinstance(event, Cast):
                    await follower.handle(event)


class _Sent(NamedTuple):
    """A group as the plugin sends it. `ports` are those of all hosts."""

    id: str
    ports: frozenset[str]
    fields: Mapping[str, Any]

    @classmethod
    def read(cls, fields: Any) -> "_Sent":
        return cls(str(fields["id"]), frozenset(fields["ports"]), fields)


class _Follower:
    """Keeps the stored groups equal to the plugin's, as far as this host's ports are in them."""

    def __init__(self, context: Context, tasks: asyncio.TaskGroup) -> None:
        self._context = context
        self._tasks = tasks
        # When to ask about each port next, on the monotonic clock.
        self._due: dict[str, float] = {}
        self._wake, self._caught_up = asyncio.Event(), asyncio.Event()
        # Each group's last cast, with the time until which it outranks an answer.
        self._casts: dict[str, tuple[float, _Sent]] = {}
        self._reports: dict[str, asyncio.Task[None]] = {}
        self._storing = asyncio.Lock()

    async def resync(self) -> None:
        stored = set(self._context.state.of_kind(GroupAnswer.section))
        await self._store(None, stored.difference(self._context.ports))
        local = self._local(self._context.ports)
        self._ask(local)
        if not local <= stored:
            # An adoption waits for this, so that it closes no port for want of an answer.
            with suppress(TimeoutError):
                async with asyncio.timeout(_ADOPTION_WAITS):
                    await self._caught_up.wait()

    async def follow_port(self, port_id: str) -> None:
        if not self._local([port_id]):
            self._due.pop(port_id, None)
            if self._is_answered(port_id):
                await self._store(None, [port_id])
        elif not self._groups_of([port_id]):
            # Until the port is ACTIVE, it may have joined the default group without a cast.
            self._ask([port_id])

    async def handle(self, cast: Cast) -> None:
        try:
            sent = _Sent.read(cast.arguments["firewall_group"])
            left = self._local(sent.fields.get("del-port-ids") or ())
            orphaned = _is_on_no_host(sent)
        except _MALFORMED as error:
            log.error("a %s message from Neutron cannot be read: %r", cast.method, error)
            self._ask(self._local(self._context.ports), _UNTIL_COMMITTED)
            return
        if cast.method == "delete_firewall_group":
            sent = sent._replace(ports=frozenset())
        now = time.monotonic()
        self._casts = {id_: last for id_, last in self._casts.items() if last[0] > now}
        self._casts[sent.id] = now + _UNTIL_COMMITTED, sent
        if concerned := left | self._local(sent.ports) | self._stored_ports(sent.id):
            await self._store(sent)
            self._ask(concerned, _UNTIL_COMMITTED)
            self._report(sent, None)
        elif orphaned:
            self._report(sent._replace(ports=frozenset()), None)

    async def keep_asking(self) -> None:
        while True:
            self._wake.clear()
            port_id = min(self._due, key=self._due.__getitem__, default=None)
            delay = _ASK_EVERY if port_id is None else self._due[port_id] - time.monotonic()
            if port_id is not None and delay <= 0:
                await self._ask_about(port_id)
                continue
            self._caught_up.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._wake.wait()

    def _ask(self, port_ids: Iterable[str], after: float = 0) -> None:
        """A port that has no answer yet is closed, so it goes first."""
        for id_ in port_ids:
            due = time.monotonic() + after if after or self._is_answered(id_) else 0
            self._due[id_] = min(due, self._due.get(id_, due))
        self._caught_up.clear()
        self._wake.set()

    async def _ask_about(self, port_id: str) -> None:
        asked, method = time.monotonic(), "get_firewall_group_for_port"
        self._due[port_id] = later = asked + _ASK_EVERY * random.uniform(0.5, 1.5)
        try:
            answer = await self._context.call(_PLUGIN, method, _VERSION, port_id=port_id)
            sent = None if answer is None else _Sent.read(answer)
        except (Refused, Unreachable, *_MALFORMED) as error:
            log.warning("Neutron did not tell the firewall group of port %s: %r", port_id, error)
            self._ask(self._local([port_id]), _AFTER_FAILURE)
            return
        if not self._local([port_id]):
            return
        named = {group.id for group in self._groups_of([port_id])} | ({sent.id} if sent else set())
        if newer := [self._casts[i][1] for i in named if self._casts.get(i, (0,))[0] > asked]:
            self._ask([port_id], _UNTIL_COMMITTED)
            if sent is None or self._is_answered(port_id):
                return
            # A new port does not wait. It gets the rules that the cast had.
            sent = newer[0]._replace(ports=newer[0].ports | {port_id})
        if sent is None:
            await self._store(None, [port_id])
            return
        # The answer holds for the group's other ports too.
        covered = (i for i in self._local(sent.ports) if self._due.get(i, 0) <= asked)
        self._due.update(dict.fromkeys(() if newer else covered, later))
        await self._store(sent)
        self._report(sent, sent.fields.get("status"))

    async def _store(self, sent: _Sent | None, ungrouped: Collection[str] = ()) -> None:
        """Stores a group, or that some ports have none, and removes what is then unused."""
        async with self._storing:
            objects = await _translate(sent) if sent and self._local(sent.ports) else []
            members = self._local(sent.ports) if sent else set()
            moved = members.union(ungrouped)
            changed = {
                group.id: replace(group, ports=tuple(p for p in group.ports if p not in moved))
                for group in self._groups_of(moved)
            }
            if sent is not None:
                group = objects.pop() if objects else FirewallGroup(sent.id)
                assert isinstance(group, FirewallGroup)
                changed[sent.id] = replace(group, ports=tuple(sorted(members)))
            put = [*(objects if members else ()), *(g for g in changed.values() if g.ports)]
            remove = [key_of(group) for group in changed.values() if not group.ports]
            remove += _unused(self._context.state, put, remove)
            put += map(GroupAnswer, sorted(self._local(moved)))
            remove += ((GroupAnswer.section, id_) for id_ in moved - self._local(moved))
            await self._context.submit(put, remove)

    def _report(self, sent: _Sent, known: object) -> None:
        """Sends the status once the group is in the switch, unless the plugin has it already."""

        async def report() -> None:
            await self._context.settled([(FirewallGroup.section, sent.id)])
            if (status := await _status(sent, self._context.state)) != known:
                method, given = "set_firewall_group_status", {"fwg_id": sent.id, "status": status}
                call = partial(self._context.call, _PLUGIN, method, _VERSION, **given)
                try:
                    await retry(call, (Unreachable,), pauses=(1.0, 30.0))
                except Refused as error:
                    log.warning("Neutron did not take the status of group %s: %s", sent.id, error)
            del self._reports[sent.id]

        if (earlier := self._reports.get(sent.id)) is not None:
            earlier.cancel()
            known = None
        self._reports[sent.id] = self._tasks.create_task(report())

    def _local(self, port_ids: Iterable[str]) -> set[str]:
        ports = self._context.ports
        return {id_ for id_ in port_ids if id_ in ports and _may_have_group(ports[id_])}

    def _is_answered(self, port_id: str) -> bool:
        return self._context.state.get((GroupAnswer.section, port_id)) is not None

    def _stored_ports(self, group_id: str) -> set[str]:
        group = self._context.state.get((FirewallGroup.section, group_id))
        return self._local(group.ports) if isinstance(group, FirewallGroup) else set()

    def _groups_of(self, port_ids: Iterable[str]) -> list[FirewallGroup]:
        state = self._context.state
        users = {user for id_ in port_ids for user in state.users_of((Port.section, id_))}
        return [user for user in map(state.get, users) if isinstance(user, FirewallGroup)]


def _may_have_group(port: LocalPort) -> bool:
    """A router's ports may have one too, but the L3 agent enforces that."""
    return port.port.device_owner.startswith("compute:")


def _is_on_no_host(sent: _Sent) -> bool:
    """Whether no agent has any of the group's ports. It would then stay pending for ever."""
    details = sent.fields.get("port_details") or {}
    return sent.ports <= details.keys() and not any(
        port.get("host") or port["device_owner"].startswith("network:") for port in details.values()
    )


async def _translate(sent: _Sent) -> list[StateObject]:
    """The rules, the policies and, last, the group without its ports.

    The plugin casts nothing when only `admin_state_up` changes. So, as under the stock agent, a
    group that is down goes on filtering by its rules.
    """
    objects: list[StateObject] = []
    group = {"id": sent.id, "name": sent.fields.get("name")}
    try:
        for direction in DIRECTIONS:
            field = f"{direction}_firewall_policy_id"
            if (policy_id := sent.fields[field]) is None:
                continue
            group[field], rules = policy_id, sent.fields[f"{direction}_rule_list"]
            for number, rule in enumerate(rules):
                given = {name: rule[name] for name in _RULE_FIELDS if rule[name] is not None}
                objects.append(parse_leniently(FirewallRule.section, given))
                if not number % _RULES_AT_ONCE:
                    await asyncio.sleep(0)
            policy = {"id": policy_id, "firewall_rules": [rule["id"] for rule in rules]}
            objects.append(parse_leniently(FirewallPolicy.section, policy))
        objects.append(parse_leniently(FirewallGroup.section, group))
    except _MALFORMED as error:
        return [FirewallGroup(sent.id, fault=f"it cannot be read: {error!r}")]
    return list({key_of(value): value for value in objects}.values())


def _unused(state: State, put: Iterable[StateObject], remove: Iterable[Key]) -> list[Key]:
    """The policies and rules that lose their last user in this change."""
    new = {key_of(value): value for value in put}
    replaced = {*new, *remove}
    unused: list[Key] = []
    for user_kind, kind in ((FirewallGroup, FirewallPolicy), (FirewallPolicy, FirewallRule)):
        users = [key for key in replaced if key[0] == user_kind.section]
        before, after = (
            {key for user in filter(None, map(find, users)) for key in user.references()}
            for find in (state.get, new.get)
        )
        dropped = (key for key in before - after if key[0] == kind.section)
        unused += [key for key in dropped if replaced.issuperset(state.users_of(key))]
        replaced.update(unused)
    return unused


async def _status(sent: _Sent, state: State) -> str:
    def find(id_: str) -> FirewallRule | None:
        rule = state.get((FirewallRule.section, id_))
        return rule if isinstance(rule, FirewallRule) else None

    if isinstance(group := state.get((FirewallGroup.section, sent.id)), FirewallGroup):
        if group.fault is not None:
            return "ERROR"
        try:
            for policy in map(state.get, group.references()):
                for _ in pages_of(policy, find) if isinstance(policy, FirewallPolicy) else ():
                    await asyncio.sleep(0)
        except BrokenPolicy:
            return "ERROR"
    if sent.fields.get("admin_state_up") is False:
        return "DOWN"
    has_policy = any(sent.fields.get(f"{way}_firewall_policy_id") for way in DIRECTIONS)
    return "ACTIVE" if sent.ports and has_policy else "INACTIVE"
