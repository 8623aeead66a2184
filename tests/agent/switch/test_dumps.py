"""A large table is read in parts, and nothing in it is missed."""

import asyncio
from contextlib import closing

import pytest

from portwright.agent.switch.drift import Drift
from portwright.agent.switch.dumps import PART, dump_table
from portwright.agent.switch.writer import write
from portwright.openflow import Connection
from portwright.testing import Sandbox, wait_until
from tests.support.faults import frozen, verdict, wait_until_equal
from tests.support.states import group, many_rules, port, state
from tests.support.stepper import Stepper

GROUPS = 8


def tenant(number, rules=600):
    return group(f"g{number}", *many_rules(rules)), port(f"p{number}", f"g{number}", number=number)


def large_state():
    return state(*(each for number in range(10, 10 + GROUPS) for each in tenant(number)))


class Loaded:
    """A switch with the flows of a large state, and no agent."""

    def __init__(self, box):
        self.box = box
        self.path = box.rundir / f"{box.bridge}.mgmt"
        self.stepper = Stepper()
        self.stepper.submit(large_state())
        self.manager = self.stepper.manager
        self.flows = self.manager.compiler.flows

    async def send(self, connection):
        self.stepper.dataplane.settle()
        await write(connection, self.manager.pending(), self.manager.layout)
        self.manager.confirm()

    def run(self, scenario):
        async def main():
            with closing(await Connection.open(self.path)) as connection:
                await connection.configure()
                await self.send(connection)
                (self.table, self.size), *_ = self.flows.sizes().most_common()
                return await scenario(connection)

        return asyncio.run(main())

    def parts(self, connection):
        return dump_table(connection, self.flows, self.table, self.size)


@pytest.fixture
def loaded(sandbox):
    sandbox.add_bridge()
    return Loaded(sandbox)


def keys(parts):
    return sorted(entry.key for part in parts for entry in part)


def test_the_parts_are_small_and_hold_each_flow_once(loaded):
    async def scenario(connection):
        return [part async for part in loaded.parts(connection)]

    parts = loaded.run(scenario)
    assert keys(parts) == sorted(loaded.flows.in_table(loaded.table))
    assert max(map(len, parts)) < 1.5 * PART < loaded.size / 3


def test_a_flow_that_belongs_to_no_part_is_found(loaded):
    async def scenario(connection):
        loaded.box.ofctl("add-flow", loaded.box.bridge, f"table={loaded.table},actions=drop")
        return [part async for part in loaded.parts(connection)]

    *ours, (foreign,) = loaded.run(scenario)
    assert keys(ours) == sorted(loaded.flows.in_table(loaded.table))
    assert foreign.cookie == 0


def test_a_repair_lets_others_write_meanwhile_and_undoes_only_the_edit(loaded):
    drift, turns = Drift(lambda: None), []

    async def scenario(connection):
        async def give_way():
            turns.append(number := 10 + len(turns))
            if number < 10 + GROUPS:
                changed = group(f"g{number}", *many_rules(600, first=10_005))
                loaded.stepper.submit(state(changed, *tenant(number + 20, rules=3)))
                await loaded.send(connection)

        loaded.box.ofctl("del-flows", loaded.box.bridge, f"table={loaded.table},tcp,tp_dst=10100")
        drift.suspect([loaded.table])
        await drift.repair(connection, loaded.manager, give_way)
        return {entry.key: entry.instructions for entry in await connection.dump_flows()}

    assert loaded.run(scenario) == loaded.flows.copy()
    assert len(turns) >= GROUPS
    (report,) = drift.recent
    assert report["what"].startswith(f"{GROUPS} flows of table")


def test_the_commands_see_all_of_a_large_table():
    with Sandbox() as box:
        agent = box.start_agent()
        agent.apply(large_state())
        before = box.flows()
        assert verdict(agent)["flows"] == len(before)
        assert len(agent.request("GET", "/v1/flows")["flows"]) == len(before)
        packets = [row["packets"] for row in agent.request("GET", "/v1/hits")["rules"]]
        assert packets == [0] * 600 * GROUPS
        with frozen(agent.pid):
            table = next(flow for flow in before if "tp_dst=10100" in flow).split("table=")[1]
            box.ofctl("add-flow", box.bridge, f"table={table.split(',')[0]},actions=drop")
        wait_until(lambda: box.flows() == before, "the repair")
        wait_until_equal(agent)
