"""What earlier releases wrote, under tests/fixtures. Those files are never made again."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from portwright.agent.dataplane.tunnels import FdbEntry, Peer
from portwright.agent.state.store import Store
from portwright.model import key_of, read_documents
from tests.support.faults import assert_serves, verdict
from tests.support.host import Host

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
REMOTE_PORT = FdbEntry("tunnelled", "192.0.2.2", "fa:16:3e:00:00:04", "10.0.0.4")
TUNNELS = {Peer("vxlan", "192.0.2.2"), FdbEntry("tunnelled", "192.0.2.2"), REMOTE_PORT}


def restore(directory):
    directory.mkdir(exist_ok=True)
    with closing(sqlite3.connect(directory / "state.sqlite")) as store:
        store.executescript((FORMAT_1 / "store.sql").read_text())


def test_a_store_of_format_1_is_read_whole(tmp_path):
    restore(tmp_path)
    with closing(Store(tmp_path)) as store:
        contents = store.load()
    written = read_documents([("state.yaml", (FORMAT_1 / "state.yaml").read_bytes())]).objects
    assert sorted(contents.objects, key=key_of) == sorted(written, key=key_of)
    assert contents.bindings.keys() == contents.established == {"a", "b", "c"}
    assert contents.allocations["port:16", "'c'"] == 0x8000
    assert set(contents.tunnels) == TUNNELS


def test_the_first_change_to_its_tunnels_migrates_it_and_loses_nothing(tmp_path):
    restore(tmp_path)
    new = Peer("gre", "192.0.2.3")
    with closing(Store(tmp_path)) as store:
        before = store.load()
        store.save_tunnels({new: True, REMOTE_PORT: False})
    with closing(Store(tmp_path)) as store:
        after = store.load()
    assert set(after.tunnels) == TUNNELS ^ {new, REMOTE_PORT}
    assert replace(after, tunnels=[]) == replace(before, tunnels=[])


def test_one_more_tunnel_entry_writes_as_much_to_a_large_store_as_to_a_small_one(tmp_path):
    def written(count):
        directory = tmp_path / str(count)
        entries = (FdbEntry("net", "192.0.2.2", str(n), str(n)) for n in range(count))
        with closing(Store(directory)) as store:
            store.save_tunnels(dict.fromkeys(entries, True))
        with closing(Store(directory)) as store:
            for number in range(20):
                store.save_tunnels({FdbEntry("net", "192.0.2.2", f"{number}x"): True})
            return (directory / "state.sqlite-wal").stat().st_size

    assert 0 < written(20_000) <= 2 * written(200)


def test_an_agent_runs_on_a_store_of_format_1(sandbox):
    restore(sandbox.directory / "state")
    host = Host(sandbox, ports="abc")
    host.settle()
    assert host.agent.apply(FORMAT_1 / "state.yaml", prune=True)["changed"] == []
    assert host.agent.request("POST", "/v1/binding", {"port": "a"})["binding"]["vif_type"] == "ovs"
    overlays = host.agent.request("GET", "/v1/snapshot")["overlays"]
    assert overlays[""]["flood"] == overlays["tunnelled"]["flood"] == ["192.0.2.2"]
    assert [port["ips"] for port in overlays["tunnelled"]["ports"]] == [["10.0.0.4"]]
    assert verdict(host.agent)["verdict"] == "equal"
    assert_serves(host)
