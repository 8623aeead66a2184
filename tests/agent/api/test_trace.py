"""`trace` and its companions, on two real hosts. Each verdict is held against real packets."""

import json

import pytest

from portwright.testing import AgentError, Endpoint, Sandbox, frames, wait_until
from tests.pipeline import lab as pipeline
from tests.pipeline.test_together import MARK, SETTINGS, desired

WEB, DB = Endpoint("fa:16:3e:00:00:01", "192.0.2.1"), Endpoint("fa:16:3e:00:00:02", "192.0.2.2")


def state(mtu=1450, **db):
    def port(name, end, host):
        fields = {"mac_address": end.mac, "fixed_ips": [{"ip_address": end.ip}], "name": name}
        return fields | {"id": f"id-{name}", "network_id": "net", "binding:host_id": host}

    def tcp(direction, low, high):
        ports = {"port_range_min": low, "port_range_max": high}
        return {"direction": direction, "protocol": "tcp", **ports}

    segment = {"provider:network_type": "vxlan", "provider:segmentation_id": 7}
    return {
        "networks": [{"id": "net", "name": "app", "mtu": mtu, **segment}],
        "security_groups": [
            {"id": "out", "name": "clients", "security_group_rules": [tcp("egress", 1, 6000)]},
            {"id": "in", "security_group_rules": [tcp("ingress", 5432, 7000)]},
        ],
        "ports": [
            port("web", WEB, "one") | {"security_groups": ["out"], "device_id": "vm-1"},
            port("db", DB, "two") | {"security_groups": ["in"], **db},
        ],
    }


class Pair:
    def __init__(self, one, two):
        self.box, self.far = one, two
        addresses = dict(zip(("one", "two"), one.join(two).addresses, strict=True))
        peers = ", ".join(f'{name} = "{address}"' for name, address in addresses.items())
        self.agents = [
            box.start_agent(
                config=f'host = "{name}"\n[uplinks]\nlocal_ip = "{ip}"\npeers = {{{peers}}}'
            )
            for box, (name, ip) in zip((one, two), addresses.items(), strict=True)
        ]
        self.agent = self.agents[0]
        self.apply(state())
        self.web, self.db = one.add_wire("id-web"), two.add_wire("id-db")
        for agent, id_ in zip(self.agents, ("id-web", "id-db"), strict=True):
            agent.wait_for(id_, "complete")
        wait_until(lambda: self.passes(5432), "the tunnel")

    def apply(self, desired):
        for agent in self.agents:
            agent.apply(desired)

    def passes(self, number, sender=WEB):
        self.box.settle(), self.far.settle()
        return self.box.delivered(self.web, frames.tcp(sender, DB, number)) == {self.db}

    def trace(self, number, *more, on=0):
        words = "trace", WEB.ip, DB.ip, "--protocol", "tcp", "--port", str(number), "--json"
        return json.loads(self.agents[on].cli(*words, *more).stdout)


@pytest.fixture
def pair():
    with Sandbox() as one, Sandbox() as two:
        yield Pair(one, two)


def verdicts(answer):
    return answer["verdict"], [(hop["port"], hop["verdict"]) for hop in answer["hops"]]


def test_it_names_the_end_that_stops_the_packet_from_either_host(pair):
    for number, out, in_ in (
        (5432, "allow", "allow"),
        (22, "allow", "deny"),
        (6500, "deny", "allow"),
    ):
        whole = "allow" if pair.passes(number) else "deny"
        hops = [("id-web", out), (None, "allow"), ("id-db", in_)]
        assert verdicts(pair.trace(number)) == verdicts(pair.trace(number, on=1)) == (whole, hops)
    text = pair.agent.cli("trace", "vm-1", "db", "--protocol", "tcp", "--port", "22").stdout
    assert "stopped at port id-db (db) on two" in text
    assert "its groups include out (clients)" in text
    assert "Not checked: the switch and extensions of two" in text


