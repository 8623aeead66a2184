"""The store loses nothing that was acknowledged, and a store that is not sound stops the agent."""

import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException
from itertools import count
from pathlib import Path
from zlib import crc32

import pytest

from portwright.agent.state.id_journal import IdJournal, Progress
from portwright.agent.state.store import Store
from portwright.agent.state.store_writer import StoreWriter
from portwright.pipeline.registers import PORT_POOL
from portwright.testing import AgentError, Sandbox, frames, wait_until
from tests.support.faults import (
    assert_serves,
    serving,
    serving_host,
    undisturbed,
    untouched,
    verdict,
)
from tests.support.host import Host
from tests.support.states import B, C, group, many_rules, state


def test_kills_lose_no_acknowledged_change_and_leave_none_half_made(sandbox, agent):
    serials, acknowledged, chance = count(), [], random.Random(1)

    def pair(serial):
        return state(*(group(f"{side}{serial}", *many_rules(50)) for side in "xy"))

    def write():
        with suppress(OSError, HTTPException):
            for serial in serials:
                agent.apply(pair(serial), wait=False)
                acknowledged.append(serial)

    for _ in range(4):
        goal = len(acknowledged) + 5
        with ThreadPoolExecutor() as threads:
            threads.submit(write)
            wait_until(lambda goal=goal: len(acknowledged) >= goal, "some changes")
            time.sleep(chance.random() / 100)
            agent.kill()
        agent.start()
    for serial in range(next(serials)):
        missing = len(agent.apply(pair(serial))["changed"])
        assert missing in ((0,) if serial in acknowledged else (0, 2))


def test_a_full_disk_refuses_changes_and_stops_nothing_else(sandbox):
    directory = sandbox.directory / "state"
    directory.mkdir()
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", directory)
    host = Host(sandbox)
    host.load(*serving())
    host.wires["c"].unplug()
    host.agent.wait_for("c", "waiting")
    larger = state(*serving(*many_rules(2000)))

    def fill():
        filling = sandbox.run("dd", "if=/dev/zero", f"of={directory}/filler", "bs=4k", check=False)
        assert "No space left" in filling.stderr

    def assert_refused():
        with pytest.raises(AgentError, match=r"cannot write to .* nothing was changed"):
            host.agent.apply(larger)
        assert host.send("c", frames.tcp(C, B, 10_000)) == set()

    fill()
    host.wires["c"].plug()
    host.agent.wait_for("c", "complete")
    with undisturbed(host):
        assert_refused()
        host.agent.kill()
        host.agent.start()
        assert_refused()
        # A clean stop gives the store's side files back, and the next start finds no room for them.
        sandbox.run("rm", directory / "filler")
        host.agent.stop()
        fill()
        host.agent.start()
        assert_refused()
        sandbox.run("rm", directory / "filler")
        host.agent.apply(larger)
        host.agent.kill()
        host.agent.start()
    assert verdict(host.agent)["verdict"] == "equal"
    assert host.send("c", frames.tcp(C, B, 10_000)) == {"b"}


def sql(statement, *values):
    def damage(path):
        with closing(sqlite3.connect(path)) as store, store:
            store.execute(statement, values)

    return damage


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "empty": rewritten(lambda data: b""),
    "cut short": rewritten(lambda data: data[: len(data) // 2]),
    "not a database": rewritten(lambda data: b"ports: []\n" * 1000),
    "pages zeroed": rewritten(lambda data: data[:4096] + bytes(len(data) - 4096)),
    "a rule's digit changed": rewritten(lambda data: data.replace(b"5000", b"5001")),
    "two ports in one zone": sql("UPDATE allotments SET number = 32768 WHERE pool = ?", PORT_POOL),
    "a table gone": sql("DROP TABLE bindings"),
    "a binding changed": sql("UPDATE bindings SET body = x'7b7d'"),
    "a binding unreadable": sql("REPLACE INTO bindings VALUES ('a', ?, ?)", b"{}", crc32(b"a\0{}")),
}


@pytest.fixture(scope="module")
def stopped():
    """A host with no agent, and a sound copy of its store."""
    with Sandbox() as box:
        host = serving_host(box)
        host.agent.stop()
        yield host, shutil.copy(box.directory / "state/state.sqlite", box.directory / "sound")


def start_on(stopped, damage):
    host, sound = stopped
    path = Path(shutil.copy(sound, host.box.directory / "state/state.sqlite"))
    damage(path)
    damaged = path.read_bytes()
    with untouched(host.box):
        result = host.agent.cli("agent", *host.agent.flags)
    assert result.returncode == 1
    assert path.read_bytes() == damaged
    assert_serves(host)
    assert "The switch was left as it is" in result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_store_stops_the_agent_and_is_left_alone(stopped, damage):
    assert "state.sqlite is damaged" in start_on(stopped, damage)


def test_a_store_of_a_newer_format_stops_the_agent(stopped):
    message = start_on(stopped, sql("PRAGMA user_version = 3"))
    assert "has format 3, and this release reads up to format 2" in message


def recovered(directory):
    with closing(Store(directory)) as store:
        return StoreWriter(store, store.load()).allocations


def test_a_line_of_the_intent_log_that_was_cut_short_costs_only_itself(tmp_path):
    with closing(IdJournal(tmp_path)) as log:
        log.append(Progress({("port", "a"): 1}))
        log.append(Progress({("port", "b"): 2}))
        path = tmp_path / "intents.log"
        path.write_bytes(path.read_bytes()[:-3])
        log.append(Progress({("port", "c"): 3}))
    assert recovered(tmp_path) == {("port", "a"): 1, ("port", "c"): 3}


def test_a_gap_in_the_intent_log_gives_no_number_two_owners(tmp_path):
    with closing(Store(tmp_path)) as store, closing(IdJournal(tmp_path)) as log:
        store.save_progress({("port", "gone"): 1, ("meter", "kept"): 1}, {})
        log.append(Progress({("port", "new"): 1}))
    assert recovered(tmp_path) == {("port", "new"): 1, ("meter", "kept"): 1}
