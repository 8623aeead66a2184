"""What the adapter stores for the plugin's casts. The lab tests it against the real plugin."""

import asyncio
import itertools

import pytest

from portwright.features.taas import neutron
from portwright.model import Change, Network, State
from portwright.neutron.adapter import Cast, PortChanged, Refused, Resync
from tests.neutron.objects import port

KINDS = ("tap_services", "tap_flows", "tap_mirrors")


class Plugin:
    """Stands for the agent's context. It keeps each object's status, as the plugin does."""

    def __init__(self):
        self.state = State()
        self.ports = {"web": None}
        self.hosts = {"web": "here", "collector": "there"}
        self.asked = []
        self.statuses = {}
        self.announced = []
        self.deleted = set()
        self._misrouted = itertools.cycle([True, True, False])
        self._events = asyncio.Queue()

    def stored(self):
        return {id_ for kind in KINDS for id_ in self.state.of_kind(kind)}

    async def tell(self, *events):
        """Returns once the adapter has done all that follows from these."""
        for event in events:
            self._events.put_nowait(event)
        for _ in range(100):
            await asyncio.sleep(0)

    async def next_event(self):
        return await self._events.get()

    async def submit(self, put=(), remove=()):
        self.state.apply(Change(tuple(put), tuple(remove)))

    async def pull(self, type_, /, id):
        return [port(each, host=self.hosts[each]) for each in id if each in self.hosts]

    async def call(self, topic, method, version, /, **given):
        if next(self._misrouted):
            raise Refused("AttributeError: 'TapMirrorPlugin' object has no attribute 'get_tap'")
        if method == "sync_tap_resources":
            self.asked.append(given["host"])
            for cast in self.announced:
                self._events.put_nowait(cast)
            for _ in range(10):
                await asyncio.sleep(0)
        elif given["msg"]["id"] in self.deleted:
            raise Refused("TapFlowNotFound")
        else:
            self.statuses[given["msg"]["id"]] = given["status"]


def flow(id_, service="ids", key=3900, host="here", verb="create"):
    fields = {"id": id_, "tap_service_id": service, "source_port": "web", "direction": "IN"}
    collector = {"id": "collector", "binding:host_id": "there"}
    message = {"tap_flow": fields, "taas_id": key, "port": {}, "tap_service_port": collector}
    return Cast(f"{verb}_tap_flow", {"tap_flow_msg": message, "host": host})


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(neutron, "_STATUS_PAUSES", (0, 0))
    monkeypatch.setattr(neutron, "_REPLAY_SECONDS", 0)
    with asyncio.Runner() as runner:
        plugin = Plugin()
        adapter = neutron.TaasAdapter({("DEFAULT", "host"): "here"})
        task = runner.get_loop().create_task(adapter.run(plugin))

        def tell(*events):
            runner.run(plugin.tell(*events))
            return plugin

        yield tell
        assert not task.done()


def test_only_this_hosts_flows_are_stored_and_a_service_goes_with_the_last(run):
    plugin = run(flow("one"), flow("two"), flow("theirs", host="there"))
    assert plugin.stored() == {"ids", "one", "two"}
    assert run(flow("one", verb="delete")).stored() == {"ids", "two"}
    assert run(flow("two", verb="delete")).stored() == set()
    assert plugin.statuses == {"one": "INACTIVE", "two": "INACTIVE"}


def test_a_flow_stops_when_its_key_is_given_to_another_service(run):
    message = {"tap_service": {"id": "new"}, "taas_id": 3900, "port": {"id": "elsewhere"}}
    created = Cast("create_tap_service", {"tap_service_msg": message, "host": "there"})
    assert run(flow("old"), flow("other", "more", 3901), created).stored() == {"other", "more"}


def test_a_flow_whose_key_is_a_local_networks_is_an_error_and_makes_no_copies(run):
    run().state.apply(Change((Network("net", network_type="vxlan", segmentation_id=3900),)))
    plugin = run(flow("clashing"), flow("fine", "more", 3901))
    assert plugin.statuses == {"clashing": "ERROR", "fine": "ACTIVE"}
    assert "also that of network net" in plugin.state.get(("tap_flows", "clashing")).fault


def test_a_flow_that_was_deleted_before_it_was_active_is_not_kept(run):
    run().deleted.add("brief")
    assert run(flow("brief"), flow("lasting")).stored() == {"ids", "lasting"}


def test_after_a_gap_only_what_is_announced_again_stays(run):
    run(flow("kept"), flow("deleted")).announced.append(flow("kept"))
    assert run(Resync()).stored() == {"ids", "kept"}


def test_when_a_tapped_port_leaves_its_flow_is_announced_again_for_the_new_host(run):
    plugin = run(flow("moving"), PortChanged("web"), PortChanged("stranger"))
    assert plugin.asked == []
    del plugin.ports["web"]
    plugin.hosts["collector"] = "third"
    plugin.announced.append(flow("moving", host="new"))
    assert run(PortChanged("web")).stored() == set()
    assert plugin.asked == ["here", "third"]


def test_a_mirror_outlasts_a_gap_unless_its_port_was_deleted(run):
    fields = {"id": "span", "port_id": "web", "remote_ip": "192.0.2.9", "mirror_type": "gre"}
    message = {"tap_mirror": fields | {"directions": {"IN": "7"}}, "port": {}}
    plugin = run(Cast("create_tap_mirror", {"tap_mirror_msg": message, "host": "here"}), Resync())
    assert plugin.state.get(("tap_mirrors", "span")).directions.IN == 7
    del plugin.hosts["web"]
    assert run(Resync()).stored() == set()


@pytest.mark.parametrize("message", [None, {}, {"tap_flow": 7}, {"tap_flow": {"id": "x"}}])
def test_an_unreadable_message_harms_nothing_else(run, message, caplog):
    broken = Cast("create_tap_flow", {"tap_flow_msg": message, "host": "here"})
    assert run(broken, flow("fine")).stored() == {"ids", "fine"}
    assert "a create_tap_flow message from Neutron cannot be read" in caplog.text
