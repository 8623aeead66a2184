"""`portwright explain` as an operator uses it. Its verdicts are also tested against the
evaluator, in `tests/functions`."""

import json

import pytest

from portwright.testing import AgentError, Sandbox
from tests.support.host import Host
from tests.support.states import B, R, allow, deny, group, many_rules, pairs, port, state

PAIR_MAC = "02:00:00:00:00:01"
INWARD = ("a", "--direction", "ingress", "--remote", R.ip)
OUTWARD = ("a", "--direction", "egress", "--remote", R.ip)


@pytest.fixture(scope="module")
def host():
    with Sandbox() as box:
        host = Host(box)
        host.load(
            group("web", allow("ingress", "tcp", 20, 25, id="[b]admin"), allow("egress")),
            group("ops", deny("ingress", "tcp", 23), tier="block", apply_to="all"),
            port("a", "web", **pairs("192.0.2.7", mac=PAIR_MAC)),
            port("b", "web", admin_state_up=False),
            port("c", "missing"),
            port("d", port_security_enabled=False),
            port("unplugged", "web", number=9),
            salvage=True,
        )
        yield host


def explain(host, *arguments):
    done = host.agent.cli("explain", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_json_names_the_deciding_tier_group_and_rule(host):
    def decided(number):
        answer = json.loads(explain(host, *INWARD, "--protocol", "tcp", "--port", number, "--json"))
        return [answer[key] for key in ("verdict", "tier", "group", "rule")]

    assert decided("22") == ["allow", "allow", "web", "[b]admin"]
    assert decided("23") == ["deny", "block", "ops", "#1"]
    assert decided("26") == ["deny", None, None, None]


def test_text_gives_the_reason_and_the_path_by_name(host):
    text = " ".join(explain(host, *INWARD, "--protocol", "6", "--port", "22", "--trace").split())
    assert "rule [b]admin of group web (tier allow) allows tcp ports 20-25 from anywhere" in text
    assert "ingress-firewall verdicts" in text
    assert "ingress-rules rules" in text
    assert text.endswith("The switch agrees: allow.")


@pytest.mark.parametrize(
    ("port_id", "direction", "protocol", "more", "verdict", "words"),
    [
        ("a", "egress", "udp", {"dst_port": 68}, "deny", "may not act as a DHCP server"),
        ("a", "egress", "udp", {"dst_port": 67, "local": "0.0.0.0"}, "allow", "DHCP is implicit"),
        ("a", "egress", "udp", {"local": B.ip}, "deny", "not one of the port's addresses"),
        ("a", "egress", "udp", {"local_mac": B.mac}, "deny", "not one of the port's MAC"),
        ("a", "egress", "udp", {"local_mac": PAIR_MAC}, "allow", "rule #2 of group web"),
        ("a", "ingress", "tcp", {"dst_port": 22, "local_mac": B.mac}, "deny", "none of the port"),
        ("a", "ingress", "icmp", {}, "deny", "no ingress rule of ops, web matches"),
        ("a", "ingress", "icmp", {"icmp_type": 135}, "allow", "neighbour and listener discovery"),
        ("a", "egress", "icmp", {"icmp_type": 134}, "deny", "router advertisements"),
        ("a", "egress", "icmp", {"icmp_type": 136, "icmp_code": 1}, "deny", "cannot be checked"),
        ("b", "egress", "udp", {}, "deny", "administratively down"),
        ("c", "egress", "udp", {}, "deny", "security group missing does not exist"),
        ("d", "ingress", "tcp", {"dst_port": 80}, "allow", "port security is off"),
        ("d", "ingress", "tcp", {"dst_port": 23}, "deny", "group ops (tier block) denies"),
        ("router", "ingress", "tcp", {"dst_port": 23}, "allow", "trusted"),
    ],
)
def test_each_kind_of_reason_is_put_in_words(
    host, port_id, direction, protocol, more, verdict, words
):
    remote = "2001:db8::7" if "icmp_type" in more else R.ip
    answer = host.explain(port_id, direction, protocol, remote, **more, trace=True)
    assert (answer["verdict"], answer["trace"]["verdict"]) == (verdict, verdict)
    assert words in answer["reason"]


def test_a_port_with_no_device_is_explained_by_its_policy(host):
    text = explain(host, "unplugged", *OUTWARD[1:], "--protocol", "gre", "--trace")
    assert text.startswith("allow")
    assert "The switch disagrees, and says deny: the port is not up" in " ".join(text.split())


def test_the_trace_says_when_the_switch_is_behind_the_policy(sandbox):
    host = Host(sandbox, "--deferred-rate", "1")
    host.agent.apply(state(group("g", *many_rules(1000)), port("a", "g")), wait=False)
    host.agent.wait_for("a", "provider")
    text = explain(host, *INWARD, "--protocol", "tcp", "--port", "10999", "--trace")
    assert text.startswith("allow")
    assert "disagrees, and says deny: the port has only its provider" in " ".join(text.split())


@pytest.mark.parametrize(
    ("protocol", "remote", "more", "cause"),
    [
        ("any", R.ip, {}, "a packet has one protocol"),
        ("tpc", R.ip, {}, "tpc"),
        ("tcp", "10.0.0.0/8", {}, "not the prefix"),
        ("tcp", "example.org", {}, "not an IP address"),
        ("tcp", R.ip, {"local": "::1"}, "different IP versions"),
        ("gre", R.ip, {"dst_port": 1}, "have ports"),
        ("tcp", R.ip, {"icmp_type": 1}, "does not go with tcp"),
        ("tcp", R.ip, {"dst_port": 65536}, "dst_port"),
        ("tcp", R.ip, {"local_mac": "fa:16"}, "local_mac"),
    ],
)
def test_a_question_that_describes_no_packet_is_refused(host, protocol, remote, more, cause):
    with pytest.raises(AgentError, match=cause) as refusal:
        host.explain("a", "ingress", protocol, remote, **more)
    assert refusal.value.status == 400


def test_bad_usage_exits_2_with_its_cause(host):
    for arguments, cause in (
        (("nobody", *INWARD[1:], "--protocol", "tcp"), "there is no port 'nobody'"),
        ((*INWARD, "--protocol", "any"), "one protocol"),
    ):
        done = host.agent.cli("explain", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr


def test_a_question_without_its_port_gets_a_warning(host):
    words = "explain", *INWARD, "--protocol", "6"
    assert "warning: without --port" in host.agent.cli(*words).stderr
    assert host.agent.cli(*words, "--port", "22").stderr == ""
