"""What the adapter stores in races and failures. The lab tests it against the real plugin."""

import asyncio
from types import SimpleNamespace

import pytest

from portwright.features.fwaas import neutron
from portwright.features.fwaas.functions import Policies
from portwright.model import Change, State
from portwright.neutron.adapter import Cast, PortChanged, Refused, Resync
from tests.neutron import objects
from tests.neutron.server import Server, running, until

FIELDS = dict.fromkeys(neutron._RULE_FIELDS)


def local(owner="compute:nova"):
    return SimpleNamespace(port=SimpleNamespace(device_owner=owner))


def group(id_, ports, *rules, policy=None, **more):
    rules = [FIELDS | ({"id": each} if isinstance(each, str) else each) for each in rules]
    return {
        "id": id_,
        "ports": list(ports),
        "status": "PENDING_UPDATE",
        "ingress_firewall_policy_id": policy or f"{id_}-in",
        "ingress_rule_list": rules,
        "egress_firewall_policy_id": None,
        **more,
    }


def cast(fields):
    return Cast("update_firewall_group", {"firewall_group": fields})


class Plugin:
    """Stands for the agent's context. `committed` holds the groups that the plugin answers with."""

    def __init__(self):
        self.state = State()
        self.ports = {"a": local(), "b": local(), "router": local("network:router_interface")}
        self.committed, self.asked, self.statuses, self.refused = [], [], {}, set()
        self.in_switch = asyncio.Event()
        self.in_switch.set()
        self.events = asyncio.Queue()

    def stored(self, kind):
        return self.state.of_kind(f"firewall_{kind}")

    def members(self):
        return {id_: set(each.ports) for id_, each in self.stored("groups").items()}

    async def next_event(self):
        return await self.events.get()

    async def submit(self, put=(), remove=()):
        self.state.apply(Change(tuple(put), tuple(filter(self.state.get, remove))))

    async def settled(self, keys):
        await self.in_switch.wait()

    async def call(self, topic, method, version, /, port_id=None, fwg_id=None, status=None):
        await asyncio.sleep(0)
        if method == "set_firewall_group_status":
            self.statuses[fwg_id] = status
            return True
        self.asked.append(port_id)
        if port_id in self.refused:
            raise Refused("the server has failed")
        return next((each for each in self.committed if port_id in each["ports"]), None)


