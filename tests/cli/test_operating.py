"""`status`, `plan`, `hits` and `report`, against the real agent."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from portwright.testing import frames, wait_until
from tests.support.states import (
    A,
    B,
    allow,
    deny,
    distant_port,
    group,
    many_rules,
    network,
    open_group,
    port,
    state,
)

PORTWRIGHT = (sys.executable, "-m", "portwright")
SSH = allow("ingress", "tcp", 22, id="ssh")


@pytest.fixture
def write(tmp_path):
    def write(*objects):
        path = tmp_path / "state.json"
        path.write_text(json.dumps(state(*objects)))
        return path

    return write


def said(agent, *words):
    result = agent.cli(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def answer(agent, *words):
    return json.loads(said(agent, *words, "--json"))


def plug(sandbox, agent, *ids):
    wires = sandbox.add_wires(ids)
    for id_ in ids:
        agent.wait_for(id_, "complete")
    return wires


def test_status_of_a_port_gives_the_cause_until_it_is_complete(sandbox):
    agent = sandbox.start_agent("--deferred-rate", 1)
    big = group("big", *many_rules(900))
    objects = big, port("a", "big", name="vm"), port("b", admin_state_up=False), distant_port("c")
    agent.apply(state(*objects, port("d")), wait=False)
    agent.wait_for("b", "down")
    assert "no working interface on br-int has external_ids:iface-id=a" in said(
        agent, "status", "a"
    )
    assert answer(agent, "status", "b")["cause"] == "the port has admin_state_up: false"
    assert "belongs to host elsewhere" in agent.cli("status", "c").stderr
    assert agent.cli("status", "nobody").returncode == 2

    sandbox.add_wires(["a", "d"])
    agent.wait_for("a", "provider")
    early = answer(agent, "status", "vm")
    assert (early["id"], early["total"], early["binding"]["vif_type"]) == ("a", 900, "ovs")
    assert 0 < early["pending"] <= 900
    assert "only its provider rules" in early["cause"]
    agent.wait_for("d", "complete")
    assert answer(agent, "status", "d")["cause"] is None
    events = [line.split() for line in said(agent, "status", "d").splitlines()[-3:]]
    assert [{"known", "plugged", "complete"} & set(words) for words in events] == [
        {"known"},
        {"plugged"},
        {"complete"},
    ]


def test_status_loads_no_library_and_agrees_with_the_parsed_form(sandbox, agent):
    agent.apply(state(port("a")))
    code = "import sys, portwright.cli as c; c.main(); print(*sys.modules, file=sys.stderr)"
    socket = sandbox.env["PORTWRIGHT_SOCKET"]
    result = sandbox.run(sys.executable, "-c", code, "status", "--socket", socket, "a", "--json")
    bare = sandbox.run(sys.executable, "-c", "import sys; print(*sys.modules)").stdout.split()
    loaded = set(result.stderr.split()) - set(bare)
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"portwright"}
    assert not loaded & {"asyncio", "portwright.model", "http.client", "importlib.metadata"}
    assert result.stdout == said(agent, "status", f"--socket={socket}", "a", "--json")


def test_watch_prints_each_change_and_outlives_the_agent(sandbox, agent, tmp_path):
    agent.apply(state(port("a")))
    log = tmp_path / "watched"
    watcher = sandbox.spawn(*PORTWRIGHT, "status", "a", "--watch", "--json", log=log)

    def seen():
        return [json.loads(line).get("phase") for line in log.read_text().split("\n")[:-1]]

    wait_until(lambda: seen() == ["waiting"], "the first status")
    sandbox.add_wire("a")
    wait_until(lambda: seen()[-1] == "complete", "the change")
    agent.stop()
    wait_until(lambda: seen()[-1] is None, "word that the agent is away")
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait(60) == 130


def test_apply_shows_progress_on_a_terminal(sandbox, write):
    sandbox.start_agent("--deferred-rate", 1)
    ours, theirs = pty.openpty()
    path = write(group("big", *many_rules(900)), port("a", "big"))
    options = {"stderr": theirs, "env": {"TERM": "xterm"}}
    process = sandbox.spawn(*PORTWRIGHT, "apply", path, "--wait", **options)
    os.close(theirs)
    shown = b""
    while b"to go" not in shown:
        shown += os.read(ours, 4096)
    assert process.poll() is None
    assert b"loading rules" in shown
    process.kill()
    os.close(ours)


def test_plan_counts_the_flows_that_apply_then_changes(sandbox, agent, write):
    from_web = allow("ingress", "tcp", 5432, remote_group_id="web")
    agent.apply(state(group("web", SSH), group("db", from_web), port("a", "web"), port("b", "db")))
    plug(sandbox, agent, "a", "b")
    sandbox.add_wire("d")
    path = write(
        group("web", allow("ingress", "tcp", 20, 23)),
        group("base", deny("ingress", "tcp", 21), tier="hardening", apply_to="all"),
        distant_port("c", "web"),
        port("d", "db"),
    )
    before = sandbox.flows()
    planned = answer(agent, "plan", path)
    assert sandbox.flows() == before
    assert agent.port("d") is None

    ports = {change.pop("port"): change for change in planned["ports"]}
    assert ports["a"] == {
        "gains": ["ingress tcp ports 20, 23 from any IPv4 address"],
        "losses": [],
        "notes": [],
    }
    assert ports["b"]["gains"] == ["ingress tcp port 5432 from 10.0.0.3 (c)"]
    assert ports["d"]["notes"] == ["is new on this host"]
    assert "c" not in ports

    said(agent, "apply", path, "--wait")
    agent.wait_for("d", "complete")
    old, new = (dict(f.split(" actions=") for f in flows) for flows in (before, sandbox.flows()))
    happened = {
        "added": len(new.keys() - old.keys()),
        "changed": sum(old[key] != new[key] for key in old.keys() & new.keys()),
        "removed": len(old.keys() - new.keys()),
    }
    assert all(happened.values())
    assert {fate: sum(f[fate] for f in planned["flows"]) for fate in happened} == happened
    assert said(agent, "plan", path) == "Nothing would change.\n"


def test_plan_refuses_what_apply_would_and_shows_a_prune(agent, write):
    agent.apply(state(group("web", SSH), port("a", "web")))
    for bad in (
        port("b", "missing"),
        port("b", **{"binding:vif_type": "ovs", "binding:vif_details": {"port_filter": 7}}),
    ):
        planned, applied = (agent.cli(verb, write(bad)) for verb in ("plan", "apply"))
        assert (planned.returncode, planned.stderr) == (2, applied.stderr)
    text = said(agent, "plan", write(), "--prune")
    assert "- port a\n" in text
    assert "loses ingress tcp port 22 from any IPv4 address" in text


def test_check_exits_by_validity_and_strictness(write):
    def check(*words):
        result = subprocess.run([*PORTWRIGHT, "check", "--json", *words], capture_output=True)
        return result.returncode, json.loads(result.stdout)

    path = write(group("web", SSH))
    status, report = check(path, "--strict")
    assert (status, [(f["kind"], f["line"]) for f in report["findings"]]) == (
        1,
        [("world-open", 1)],
    )
    assert check(path, "--strict", "--ignore", "world-open")[0] == 0
    status, report = check(write(port("a", "missing")))
    assert (status, report["valid"], report["problems"][0]["id"]) == (2, False, "a")


def test_hits_counts_real_packets_and_lists_idle_rules(sandbox, agent):
    rules = SSH, allow("ingress", "tcp", 80, 90, id="web"), deny("ingress", "tcp", 85, id="not-85")
    rules += (allow("ingress", "udp", 53, id="idle"),)
    unused = group("unused", allow("ingress", id="absent"))
    agent.apply(state(open_group(), group("g", *rules), unused, port("a", "open"), port("b", "g")))
    a, b = plug(sandbox, agent, "a", "b")
    sandbox.settle()
    for number, receivers in ((22, {b}), (80, {b}), (89, {b}), (85, set())):
        assert sandbox.delivered(a, frames.tcp(A, B, number, 5000)) == receivers
    assert sandbox.delivered(b, frames.tcp(B, A, 5000, 22, flags="SA", ack=1)) == {a}
    sandbox.settle()
    agent.stop()
    agent.start()

    counted = {rule["rule"]: rule["packets"] for rule in answer(agent, "hits", "g")["rules"]}
    assert counted == {"ssh": 2, "web": 2, "not-85": 1, "idle": 0}
    assert [rule["rule"] for rule in answer(agent, "hits", "g", "--never")["rules"]] == ["idle"]
    assert said(agent, "hits", "unused").endswith("1 rule: 0 never hit, 1 not in the switch\n")
    assert agent.cli("hits", "missing").returncode == 2


def test_hostile_names_stay_text_in_every_output(sandbox, agent, write, tmp_path):
    name = "<script>x</script>\"'\x1b[2J[bold red]{0}%s\u202e\x9b\nnext"
    rule = allow("ingress", "tcp", 22, id=name, remote_group_id=name)

    def objects(*rules):
        on = {"network_id": name, "name": f"{name}!"}
        return network(name), group(name, *rules), port(name, name, number=1, **on)

    said(agent, "apply", write(*objects(rule)), "--wait")
    path = write(*objects(rule, allow("ingress", id=f"{name}2")))
    exported = tmp_path / "exported.json"
    exported.write_text(json.dumps({"id": name, "name": name, "rules": [rule, {"id": name}]}))
    question = ("--direction", "ingress", "--protocol", "tcp", "--port", 22, "--remote", A.ip)
    for words in (
        ("status",),
        ("status", name),
        ("status", f"{name}?"),
        ("plan", path),
        ("check", path),
        ("hits",),
        ("hits", "--json"),
        ("import", exported),
        ("explain", name, *question),
        ("delete", "network", name),
        ("report", "-o", "-"),
    ):
        result = agent.cli(*words)
        text = result.stdout + result.stderr
        assert "[bold red]{0}%s" in text, (words, text)
        assert text.replace("\n", "").isprintable(), words
        assert "\nnext" not in text, words
    assert "<script" not in text
    assert agent.log.replace("\n", "").isprintable()


def test_completion_knows_every_command_and_its_options():
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        env = os.environ | words | {"_PORTWRIGHT_COMPLETE": "complete_bash"}
        return subprocess.run(PORTWRIGHT, env=env, capture_output=True, text=True).stdout.split()

    assert {"plan", "plug"} <= set(completed("portwright pl"))
    assert completed("portwright status --w") == ["--watch"]
    assert completed("portwright explain a --direction i") == ["ingress"]
