"""`get` exports what `apply` takes, and `digest` tells whether two hosts hold the same."""

import json

from portwright.testing import Sandbox
from tests.support.states import allow, group, port, state

SUBNET = "subnets", {"id": "v4", "network_id": "net", "cidr": "10.0.0.0/24"}
QOS = "qos_policies", {"id": "q", "rules": [{"type": "dscp_marking", "dscp_mark": 8}]}
WEB = group("web", allow("ingress", "tcp", 80))


def printed(agent, *words):
    result = agent.cli(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_an_export_gives_another_host_the_same_digest(agent, tmp_path):
    agent.apply(state(SUBNET, QOS, WEB, port("b", name="no"), port("a", "web", name="007")))
    (export := tmp_path / "export.yaml").write_text(printed(agent, "get", "all"))
    digest = printed(agent, "digest")
    assert printed(agent, "digest", export) == digest
    with Sandbox() as other_box:
        other = other_box.start_agent(config='host = "other"')
        printed(other, "apply", export)
        assert printed(other, "digest") == digest
        other.apply(state(group("web", allow("ingress", "tcp", 81))))
        ours, theirs = (json.loads(printed(each, "digest", "--json")) for each in (agent, other))
    assert ours["digest"] == digest.strip() != theirs["digest"]
    assert [k for k in ours["kinds"] if ours["kinds"][k] != theirs["kinds"][k]] == [
        "security_groups"
    ]


def test_objects_go_by_kind_and_by_id_or_name(agent):
    agent.apply(state(port("a", name="web"), port("b", name="twin"), port("c", name="twin")))
    ports = json.loads(printed(agent, "get", "port", "web", "c", "a", "--json"))["ports"]
    assert [each["id"] for each in ports] == ["a", "c"]
    assert json.loads(printed(agent, "get", "subnets", "--json")) == {"subnets": []}
    for words, status, cause in (
        (("port", "twin"), 1, "give an id: b, c"),
        (("network", "a"), 1, "there is no network 'a'"),
        (("prot",), 2, "not a kind of object"),
    ):
        result = agent.cli("get", *words)
        assert (result.returncode, result.stdout) == (status, "")
        assert cause in result.stderr


def test_every_command_warns_of_two_ports_with_one_address(agent, tmp_path):
    twins = state(port("a"), port("b", fixed_ips=[{"ip_address": "10.0.0.1"}]))
    (file := tmp_path / "twins.json").write_text(json.dumps(twins))
    for words in (("check", file), ("plan", file), ("apply", file), ("status",)):
        result = agent.cli(*words)
        assert result.returncode == 0
        assert "port 'a' also has 10.0.0.1" in result.stdout + result.stderr, words