@pytest.fixture
def run(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(neutron, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def turns():
        for _ in range(200):
            await asyncio.sleep(0)

    with asyncio.Runner() as runner:
        plugin, loop = Plugin(), runner.get_loop()
        monkeypatch.setattr(loop, "time", lambda: clock.now)
        task = loop.create_task(neutron.FirewallAdapter({("DEFAULT", "host"): "here"}).run(plugin))

        def tell(*events, committed=None, seconds=0):
            plugin.committed = plugin.committed if committed is None else committed
            clock.now += seconds
            for event in events:
                plugin.events.put_nowait(event)
            runner.run(turns())
            return plugin

        yield tell
        assert not task.done()


def test_one_answer_serves_all_of_a_groups_ports_and_routers_are_left_out(run):
    plugin = run(Resync(), committed=[group("g", ["a", "b", "router", "far"], "one", "two")])
    assert plugin.members() == {"g": {"a", "b"}}
    assert plugin.stored("policies")["g-in"].firewall_rules == ("one", "two")
    assert set(plugin.stored("group_answers")) == {"a", "b"}
    assert (len(plugin.asked), plugin.statuses) == (1, {"g": "ACTIVE"})


def test_what_two_groups_share_stays_until_the_last_has_gone(run):
    first, second = (group(i, ports, "r", policy="p") for i, ports in (("g", "a"), ("h", "b")))
    run(Resync(), committed=[first, second])
    plugin = run(cast(first | {"ports": []}))
    assert (plugin.members(), plugin.statuses["g"]) == ({"h": {"b"}}, "INACTIVE")
    assert (set(plugin.stored("policies")), set(plugin.stored("rules"))) == ({"p"}, {"r"})
    del plugin.ports["b"]
    assert [each.id for each in run(PortChanged("b")).state] == ["a"]  # Only its answer is left.


def test_a_group_keeps_its_rules_when_one_of_its_ports_moves_or_goes(run):
    run(Resync(), committed=[group("g", "ab", "old")])
    plugin = run(cast(group("h", "b", "new")))
    assert plugin.members() == {"g": {"a"}, "h": {"b"}}
    assert set(plugin.stored("rules")) == {"old", "new"}


def test_an_answer_from_before_the_commit_does_not_undo_a_cast(run):
    run(Resync(), committed=[group("g", "ac", "old")]).ports["c"] = local()
    plugin = run(cast(group("g", "a", "new")), PortChanged("c"), Resync())
    assert (plugin.members(), set(plugin.stored("rules"))) == ({"g": {"a", "c"}}, {"new"})
    # The server has rolled the change back.
    assert set(run(seconds=6).stored("rules")) == {"old"}


def test_a_port_that_joins_the_default_group_without_a_cast_is_found(run):
    assert run(Resync()).members() == {}
    plugin = run(PortChanged("a"), committed=[group("default", "a", "r")])
    assert (plugin.members(), plugin.statuses) == ({"default": {"a"}}, {"default": "ACTIVE"})


def test_a_lost_cast_is_made_up_for(run):
    run(Resync(), committed=[group("g", "a", "old")])
    assert set(run(committed=[group("g", "a", "new")], seconds=5500).stored("rules")) == {"new"}


def test_a_refusal_leaves_only_its_own_port_without_an_answer(run):
    run(Resync()).ports |= {"c": local(), "d": local()}
    plugin = run()
    plugin.refused.add("c")
    assert set(run(PortChanged("c"), PortChanged("d")).stored("group_answers")) == set("abd")
    plugin.refused.clear()
    assert set(run(seconds=6).stored("group_answers")) == set("abcd")


def test_a_group_is_active_only_once_it_is_in_the_switch(run):
    run(Resync()).in_switch.clear()
    plugin = run(cast(group("g", "a", "r")))
    assert plugin.statuses == {}
    plugin.in_switch.set()
    assert run().statuses == {"g": "ACTIVE"}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        (group("g", "a", {"id": "r", "action": "log"}), "ERROR"),
        (group("g", "a", ingress_rule_list=7), "ERROR"),
        (group("g", "a", admin_state_up=False), "DOWN"),
        (group("g", "a", ingress_firewall_policy_id=None), "INACTIVE"),
        (group("g", ["x"], port_details={"x": {"device_owner": "", "host": ""}}), "INACTIVE"),
        (group("g", ["x"], port_details={"x": {"device_owner": "", "host": "there"}}), None),
        ({"firewall_group": {"versioned_object.name": "FirewallGroup"}}, None),
        (None, None),
    ],
)
def test_each_group_gets_its_status_and_harms_no_other(run, fields, status):
    plugin = run(Resync(), cast(fields), cast(group("sound", "b", "fine")))
    assert (plugin.statuses.get("g"), plugin.statuses["sound"]) == (status, "ACTIVE")


def test_a_new_port_passes_only_implicit_traffic_until_the_plugin_answers(tmp_path):
    class Enabled(neutron.FirewallAdapter):
        extension = None

    async def scenario():
        answers = asyncio.Queue()
        server = Server(objects.network(), objects.group(), objects.port("a"))
        server.call = lambda *_, **__: answers.get()
        async with running(tmp_path, server, Enabled) as (engine, _):
            port = engine.planner.ports["a"]
            assert port.bound.data_of(Policies) == Policies()
            answers.put_nowait(None)
            await until(lambda: port.bound.data_of(Policies) is None)
            server.push(objects.port("a"), deleted=True)
            await until(lambda: not any("firewall" in each.section for each in engine.state))

    asyncio.run(scenario())
