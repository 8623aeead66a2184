"""Others edit the bridge. The agent puts it right and says so, and `verify` shows it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest

from portwright import openflow
from portwright.openflow import fields
from portwright.testing import Sandbox, wait_until
from tests.support.faults import (
    assert_serves,
    contents,
    frozen,
    serving,
    serving_host,
    verdict,
    wait_until_equal,
)
from tests.support.states import group, many_rules, port, state


@pytest.fixture(scope="module")
def host():
    with Sandbox() as box:
        host = serving_host(box)
        crowd = [f"p{number}" for number in range(8)]  # More than one group floods to these.
        box.add_wires(crowd)
        host.change(*(port(id_, number=number) for number, id_ in enumerate(crowd, 10)))
        yield host


def repairs(host):
    return host.agent.status()["repairs"]


def learned_table(host):
    functions = host.agent.request("GET", "/v1/pipeline")["functions"]
    (own,) = (function for function in functions if function["name"] == "forwarding")
    return own["tables"][own["table_names"].index("learned")]


EDITS = {
    "one flow deleted": ("del-flows", "table=0,in_port=1", "changed or deleted"),
    "every flow deleted": ("del-flows", "", "changed or deleted"),
    "flows changed": ("mod-flows", "table=0,in_port=1,actions=normal", "changed or deleted"),
    "flow added": ("add-flow", "priority=65535,actions=normal", "no function owns"),
    "flow in a free table": ("add-flow", "table=253,actions=drop", "table=253"),
    "flow among the learned": ("add-flow", "table={learned},actions=drop", "no function owns"),
    "flow on a rare field": ("add-flow", "mpls,mpls_label=5,actions=drop", "no function owns"),
    "groups deleted": ("del-groups", "", "group"),
    "group added": ("add-group", "group_id=999,type=all,bucket=drop", "group 999 was added"),
    "group changed": ("mod-group", "group_id={group},type=all,bucket=drop", "group"),
    "meters deleted": ("del-meters", "", "meter"),
    "meter added": ("add-meter", "meter=999,kbps,band=type=drop,rate=1", "meter 999 was added"),
    "meter changed": ("mod-meter", "meter=1,kbps,band=type=drop,rate=1", "meter 1 was changed"),
}


@pytest.mark.parametrize(("command", "argument", "report"), EDITS.values(), ids=EDITS)
def test_an_edit_is_put_right_and_reported(host, command, argument, report):
    box, before, known = host.box, contents(host.box), repairs(host)["count"]
    seen = len(host.agent.log)
    first = before[1][0].partition("=")[2].partition(",")[0]
    argument = argument.format(learned=learned_table(host), group=first)
    box.ofctl(command, box.bridge, *filter(None, [argument]))
    wait_until(lambda: repairs(host)["count"] > known and contents(box) == before, "the repair")
    assert report in host.agent.log[seen:]
    assert_serves(host)


async def add_undeletable_flow(box):
    """The switch takes ct_nw_proto=0 and leaves it out of its dumps. `ovs-ofctl` cannot send it."""
    terms = fields.ETH_TYPE.eq(0x800), fields.CT_STATE.eq(0x22, 0x22), fields.CT_NW_PROTO.eq(0)
    key = openflow.flow_key(0, 65535, openflow.encode_match(terms))
    with closing(await openflow.Connection.open(box.rundir / f"{box.bridge}.mgmt")) as connection:
        await connection.commit([openflow.add_flow(key, 0, b"")])


@pytest.mark.parametrize("away", [False, True], ids=["watched", "found at the start"])
def test_a_flow_that_its_dumped_match_does_not_delete_goes_too(host, away):
    box, before, seen = host.box, contents(host.box), len(host.agent.log)
    if away:
        host.agent.kill()
    asyncio.run(add_undeletable_flow(box))
    if away:
        host.agent.start()
    wait_until(lambda: contents(box) == before, "the repair")
    assert host.agent.log[seen:].count("no function owns") == 2  # The first try was in vain.
    assert_serves(host)


def test_more_edits_than_the_switch_will_report_at_once_are_put_right(host):
    box, before = host.box, contents(host.box)
    flows = "".join(f"table={n % 250},tcp,tp_dst={n},actions=drop\n" for n in range(10_000))
    with frozen(host.agent.pid):
        box.ofctl("--bundle", "add-flows", box.bridge, "-", input=flows)
        box.ofctl("add-flow", box.bridge, "table=252,actions=drop")
    wait_until(lambda: contents(box) == before, "the repair")


def test_the_fragment_mode_is_put_right(host):
    box = host.box
    box.ofctl("set-frags", box.bridge, "drop")
    wait_until(lambda: box.ofctl("get-frags", box.bridge) == "nx-match", "the repair")
    assert "fragment mode" in repairs(host)["recent"][-1]["what"]


@pytest.mark.parametrize(
    "edit",
    [
        ("set-fail-mode", "br-int", "standalone"),
        ("del-fail-mode", "br-int"),
        ("set", "Bridge", "br-int", "protocols=OpenFlow10"),
    ],
    ids=lambda edit: edit[0],
)
def test_the_settings_of_the_bridge_are_put_right(host, edit):
    box, before = host.box, contents(host.box)
    box.vsctl(*edit)
    wait_until(lambda: box.vsctl("get-fail-mode", box.bridge) == "secure", "the fail mode")
    wait_until(lambda: box.vsctl("get", "Bridge", box.bridge, "protocols") != "[OpenFlow10]", "1.5")
    box.vsctl("set", "Bridge", box.bridge, f"external_ids:after={edit[0]}")  # It waits for OVS.
    wait_until_equal(host.agent)
    assert contents(box) == before
    assert_serves(host)


@contextmanager
def churning(agent, writers=3):
    """Changes that take the provider lane and feed the queue, as fast as the agent stores them."""
    stop = threading.Event()

    def churn(writer):
        for turn in count():
            if stop.is_set():
                return
            id_, rules = f"churn{writer}", many_rules(20, first=1 + turn % 3000 * 20)
            changed = group(id_, *rules), port(id_, id_, number=100 + writer)
            agent.apply(state(*changed), wait=False)

    with ThreadPoolExecutor(writers) as threads:
        running = [threads.submit(churn, writer) for writer in range(writers)]
        try:
            yield
        finally:
            stop.set()
    for writer in running:
        writer.result()


def test_neither_a_long_queue_nor_constant_changes_hold_up_a_repair_or_a_waiter(sandbox):
    host = serving_host(sandbox, "--deferred-rate", 20)
    endless = group("endless", *many_rules(20_000), project_id="other"), port("d", "endless")
    host.agent.apply(state(*endless), wait=False)
    with churning(host.agent):
        sandbox.ofctl("add-flow", sandbox.bridge, "table=253,actions=drop")
        sandbox.ofctl("del-meters", sandbox.bridge)
        wait_until(lambda: "drop" not in sandbox.ofctl("dump-flows", "br-int", "table=253"), "it")
        wait_until(lambda: contents(sandbox)[2], "the meter")
        host.agent.apply(state(*serving(*many_rules(1))))
    assert host.agent.status()["queue"]["pending"] > 0
    assert_serves(host)


def test_verify_finds_the_switch_equal(host):
    result = host.agent.cli("verify")
    assert result.returncode == 0
    assert f"The switch equals the state: {len(host.box.flows())} flows" in result.stdout


def test_verify_names_a_difference_and_exits_1(host):
    box, done = host.box, threading.Event()

    def keep_adding():
        """The agent looks at groups only now and then, so this one is nearly always there."""
        while not done.wait(0.1):
            box.ofctl("--may-create", "mod-group", box.bridge, "group_id=777,type=all,bucket=drop")

    def caught(*flags):
        result = host.agent.cli("verify", *flags)
        return result.stdout if result.returncode == 1 else None

    with ThreadPoolExecutor() as threads:
        threads.submit(keep_adding)
        try:
            as_json = wait_until(lambda: caught("--json"), "verify to see the group")
            as_text = wait_until(caught, "verify to see the group")
        finally:
            done.set()
    extra = {"kind": "group", "problem": "extra", "what": "777"}
    assert json.loads(as_json)["differences"] == [extra]
    assert "have 1 difference:" in as_text
    wait_until_equal(host.agent)


def test_verify_names_a_foreign_flow(host):
    table = learned_table(host)

    def caught():
        host.box.ofctl("add-flow", host.box.bridge, f"table={table},priority=7,actions=drop")
        return verdict(host.agent)["differences"]

    assert wait_until(caught, "verify to see the flow") == [
        {"kind": "flow", "problem": "extra", "what": f"table={table},priority=7,cookie=0x0"}
    ]
    wait_until_equal(host.agent)


def test_verify_says_when_the_queue_is_still_loading(sandbox):
    host = serving_host(sandbox, "--deferred-rate", 1)
    host.agent.apply(state(*serving(*many_rules(2000))), wait=False)
    result = host.agent.cli("verify")
    assert result.returncode == 1
    assert "still loading" in result.stdout