def test_it_finds_a_forged_source_a_port_that_is_down_and_a_missing_device(pair):
    assert (pair.trace(5432)["warnings"], pair.trace(5432)["other_hosts"]) == ([], ["two"])
    assert not pair.passes(5432, WEB._replace(ip="192.0.2.77"))
    [warning] = wait_until(lambda: pair.trace(5432)["warnings"], "the drop to be counted")
    assert "anti-spoofing has dropped 1 of the packets of port id-web" in warning
    assert "192.0.2.77" in pair.trace(5432, "--source", "192.0.2.77")["hops"][0]["reason"]
    pair.apply(state(admin_state_up=False))
    assert not pair.passes(5432)
    assert "administratively down" in pair.trace(5432)["hops"][2]["reason"]
    pair.apply(state())
    pair.web.unplug()
    pair.agent.wait_for("id-web", "waiting")
    assert "no working interface" in pair.trace(5432)["hops"][0]["reason"]


def test_the_probe_finds_a_wrong_mtu_and_a_cut_underlay(pair):
    def health():
        result = pair.agent.cli("peers", "--json")
        [peer] = json.loads(result.stdout)["peers"]
        return result.returncode, peer["host"], peer["health"]["state"]

    assert health() == (0, "two", "ok")
    pair.apply(state(mtu=1451))
    assert health() == (1, "two", "mtu")
    assert "1501 bytes" in pair.trace(5432)["hops"][1]["reason"]
    pair.far.ofctl("add-flow", "br-phy", "priority=60000,actions=drop")
    assert not pair.passes(5432)
    answer = pair.trace(5432)
    assert answer["verdict"] != "allow"
    assert "underlay" in answer["hops"][1]["reason"]


def test_commands_take_a_tickets_words_and_show_names(pair):
    status = pair.agent.cli("status", WEB.mac).stdout
    assert all(word in status for word in ("vm-1", "net (app), vxlan 7", "out (clients)"))
    for words in (("flows", "--port", WEB.ip), ("binding", "web"), ("hits", "clients")):
        assert pair.agent.cli(*words).returncode == 0
    assert "belongs to host two" in pair.agent.cli("status", DB.ip).stderr
    ambiguous = pair.agent.cli("status", "id-")
    assert (ambiguous.returncode, "id-db (db)" in ambiguous.stderr) == (2, True)
    assert pair.agent.cli("delete", "port", "id-d").returncode == 2
    assert "removed 1 port" in pair.agent.cli("delete", "port", DB.ip).stdout


def test_learned_macs_and_connections_are_listed(pair):
    [connection] = json.loads(pair.agent.cli("connections", "web", "--json").stdout)["connections"]
    assert (connection["destination"], connection["dst_port"]) == (DB.ip, 5432)
    pair.apply(state(port_security_enabled=False, security_groups=[]))
    stranger = Endpoint("02:00:00:00:00:99", "192.0.2.99")
    pair.far.settle()
    pair.far.delivered(pair.db, frames.rarp(stranger))

    def behind(agent):
        rows = json.loads(agent.cli("macs", "app", "--json").stdout)["macs"]
        return [row["port"] or row["uplink"] for row in rows if row["mac"] == stranger.mac]

    assert wait_until(lambda: behind(pair.agents[1]), "the local MAC") == ["id-db"]
    assert wait_until(lambda: behind(pair.agent), "the remote MAC") == ["198.51.100.2"]


def test_a_misspelt_parameter_changes_nothing(agent):
    with pytest.raises(AgentError, match="no parameter 'dry-run'"):
        agent.request("POST", "/v1/apply?dry-run=1", state())
    assert agent.request("GET", "/v1/snapshot")["networks"] == []


def test_explain_says_what_each_extension_did():
    extensions = ["mirror", "service-chain"]
    with pipeline.lab(extensions=extensions, settings=SETTINGS, desired=desired(MARK)) as host:
        asked = "--protocol", "udp", "--port", str(pipeline.OPEN)
        ask = "explain", "a", "--direction", "egress", "--remote", pipeline.B.ip, *asked
        answer = json.loads(host.agent.cli(*ask, "--trace", "--json").stdout)
        assert host.reached("a", "b") == {"c", "tap"}
        assert answer["extensions"] == [
            "dscp sets ip_dscp to 26",
            "egress-mirror copies it to port tap",
            "service-chain redirects it to port c",
        ]
        assert (answer["trace"]["verdict"], answer["trace"]["agrees"]) == ("allow", True)
        assert answer["trace"]["path"][-1]["function"] == "service-chain"
        assert host.agent.cli("trace", "a", "b", *asked).stdout.startswith("unknown")
        assert host.agent.cli("trace", "a", "c", *asked).stdout.startswith("allow")
