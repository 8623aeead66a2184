"""Distributed routers under Neutron: their ports' bindings, and the hosts' MACs."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from portwright.model import State, StateObject, key_of, parse_leniently
from portwright.neutron.adapter import (
    Adapter,
    Cast,
    ConfigError,
    Context,
    HostBinding,
    LocalPort,
    Refused,
    Resource,
    Resync,
    Unreachable,
    retry,
    segment_on,
)

from .model import INTERFACE_OWNER, DvrHost

log = logging.getLogger(__name__)

_ENABLED = "agent", "enable_distributed_routing"
# These are bound and wired like any other port of a router.
_ORDINARY_OWNERS = ("network:router_centralized_snat", "network:floatingip_agent_gateway")


class DvrAdapter(Adapter):
    """Claims the ports of distributed routers, and keeps a `DvrHost` for each routing host."""

    options = (_ENABLED,)
    # A router's ARP requests are dropped by the other hosts, so this one must answer them.
    overrides = {("agent", "arp_responder"): True}
    needs_subnets = True
    topics = {"q-agent-notifier-dvr-update": ("dvr_mac_address_update",)}

    def enabled(self) -> bool:
        return bool(self.stock[_ENABLED])

    def settings(self) -> Mapping[str, Any]:
        if any(self.stock["agent", "tunnel_types"]) and not self.stock["agent", "l2_population"]:
            raise ConfigError(
                "[agent] l2_population: must be true for distributed routers over tunnels"
            )
        return {}

    def report(self) -> Mapping[str, Any]:
        return {"enable_distributed_routing": True, "in_distributed_mode": True}

    def bind(self, port: Resource, usual: HostBinding | None, plugged: bool) -> HostBinding | None:
        owner = port.fields.get("device_owner")
        if owner == INTERFACE_OWNER:
            # Its ordinary binding names no host. The server keeps this host's binding level until
            # we report the port down, which happens when it loses its device and so this claim.
            segment = segment_on(port, self.host)
            return HostBinding({}, segment, "") if plugged and segment else None
        return usual if owner in _ORDINARY_OWNERS else None

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        if not self.stock["agent", "tunnel_types"]:
            return
        if any(local.port.device_owner == INTERFACE_OWNER for local in ports.values()):
            yield (
                "a distributed router's advertisements also go into the tunnels, where other hosts "
                "with distributed routing drop them"
            )

    async def run(self, context: Context) -> None:
        async def call(method: str, **given: object) -> Any:
            attempt = partial(context.call, "q-plugin", method, "1.0", **given)
            return await retry(attempt, (Unreachable, Refused))

        while True:
            match await context.next_event():
                case Resync():
                    # The first such call allots this host its MAC.
                    own = await call("get_dvr_mac_address_by_host", host=self.host)
                    await self._store(context, [*await call("get_dvr_mac_address_list"), own])
                case Cast(arguments={"dvr_macs": list(entries)}):
                    await self._store(context, entries)
                case Cast(method):
                    log.error("a malformed %s from Neutron is left out", method)

    async def _store(self, context: Context, entries: list[Any]) -> None:
        """`entries` is the whole list. This host's MAC stays even if the list lacks it."""
        hosts: dict[str, StateObject] = {}
        for entry in entries:
            if isinstance(entry, dict) and entry.get("host"):
                raw = {"id": entry["host"], "mac_address": entry.get("mac_address")}
                host = parse_leniently(DvrHost.section, raw)
                hosts[host.id] = host
        stored = context.state.of_kind(DvrHost.section)
        gone = [key_of(stored[id_]) for id_ in stored.keys() - hosts.keys() - {self.host}]
        await context.submit(hosts.values(), gone)
