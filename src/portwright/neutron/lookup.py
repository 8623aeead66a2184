"""Asks Neutron about other hosts' ports, when a command needs them. Nothing is cached."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from portwright.agent.api.lookup import as_address, as_mac
from portwright.agent.errors import AgentError
from portwright.agent.health import Link
from portwright.agent.sources import CloudPort
from portwright.model import AddressGroup, Port, SecurityGroup, parse_leniently

from .errors import Refused, Unreachable
from .rpc.objects import ADDRESS_GROUP, GROUP, RULE, Fields
from .sync import translate

if TYPE_CHECKING:
    from .rpc.client import Server

_TIMEOUT = 15.0
_ROUTER_OWNERS = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
]


class NeutronLookup:
    """The agent's `Cloud`, over Neutron's RPC."""

    def __init__(self, server: "Server", link: Link) -> None:
        self._server = server
        self._link = link

    async def find_ports(self, word: str) -> list[CloudPort]:
        if address := as_address(word):
            return await self._ports({"fixed_ips": {"ip_address": [address]}})
        if mac := as_mac(word):
            return await self._ports({"mac_address": [mac]})
        for key in ("id", "name", "device_id") if word else ():
            if found := await self._ports({key: [word]}):
                return found
        return []

    async def router_ports(self, networks: Sequence[str]) -> list[CloudPort]:
        return await self._ports({"network_id": list(networks), "device_owner": _ROUTER_OWNERS})

    async def groups_of(self, port: Port) -> list[SecurityGroup | AddressGroup]:
        if not (ids := port.security_groups):
            return []
        pull = self._server.pull
        async with self._asking():
            # With `fields`, the server leaves a group's rules out of its header.
            headers = await pull(GROUP, id=ids, fields=["id"])
            rules = await pull(RULE, security_group_id=ids, fields=["id"])
            named = {each.rule.remote_address_group_id for each in rules if each.rule}
            wanted = sorted(filter(None, named))
            address_groups = await pull(ADDRESS_GROUP, id=wanted) if wanted else []
        groups = (
            translate.security_group(
                header.fields,
                (r.rule for r in rules if r.rule and r.fields["security_group_id"] == header.id),
                provider=False,
                partial=False,
            )
            for header in headers
        )
        return [*groups, *map(translate.address_group, address_groups)]

    async def _ports(self, filters: Fields) -> list[CloudPort]:
        """The server offers this call for its metadata agents, with the REST API's filters."""
        async with self._asking():
            found = await self._server.call("q-plugin", "1.0", "get_ports", {"filters": filters})
        ports = (
            (parse_leniently(Port.section, raw), raw.get("status") == "ACTIVE") for raw in found
        )
        return [CloudPort(port, active) for port, active in ports if isinstance(port, Port)]

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        """During a known outage it fails at once, so that no command waits for the timeout."""
        if not self._link.connected:
            raise AgentError("Neutron does not answer")
        try:
            async with asyncio.timeout(_TIMEOUT):
                yield
        except (TimeoutError, Unreachable, Refused) as error:
            raise AgentError(f"Neutron does not answer ({str(error) or 'timed out'})") from None
