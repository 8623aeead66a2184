"""One real switch for each module here, and a connection that tests can call without `await`."""

import asyncio

import pytest

from portwright.openflow import (
    Connection,
    add_flow,
    delete_flows,
    delete_group,
    delete_meter,
    encode_instructions,
    encode_match,
    flow_key,
    format_actions,
    format_match,
)
from portwright.testing import Sandbox

ALL_GROUPS, ALL_METERS = 0xFFFFFFFC, 0xFFFFFFFF


class Bridge:
    def __init__(self, sandbox, run):
        self.sandbox = sandbox
        self.run = run
        self.path = sandbox.rundir / f"{sandbox.bridge}.mgmt"
        self.connection = run(Connection.open(self.path))

    def ofctl(self, command, *arguments):
        return self.sandbox.ofctl(command, self.sandbox.bridge, *arguments)

    def commit(self, *messages):
        self.run(self.connection.commit(messages))

    def send(self, *messages):
        self.run(self.connection.send(messages))

    def dump(self, table=None):
        return self.run(self.connection.dump_flows(table))

    def check_flow(self, terms, actions=()):
        """Our bytes and our text must give one flow, which the switch dumps as our bytes."""
        key, instructions = flow_key(3, 7, encode_match(terms)), encode_instructions(actions)
        self.commit(delete_flows(), add_flow(key, 0xC00C1E, instructions))
        found = [(flow.key, flow.cookie, flow.instructions) for flow in self.dump()]
        assert found == [(key, 0xC00C1E, instructions)]
        from_bytes = self.sandbox.flows()
        self.commit(delete_flows())
        text = f"{format_match(terms)},actions={format_actions(actions)}"
        self.ofctl("add-flow", f"table=3,priority=7,cookie=0xc00c1e,{text}")
        assert self.sandbox.flows() == from_bytes


@pytest.fixture(scope="module")
def shared_switch():
    with Sandbox() as box:
        box.add_bridge()
        yield box


@pytest.fixture
def bridge(shared_switch):
    """An empty bridge."""
    with asyncio.Runner() as runner:
        bridge = Bridge(shared_switch, runner.run)
        bridge.send(delete_flows(), delete_group(ALL_GROUPS), delete_meter(ALL_METERS))
        yield bridge
        bridge.connection.close()
