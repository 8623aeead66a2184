"""What commands ask Neutron about other hosts' ports."""

import asyncio

import pytest

from portwright.agent.errors import AgentError
from portwright.agent.health import Link
from portwright.neutron.lookup import NeutronLookup


class OnePort:
    async def call(self, *_):
        return [{"id": "p", "network_id": "n", "mac_address": "fa:16:3e:00:00:01"}]


def test_a_lookup_fails_at_once_while_neutron_is_known_to_be_away():
    link = Link()
    lookup = NeutronLookup(OnePort(), link)
    link.set_error(None)
    assert [each.port.id for each in asyncio.run(lookup.find_ports("p"))] == ["p"]
    link.set_error("the broker is away")
    with pytest.raises(AgentError, match="Neutron does not answer"):
        asyncio.run(lookup.find_ports("p"))
