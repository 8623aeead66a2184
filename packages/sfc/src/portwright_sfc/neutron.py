"""Service chains under Neutron: keeps the local ports' flow rules level with the plugin's.

The plugin casts updates and deletions on two topics, so they can overtake each other, and it
changes a chain by deleting it and making it again. A cast is therefore only a reason to ask the
plugin for a port's rules, and the answer replaces them in one step.
"""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec.structs import replace

from portwright.model import Port, State, key_of
from portwright.neutron.adapter import (
    Adapter,
    Cast,
    Context,
    LocalPort,
    PortChanged,
    Refused,
    Resync,
    Unreachable,
)

from .flow_rules import FlowRule, ports_of, read_rule, rule_id

log = logging.getLogger(__name__)

_PLUGIN = "q-sfc-plugin"
_CALLS_AT_ONCE = 8
_RETRY_SECONDS = 5.0
# The plugin announces a deletion before it makes it, so we look this often, for this long. The
# first wait also lets the new rules of a changed chain arrive before its old ones go.
_LOOK_EVERY, _LOOK_FOR = 2.0, 30.0
_MALFORMED = AttributeError, KeyError, TypeError


class SfcAdapter(Adapter):
    """Follows networking-sfc's OVS driver, in the place of its `sfc` agent extension."""

    extension = "sfc"
    topics = {
        "q-sfc-agent-portflowrule-update": ("update_flow_rules",),
        "q-sfc-agent-portflowrule-delete": ("delete_flow_rules",),
    }

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        yield (
            "a port chain's packets pass the security groups and anti-spoofing of their sender and "
            "of each port pair, which the stock agent skips; turn port security off on port pairs"
        )
        yield (
            "a port chain drops its packets if it has a service graph, a port pair with a "
            "correlation, or a group with tap_enabled or ppg_n_tuple_mapping; one with "
            "correlation=nsh cannot include a stock host"
        )

    async def run(self, context: Context) -> None:
        await _RuleSync(context, self.host, self.stock["ovs", "local_ip"]).run()


class _RuleSync:
    """The adapter's task: which ports to ask the plugin about, and when."""

    def __init__(self, context: Context, host: str, local_ip: str | None) -> None:
        self._context = context
        self._host = host
        self._local_ip = local_ip
        self._known: set[str] = set()
        # The time at which to ask about each port.
        self._due: dict[str, float] = {}
        # The rules that may be removed if the plugin no longer has them, and until when.
        self._leaving: dict[str, float] = {}
        # The ports whose rules may have been deleted while we were not listening.
        self._unheard: set[str] = set()

    async def run(self) -> None:
        while True:
            wait = min(self._due.values()) - monotonic() if self._due else None
            event = None
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    event = await self._context.next_event()
            match event:
                case Resync():
                    self._known, self._unheard = set(), set(self._context.ports)
                    stored = self._context.state.of_kind(FlowRule.section).values()
                    had_rules = {rule.exit_port for rule in stored if isinstance(rule, FlowRule)}
                    await self._ports_changed(had_rules | self._context.ports.keys())
                case PortChanged(id_):
                    await self._ports_changed([id_])
                case Cast(method, arguments):
                    try:
                        self._on_cast(method, arguments["flowrule_entries"])
                    except _MALFORMED:
                        log.error("a malformed %s from Neutron is left out", method)
            await self._ask_for_due()

    async def _ports_changed(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            if id_ not in self._context.ports:
                self._known.discard(id_)
                self._unheard.discard(id_)
                self._due.pop(id_, None)
                if gone := self._stored(id_):
                    await self._context.submit(remove=map(key_of, gone.values()))
            elif id_ not in self._known:
                self._known.add(id_)
                self._ask(id_)

    def _on_cast(self, method: str, raw: Mapping[str, Any]) -> None:
        if (port_id := ports_of(raw)[1]) not in self._context.ports:
            return
        if method == "delete_flow_rules":
            self._leaving[rule_id(raw)] = monotonic() + _LOOK_FOR
            self._ask(port_id, _LOOK_EVERY)
        else:
            self._ask(port_id)

    def _ask(self, port_id: str, seconds: float = 0) -> None:
        time = monotonic() + seconds
        self._due[port_id] = min(time, self._due.get(port_id, time))

    async def _ask_for_due(self) -> None:
        now = monotonic()
        due = [id_ for id_, time in self._due.items() if time <= now]
        for start in range(0, len(due), _CALLS_AT_ONCE):
            await asyncio.gather(*map(self._refresh, due[start : start + _CALLS_AT_ONCE]))
        self._leaving = {id_: end for id_, end in self._leaving.items() if self._due or end > now}

    async def _refresh(self, port_id: str) -> None:
        del self._due[port_id]
        try:
            rules = await self._fetch(port_id)
        except (Unreachable, Refused, *_MALFORMED) as error:
            log.warning("the port chains of port %s cannot be fetched yet: %r", port_id, error)
            self._ask(port_id, _RETRY_SECONDS)
            return
        if port_id not in self._context.ports:
            return
        stored = self._stored(port_id)
        # A rule goes only if its deletion was announced or may have been missed. The plugin also
        # answers "no rules" when it fails, and it forgets the start of one chain when another
        # with the same source port is deleted.
        gone = [r for id_, r in stored.items() if id_ not in rules and id_ in self._leaving]
        if port_id in self._unheard:
            self._unheard.remove(port_id)
            for id_ in stored.keys() - rules.keys():
                self._leaving[id_] = monotonic() + _LOOK_FOR
        changed = [rule for id_, rule in rules.items() if stored.get(id_) != rule]
        if changed or gone:
            await self._context.submit(changed, map(key_of, gone))
        if any(self._leaving.get(id_, 0) > monotonic() for id_ in self._stored(port_id)):
            self._ask(port_id, _LOOK_EVERY)
        if changed:
            await self._report(changed)

    async def _fetch(self, port_id: str) -> dict[str, FlowRule]:
        answer = await self._context.call(
            _PLUGIN, "get_flowrules_by_host_portid", "1.0", host=self._host, port_id=port_id
        )
        rules = [read_rule(r, self._local_ip) for r in answer or () if ports_of(r)[1] == port_id]
        return {rule.id: await self._with_receivers(rule) for rule in rules}

    async def _with_receivers(self, rule: FlowRule) -> FlowRule:
        ids = sorted({id_ for c in rule.classifiers if (id_ := c.logical_destination_port)})
        if rule.appliances or not ids:
            return rule
        found = await self._context.pull("Port", id=[*ids, rule.exit_port])
        ports = {port.id: port.fields for port in found}
        network = ports.pop(rule.exit_port, {}).get("network_id")
        near = {
            id_: str(p["mac_address"]) for id_, p in ports.items() if p["network_id"] == network
        }
        return replace(rule, receivers=near)

    async def _report(self, rules: Sequence[FlowRule]) -> None:
        statuses = [{"id": r.node, "status": "error" if r.problems else "active"} for r in rules]
        try:
            await self._context.cast(
                _PLUGIN, "update_flowrules_status", "1.0", flowrules_status=statuses
            )
        except (Unreachable, Refused) as error:
            log.warning("the status of flow rules cannot be reported: %r", error)

    def _stored(self, port_id: str) -> dict[str, FlowRule]:
        state = self._context.state
        users = map(state.get, state.users_of((Port.section, port_id)))
        return {r.id: r for r in users if isinstance(r, FlowRule) and r.exit_port == port_id}
