"""A question about one port or group reads only its flows from the switch."""

import asyncio
from contextlib import closing

from portwright.agent.api.flow_counters import fetch_flows
from portwright.openflow import Connection, decode_match, fields, split_key
from portwright.pipeline.manager.flowset import FlowSet
from tests.support.states import allow, group, port, state


def test_a_small_groups_flow_comes_without_a_large_groups(sandbox, agent):
    large = group("large", *(allow("ingress", "tcp", 2 * n) for n in range(1, 201)))
    small = group("small", allow("ingress", "tcp", 4321))
    agent.apply(state(large, small, port("a", "small"), port("b", "large")))

    async def fetch():
        path = sandbox.rundir / f"{sandbox.bridge}.mgmt"
        with closing(await Connection.open(path)) as connection:
            keys = [entry.key for entry in await connection.dump_flows()]
            [own] = [k for k in keys if fields.TCP_DST.eq(4321) in decode_match(split_key(k)[2])]
            assert sum(key[0] == own[0] for key in keys) > 200
            assert (await fetch_flows(connection, FlowSet(), keys)).keys() == set(keys)
            dump, sent = connection.dump_flows, []

            async def counting(*arguments):
                sent.extend(entries := await dump(*arguments))
                return entries

            connection.dump_flows = counting
            assert own in await fetch_flows(connection, FlowSet(), [own])
            assert len(sent) == 2  # The rule has a second flow, for later fragments.

    asyncio.run(fetch())
