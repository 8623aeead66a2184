"""What the writer does with the parts of an update that cannot go in."""

import asyncio
from contextlib import closing

import pytest

from portwright.agent.switch.writer import Refused, write
from portwright.openflow import Connection, encode_match, fields, flow_key
from portwright.pipeline.manager.manager import Manager, Update

SOUND = flow_key(0, 10, encode_match([fields.ETH_TYPE.eq(0x800)]))
# The switch wants a TCP port's match to name the protocol.
UNSOUND = flow_key(0, 10, encode_match([fields.TCP_DST.eq(22)]))


def written(box, flows):
    async def send():
        with closing(await Connection.open(box.rundir / f"{box.bridge}.mgmt")) as connection:
            await write(connection, Update(flows), Manager([]).layout)

    asyncio.run(send())


@pytest.fixture
def box(sandbox):
    sandbox.add_bridge()
    return sandbox


@pytest.mark.parametrize(
    ("key", "instructions", "cause"),
    [(UNSOUND, b"", "BAD_PREREQ"), (flow_key(0, 20, b""), bytes(65_500), "does not fit")],
    ids=["refused by the switch", "too long for a message"],
)
def test_a_bad_flow_is_named_and_nothing_of_its_update_goes_in(box, key, instructions, cause):
    with pytest.raises(Refused) as refused:
        written(box, {SOUND: b"", key: instructions})

    assert list(refused.value.refusal.flows) == [key]
    assert cause in refused.value.refusal.flows[key]
    assert "priority=10" not in box.ofctl("dump-flows", box.bridge)


def test_a_refused_deletion_does_not_keep_the_rest_out(box):
    written(box, {SOUND: b"", UNSOUND: None})

    assert "priority=10,ip" in box.ofctl("dump-flows", box.bridge)
