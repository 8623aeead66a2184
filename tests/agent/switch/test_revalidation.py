"""The second look at the datapath's cache, against a real switch."""

import asyncio

from portwright.agent.switch.revalidation import revalidate_again
from portwright.openflow import Connection
from portwright.testing import wait_until


def test_the_switch_revalidates_and_no_flow_changes(sandbox):
    def revalidations():
        return int(sandbox.appctl("coverage/read-counter", "rev_flow_table"))

    async def scenario():
        connection = await Connection.open(sandbox.rundir / f"{sandbox.bridge}.mgmt")
        flows, before = await connection.dump_flows(), revalidations()
        revalidate_again(connection)
        await asyncio.to_thread(wait_until, lambda: revalidations() > before, "a revalidation")
        assert [flow.key for flow in await connection.dump_flows()] == [flow.key for flow in flows]
        connection.close()

    sandbox.add_bridge()
    sandbox.ofctl("add-flow", sandbox.bridge, "priority=65535,ip,actions=drop")
    asyncio.run(scenario())
