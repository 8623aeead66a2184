"""`portwright pipeline` and `portwright flows`."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from portwright.pipeline import EGRESS, IPV4, NEXT, Function, Set, Table, fields, on_port
from tests.pipeline.lab import ROOT, config, install, lab, state, with_qos

MARKED = with_qos("a", {"type": "dscp_marking", "dscp_mark": 26})


class Remark(Function):
    name, direction = "remark", EGRESS
    table = Table(miss=NEXT)

    def port_flows(self, port):
        yield self.table.flow([on_port(port), IPV4], Set(fields.IP_DSCP, 1), NEXT)


class Careless(Function):
    name, direction = "careless", EGRESS
    table = Table(miss=NEXT)

    def port_flows(self, port):
        yield self.table.flow([on_port(port)], Set(fields.IP_TTL, 1), NEXT)


class Needy(Function):
    name, direction, needs = "needy", EGRESS, ("absent",)


class Plain:
    name = "plain"


@pytest.fixture
def offline(tmp_path):
    """Runs a command with these settings and this state, where no agent answers."""
    env = os.environ | {
        "PYTHONPATH": install(tmp_path, (Remark, Careless, Needy, Plain)),
        "PORTWRIGHT_SOCKET": str(tmp_path / "nobody.sock"),
    }

    def run(text, *flags, desired=None):
        (tmp_path / "agent.toml").write_text(text)
        (tmp_path / "state.json").write_text(json.dumps(desired))
        words = ("pipeline", "--config", "agent.toml", *flags, *(["state.json"] if desired else []))
        command = sys.executable, "-m", "portwright", *words
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def host():
    with lab(Remark, desired=MARKED) as running:
        yield running


def flows(host, *flags):
    return json.loads(host.agent.cli("flows", "--json", *flags).stdout)["flows"]


def test_the_pipeline_lists_functions_in_order_and_each_table_has_one(host):
    functions = json.loads(host.agent.cli("pipeline", "--json").stdout)["functions"]
    names = [function["name"] for function in functions]
    path = ["tagging", "egress-firewall", "dscp", "forwarding", "ingress-firewall", "input"]
    assert [name for name in names if name in path] == path
    tables = [number for function in functions for number in function["tables"]]
    assert len(tables) == len(set(tables))
    assert sum(function["flows"] for function in functions) == len(host.box.flows())
    assert re.search(
        r"egress +postfilter +dscp +\d+-\d+ +4 +Marks", host.agent.cli("pipeline").stdout
    )


def test_check_reports_the_running_agents_contention(host):
    result = host.agent.cli("pipeline", "--check")
    assert result.returncode == 1
    assert "dscp and remark (no order declared): both write ip_dscp" in result.stdout


def test_flows_have_names_and_counters(host):
    for _ in range(3):
        assert host.reached("a", "b") == {"b"}
    host.box.settle()
    lines = host.agent.cli("flows", "--function", "dscp", "--port", "a").stdout.splitlines()
    assert re.fullmatch(r"dscp\.marks \(table \d+\)", lines[0])
    assert lines[1].endswith(
        "port=a, eth_type=0x800 -> set ip_dscp=26, next  [3 packets, 126 bytes]"
    )
    assert len(lines) == 3


def test_every_flow_in_the_switch_is_shown_with_an_owner(host):
    host.exchange("tap", bytes.fromhex("ffffffffffff02000000000988b5") + bytes(46))
    host.box.settle()
    rows = flows(host)
    assert len(rows) == len(host.box.flows())
    assert all(row["function"] and row["owner"] for row in rows)
    assert not [row for row in rows if "reg" in row["match"] + row["actions"].replace("egress", "")]
    [learned] = (row for row in rows if row["owner"] == "learned")
    assert learned["match"] == "network=other, eth_dst=02:00:00:00:00:09"
    host.agent.delete("ports", "tap")  # What it taught goes with it.
    host.apply(MARKED)


def test_a_ports_flows_include_its_groups(host):
    assert {row["owner"] for row in flows(host, "--port", "b")} == {"port b", "group udp"}


@pytest.mark.parametrize("flag", ["--port", "--function"])
def test_flows_refuses_an_unknown_name(host, flag):
    result = host.agent.cli("flows", flag, "nonesuch")
    assert result.returncode != 0
    assert "'nonesuch'" in result.stderr


def test_check_with_no_agent_sees_the_flows_of_a_states_ports(offline):
    assert offline(config(["remark"]), "--check", desired=state()).returncode == 0
    result = offline(config(["remark"]), "--check", desired=MARKED)
    assert result.returncode == 1
    assert "both write ip_dscp" in result.stdout


def test_check_with_no_agent_finds_what_the_switch_would_refuse(offline):
    result = offline(config(["careless"]), "--check", desired=state())
    assert result.returncode == 1
    assert "function careless failed for port a" in result.stdout
    assert "nw_ttl needs a match on IPv4 or IPv6" in " ".join(result.stdout.split())


def test_check_finds_a_copy_to_a_port_that_does_not_exist(offline):
    session = '[extension.mirror]\nsessions = [{{port = "a", to = "{}"}}]'
    good, bad = (config(["mirror"], session.format(name)) for name in ("tap", "tpa"))
    assert offline(good, "--check", desired=state()).returncode == 0
    result = offline(bad, "--check", desired=state())
    assert result.returncode == 1
    assert "cannot copy to tpa: no such port is up" in result.stdout


@pytest.mark.parametrize(
    ("text", "desired", "message"),
    [
        (config(["needy"]), None, "needy needs absent, which is not loaded"),
        (config(["miror"]), None, "no extension named 'miror' is installed; there are: "),
        (config(["plain"]), None, "is not a subclass of portwright.pipeline.Function"),
        (config(["log"], "[extension.log]\nrat = 1"), None, "did you mean 'rate'?"),
        (
            config(["mirror"], '[extension.mirror]\nsessions = [{port = "a", to = "a"}]'),
            None,
            "[extension.mirror]: sessions[0]: port a cannot be mirrored to itself",
        ),
        ('[pipeline]\norder = [["dcsp"]]', None, "no function named 'dcsp' is loaded; did you"),
        ("", state(a={"network_id": "nowhere"}), "state.json"),
    ],
    ids=["need", "name", "class", "setting", "value", "order", "state"],
)
def test_bad_input_is_named(offline, text, desired, message):
    result = offline(text, desired=desired)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_default_extension_can_be_turned_off(offline):
    report = json.loads(offline('disabled_extensions = ["dscp"]', "--json").stdout)
    names = {function["name"] for function in report["functions"]}
    assert "egress-bandwidth" in names and "dscp" not in names


def test_the_picture_in_the_docs_is_current(offline):
    """`make picture` brings it up to date."""
    source = offline(config(["log", "mirror"]), "--dot").stdout
    assert (ROOT / "docs/pipeline.dot").read_text() == source
    drawn = {
        text.text for text in ElementTree.parse(ROOT / "docs/pipeline.svg").iterfind(".//{*}text")
    }
    labels = re.findall(r'label="(.*?)"', source)
    assert drawn == {line for label in labels for line in label.split("\\n")}
