"""The firewall, the four extensions and the example, on the same packets."""

import itertools
import json
import time
import tomllib

import pytest

from portwright.agent.config import Config
from portwright.agent.features.loading import load_features
from portwright.model import read_documents
from portwright.pipeline import fields
from portwright.pipeline.manager.ordering import Order
from portwright.testing import frames, wait_until
from tests.pipeline.lab import (
    EXAMPLE,
    OPEN,
    REFUSED,
    UNSENDABLE,
    A,
    B,
    C,
    compiled,
    config,
    header,
    lab,
    with_qos,
)

EXTENSIONS = ["dscp", "bandwidth", "mirror", "log", "service-chain"]
SETTINGS = """
[extension.mirror]
sessions = [{port = "a", to = "tap", direction = "egress"}]
[extension.service-chain]
chains = [{port = "a", destination = "192.0.2.2/32", via = "c"}]
"""
MARK = {"type": "dscp_marking", "dscp_mark": 26}
LIMIT = {"type": "bandwidth_limit", "max_kbps": 8, "max_burst_kbps": 80}


def desired(*rules, secured=True):
    state = with_qos("a", *(rules or (MARK, LIMIT)))
    for port in state["ports"]:
        if port["id"] == "c" or (port["id"] == "a" and not secured):
            port |= {"port_security_enabled": False, "security_groups": []}
    return state


def assert_all_act(host, source):
    arrived = host.exchange("a", frames.udp(A, B, OPEN, source))
    assert arrived.keys() == {"c", "tap"}
    assert [header(frame, fields.IP_DSCP) for frame in arrived["c"] + arrived["tap"]] == [26, 26]
    relayed = bytes.fromhex((B.mac + C.mac).replace(":", "")) + arrived["c"][0][12:]
    assert host.exchange("c", relayed) == {"b": [relayed]}
    host.wait_for_record("egress-log", event="accept", port="a", src_port=source, rule="egress")
    host.wait_for_record("ingress-log", event="accept", port="b", src_port=source, rule="ingress")

    assert host.reached("a", "b", UNSENDABLE, source_port=source) == set()
    host.wait_for_record("egress-log", event="drop", port="a", src_port=source)
    assert host.exchange("c", frames.udp(A._replace(mac=C.mac), B, REFUSED)) == {}


def test_all_act_on_one_flow_and_again_after_a_switch_restart():
    with lab(extensions=EXTENSIONS, settings=SETTINGS, desired=desired()) as host:
        assert_all_act(host, 5000)
        assert host.agent.cli("pipeline", "--check").returncode == 0
        before = host.contents()
        assert host.restart(config(reversed(EXTENSIONS), SETTINGS)) == 0

        host.box.restart_vswitchd()
        wait_until(lambda: host.contents() == before, "the flows, groups and meters to return")
        host.settle()
        assert_all_act(host, 5001)
        start = time.monotonic()
        arrived = host.exchange("a", [frames.udp(A, B, OPEN, payload=bytes(958))] * 100)
        assert 9 <= len(arrived["c"]) == len(arrived["tap"]) <= 11 + time.monotonic() - start


def test_every_load_order_gives_the_same_flows(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    from service_chain import Chain, ChainSettings, ServiceChain

    mirror = {"mirror": tomllib.loads(SETTINGS)["extension"]["mirror"]}
    settings = Config(extensions=("mirror", "log"), extension=mirror)
    functions = load_features(settings).functions()
    functions.append(ServiceChain(ChainSettings((Chain("a", "192.0.2.2/32", "c"),))))
    objects = read_documents([("state", json.dumps(desired()).encode())]).objects
    packages = {}
    for function in functions:
        module = type(function).__module__
        extension = module.endswith(
            ("dscp", "bandwidth", "mirror.functions", "log.functions", "chain")
        )
        packages.setdefault(module if extension else "built in", []).append(function)
    built_in = packages.pop("built in")
    assert len(packages) == 5

    # The manager reads its functions only through `Order`, so a few whole compiles will do.
    loads = [[*itertools.chain(*p), *built_in] for p in itertools.permutations(packages.values())]
    loads += [load[::-1] for load in loads]
    assert len({tuple(Order(load).functions) for load in loads}) == 1
    managers = [compiled(settings, load, objects) for load in loads[::47]]
    assert not any(manager.quarantine for manager in managers)
    assert len({frozenset(manager.compiler.flows) for manager in managers}) == 1


def test_two_extensions_on_one_port_both_act_whatever_its_port_security():
    """LP 2000046 and LP 1557620: in shared tables, one extension hid or deleted another's flows."""
    with lab(
        extensions=["mirror", "service-chain"], settings=SETTINGS, desired=desired(MARK)
    ) as host:
        for secured in (True, False, True):
            host.apply(desired(MARK, secured=secured))
            arrived = host.exchange("a", frames.udp(A, C, OPEN))
            assert {name: header(arrived[name][0], fields.IP_DSCP) for name in arrived} == {
                "c": 26,
                "tap": 26,
            }
            assert host.reached("a", "c", UNSENDABLE) == (set() if secured else {"c", "tap"})


def owned_flows(host):
    """The flows of each function's own tables. Those of stages and exits are the manager's."""
    flows = {}
    for flow in host.box.flows():
        table = int(flow.partition("table=")[2].partition(",")[0] or 0)
        flows.setdefault(table, []).append(flow)
    return {
        f"{function['name']}.{name}": flows.get(number)
        for function in host.agent.request("GET", "/v1/pipeline")["functions"]
        for number, name in zip(function["tables"], function["table_names"], strict=True)
    }


@pytest.mark.parametrize("name", ["service-chain", "log"])
def test_an_extension_comes_and_goes_under_traffic_and_rewrites_only_the_managers_links(name):
    without = [other for other in EXTENSIONS if other != name]
    with lab(extensions=without, settings=SETTINGS, desired=desired(MARK)) as host:
        a, b, c = (host.wires[port] for port in "abc")
        before = owned_flows(host)
        with (
            host.box.stream(
                a, c, lambda data: frames.udp(A, C, OPEN, payload=data), 200
            ) as allowed,
            host.box.stream(
                c, b, lambda data: frames.udp(C, B, REFUSED, payload=data), 100
            ) as denied,
        ):
            assert host.restart(config(EXTENSIONS, SETTINGS)) > 0
            during = owned_flows(host)
            allowed.wait(20)
            assert host.restart(config(without, SETTINGS)) > 0
            allowed.wait(20)
        assert allowed.lost == []
        assert denied.arrived == 0
        rewritten = {table for table in before if before[table] != during[table]}
        links = {table for table in before if table.endswith((".(exit)", ".discard", ".onward"))}
        assert set() < rewritten <= links
        assert owned_flows(host) == before
