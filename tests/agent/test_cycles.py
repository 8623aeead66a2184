"""Ports come and go, each with ids of its own, and leave nothing behind."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from portwright.testing import frames, wait_until
from tests.support.faults import GOLD, contents, verdict, zone_limits
from tests.support.states import allow, endpoint, group, network, port, state

AT_ONCE = 50


def bind_and_unbind(box, agent, wires, turn):
    objects = [network(f"net{turn}"), ("qos_policies", {"id": f"qos{turn}", "rules": GOLD})]
    first = turn * AT_ONCE + 1
    for number, wire in enumerate(wires, first):
        id_ = wire.port_id = f"port{number}"
        rules = allow("egress"), allow("ingress", "udp", number, remote_group_id=id_)
        fields = {
            "network_id": f"net{turn}",
            "qos_policy_id": f"qos{turn}",
            "project_id": f"project{number // 10}",
        }
        objects += group(id_, *rules, allow("ingress")), port(id_, id_, number=number, **fields)
    agent.apply(state(*objects), wait=False)
    box.plug(*wires)

    def complete():
        return [entry["phase"] for entry in agent.status()["ports"]] == ["complete"] * AT_ONCE

    wait_until(complete, "every port")
    box.settle()
    probe = frames.udp(endpoint(first), endpoint(first + 1), 7)
    assert box.delivered(wires[0], probe) == {wires[1]}
    steps = [
        lambda: box.vsctl(*(word for wire in wires for word in ("--", "del-port", wire.name))),
        lambda: agent.apply(state(), prune=True),
    ]
    for step in steps[:: 1 if turn % 2 else -1]:
        step()


def measure(box, agent):
    wait_until(lambda: not agent.status()["unknown_devices"], "the devices to go")
    wait_until(lambda: not zone_limits(box), "the zones' limits to go")
    directory, process = box.directory / "state", Path(f"/proc/{agent.pid}")
    wait_until(lambda: not (directory / "intents.log").stat().st_size, "the store to catch up")
    assert verdict(agent)["verdict"] == "equal"  # So no number is left allocated, either.
    assert box.appctl("dpctl/dump-conntrack") == ""
    with closing(sqlite3.connect(directory / "state.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM established").fetchone() == (0,)
        (pages,) = store.execute("PRAGMA page_count").fetchone()
    assert (directory / "state.sqlite-wal").stat().st_size <= 8 * 2**20
    return {
        "memory kB": int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]),
        # The last request's own socket may still be open.
        "descriptors": min(len(list((process / "fd").iterdir())) for _ in range(20)),
        "store kB": pages * 4,
        "switch": contents(box),
    }


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("cycles", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_memory_descriptors_flows_zones_and_the_store_stay_flat(sandbox, cycles):
    agent = sandbox.start_agent()
    wires = sandbox.add_wires([None] * AT_ONCE, plug=False)
    turns = cycles // AT_ONCE
    readings = []
    for turn in range(turns):
        bind_and_unbind(sandbox, agent, wires, turn)
        if turn + 1 in (turns // 2, turns):
            readings.append(measure(sandbox, agent))
    warm, end = readings
    assert end.pop("switch") == warm.pop("switch")
    print(f"halfway: {warm}; at the end: {end}")
    assert end["descriptors"] <= warm["descriptors"] + 1
    assert end["store kB"] <= warm["store kB"] + 128
    # A short run ends before the bounded caches have filled.
    assert end["memory kB"] <= warm["memory kB"] + (1024 if cycles > 5000 else 4096)
