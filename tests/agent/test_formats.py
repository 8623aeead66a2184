"""What earlier releases wrote, under tests/fixtures. Those files are never made again."""

import sqlite3
from contextlib import closing
from pathlib import Path

from portwright.agent.dataplane.uplinks import ALL_PEERS, Overlay
from portwright.agent.state.store import Store
from portwright.model import key_of, read_documents
from portwright.pipeline.subjects import RemotePort
from tests.support.faults import assert_serves, verdict
from tests.support.host import Host

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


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
    assert contents.allotments["port:16", "'c'"] == 0x8000
    remote = RemotePort("tunnelled", "fa:16:3e:00:00:04", ("10.0.0.4",), "192.0.2.2")
    assert contents.overlays == {
        ALL_PEERS: Overlay(("192.0.2.2",)),
        "tunnelled": Overlay(("192.0.2.2",), (remote,)),
    }


def test_an_agent_runs_on_a_store_of_format_1(sandbox):
    restore(sandbox.directory / "state")
    host = Host(sandbox, ports="abc")
    host.settle()
    assert host.agent.apply(FORMAT_1 / "state.yaml", prune=True)["changed"] == []
    assert host.agent.request("POST", "/v1/binding", {"port": "a"})["binding"]["vif_type"] == "ovs"
    assert verdict(host.agent)["verdict"] == "equal"
    assert_serves(host)
