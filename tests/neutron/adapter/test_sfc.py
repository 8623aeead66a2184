"""The service chain adapter, against the orders and faults that a real plugin shows only rarely."""

import asyncio

import pytest
from portwright_sfc import neutron
from portwright_sfc.flow_rules import read_rule

from tests.neutron.objects import HERE, group, network, port
from tests.neutron.server import Server, until

IN, OUT = "fa:16:3e:00:00:0a", "fa:16:3e:00:00:0b"
NEXT_HOP = {"in_mac_address": IN, "mac_address": OUT, "local_endpoint": "192.0.2.2"}
CLASSIFIER = {"ethertype": "IPv4", "logical_source_port": "a", "source_ip_prefix": "10.0.0.1"}


def rule(id_, **changes):
    return {
        "id": id_,
        "portchain_id": f"chain-{id_}",
        "node_type": "src_node",
        "fwd_path": True,
        "nsp": 1,
        "nsi": 255,
        "pc_corr": "mpls",
        "ingress": None,
        "egress": "a",
        "next_group_id": 1,
        "next_hops": [NEXT_HOP],
        "add_fcs": [CLASSIFIER],
    } | changes


class Plugin(Server):
    def __init__(self, *rules):
        super().__init__(network(), group(), port("a"))
        self.rules, self.asked, self.statuses = list(rules), 0, {}

    async def call(self, topic, version, method, given, **_):
        self._answer(method)
        if method == "update_flowrules_status":
            self.statuses |= {each["id"]: each["status"] for each in given["flowrules_status"]}
            return None
        assert (topic, given["host"]) == ("q-sfc-plugin", HERE)
        self.asked += 1
        return self.rules or None

    async def announce(self, verb, entry):
        """Casts, and returns once the agent has asked for the rules."""
        asked = self.asked
        receiver = self.topics[f"q-sfc-agent-portflowrule-{verb}"][f"{verb}_flow_rules"]
        receiver({"flowrule_entries": entry})
        await until(lambda: self.asked > asked)


class Adapter(neutron.SfcAdapter):
    def __init__(self, stock):
        super().__init__(stock | {("ovs", "local_ip"): "192.0.2.1"})


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(neutron, "_LOOK_EVERY", 0.01)
    monkeypatch.setattr(neutron, "_RETRY_SECONDS", 0.01)


def nodes(engine):
    return {each.node for each in engine.state.of_kind("sfc_flow_rules").values()}


def test_a_rule_goes_only_once_its_deletion_is_both_announced_and_made(running):
    async def scenario():
        plugin = Plugin(rule("1"), rule("2"))
        async with running(plugin, Adapter) as (engine, _):
            await until(lambda: plugin.statuses == {"1": "active", "2": "active"})
            await plugin.announce("delete", rule("1"))
            await plugin.announce("update", rule("1"))
            assert nodes(engine) == {"1", "2"}
            # The plugin forgets both, since they share a source port.
            plugin.rules = []
            await until(lambda: "1" not in nodes(engine))
            assert nodes(engine) == {"2"}
            plugin.reconnect()
            await until(lambda: not nodes(engine))

    asyncio.run(scenario())


def test_rules_arrive_after_a_refusal_and_a_bad_cast_and_leave_with_their_port(running, caplog):
    async def scenario():
        plugin = Plugin(rule("1"), rule("2", next_hops=[NEXT_HOP | {"tap_enabled": True}]))
        plugin.refusing.add("get_flowrules_by_host_portid")
        async with running(plugin, Adapter) as (engine, _):
            await until(lambda: plugin.refusals > 1)
            plugin.topics["q-sfc-agent-portflowrule-update"]["update_flow_rules"]({})
            await until(lambda: "a malformed update_flow_rules" in caplog.text)
            plugin.refusing.clear()
            await until(lambda: plugin.statuses == {"1": "active", "2": "error"})
            plugin.push(port("a", 2), deleted=True)
            await until(lambda: not nodes(engine))

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"branch_info": {"on_add": True}}, "service graphs"),
        ({"next_hops": [NEXT_HOP | {"pp_corr": "nsh"}]}, "correlation=nsh"),
        ({"ppg_n_tuple_mapping": '{"curr_ppg_flag": 1}'}, "ppg_n_tuple_mapping"),
        ({"next_hops": []}, "no port pair that is bound"),
        ({"add_fcs": [CLASSIFIER | {"ethertype": "IPv6"}]}, "out: source_ip_prefix"),
    ],
)
def test_what_cannot_be_followed_is_named(changes, cause):
    assert read_rule(rule("1"), None).problems == []
    (problem,) = read_rule(rule("1", **changes), None).problems
    assert cause in problem
