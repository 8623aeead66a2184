"""What a service manager and a monitoring system see of the agent."""

import os
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from portwright.agent.config import Config, load_config
from portwright.agent.errors import ConfigError
from portwright.agent.features.loading import load_features
from portwright.testing import wait_until
from tests.support.states import group, many_rules, port, state

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "deploy/portwright.toml"
_DERIVED = ("_bucket", "_sum", "_created")


def scrape(agent):
    families = text_string_to_metric_families(agent.request("GET", "/metrics"))
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_follow_ports_flows_repairs_and_errors(sandbox):
    agent = sandbox.start_agent("--deferred-rate", 1)
    agent.apply(state(group("big", *many_rules(900)), port("a", "big"), port("b")), wait=False)
    sandbox.add_wires(["a", "b"])
    agent.wait_for("a", "provider")
    agent.wait_for("b", "complete")
    now = scrape(agent)
    assert [now["portwright_ports", p] for p in ("provider", "complete", "error")] == [1, 1, 0]
    assert now["portwright_time_to_provider_seconds_count",] == 2
    assert now["portwright_time_to_complete_seconds_count",] == 1
    timeline = agent.port("b")["timeline"]
    took = timeline["complete"] - max(timeline["known"], timeline["plugged"])
    assert now["portwright_time_to_complete_seconds_sum",] == pytest.approx(took)
    assert 0 < now["portwright_queue_depth",] <= 901
    assert (now["portwright_repairs_total",], now["portwright_errors_total",]) == (0, 0)

    agent.request("POST", "/v1/apply?salvage=1&wait=1", state(port("a", "missing")))
    agent.wait()
    sandbox.ofctl("add-flow", sandbox.bridge, "priority=9999,actions=drop")
    wait_until(lambda: not any("=9999" in flow for flow in sandbox.flows()), "the repair")
    now = scrape(agent)
    assert (now["portwright_repairs_total",], now["portwright_errors_total",]) == (1, 1)
    assert sum(v for key, v in now.items() if key[0] == "portwright_flows") == len(sandbox.flows())
    documented = (ROOT / "docs/operations.md").read_text()
    names = {name.removesuffix("_count") for name, *_ in now if name.startswith("portwright")}
    assert [n for n in names if n not in documented and not n.endswith(_DERIVED)] == []


def test_only_metrics_are_on_the_network_and_only_if_asked_for(sandbox):
    def get(path):
        with sandbox.socket(socket.AF_INET, socket.SOCK_STREAM) as connection:
            connection.connect(("127.0.0.1", 9465))
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return b"".join(iter(lambda: connection.recv(65536), b"")).decode()

    agent = sandbox.start_agent()
    assert sandbox.run("ss", "-Hltn").stdout == ""
    agent.stop()
    sandbox.start_agent(config='metrics_listen = "127.0.0.1:9465"')
    assert "portwright_switch_connected 1.0" in get("/metrics")
    assert get("/v1/status").startswith("HTTP/1.0 404")


@pytest.mark.parametrize("address", ["9465", ":9465", "::1:9465", "127.0.0.1:0", "localhost:1"])
def test_a_listening_address_must_be_spelt_out(address):
    with pytest.raises(ConfigError, match="metrics_listen is like"):
        load_config(SAMPLE, metrics_listen=address)


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ('# rate\r[provider]\rmax_flows = "9"', "write it without quotes (at line 3)"),
        ('\nlog_level = "INFO"', "in lower case (at line 2)"),
        ("[uplinks]\r\npeer = {}", "did you mean 'peers'? (at line 2)"),
        ('bridge =\xa0"br0"', "not valid TOML: Invalid value (at line 1, column 9)"),
    ],
)
def test_a_slip_in_the_settings_is_named(text, ending, tmp_path):
    (path := tmp_path / "settings.toml").write_bytes(text.encode())
    with pytest.raises(ConfigError) as caught:
        load_config(path)
    assert str(caught.value).endswith(ending)


def test_the_watchdog_starves_while_the_reconciler_is_stuck(sandbox):
    path = str(sandbox.directory / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(60)
        env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "400000"}
        command = sys.executable, "-m", "portwright"
        process = sandbox.spawn(*command, "agent", "--datapath", sandbox.datapath, env=env)

        def wait_for(word):
            while word not in manager.recv(4096).decode().splitlines():
                pass

        def falls_silent():
            try:
                manager.recv(4096)
            except TimeoutError:
                return True

        wait_for("READY=1")
        assert sandbox.flows()
        sandbox.run(*command, "status")
        wait_for("WATCHDOG=1")

        os.kill(sandbox.switch_pid, signal.SIGSTOP)
        try:
            manager.settimeout(2)
            wait_until(falls_silent, "the watchdog to starve")
            sandbox.run(*command, "status")  # The process itself is well.
        finally:
            os.kill(sandbox.switch_pid, signal.SIGCONT)
        manager.settimeout(60)
        wait_for("WATCHDOG=1")
        process.terminate()
        wait_for("STOPPING=1")


def test_systemd_accepts_the_units(tmp_path):
    for unit in ROOT.glob("deploy/*.service"):
        text = unit.read_text().replace("/opt/portwright/bin/share", f"{ROOT}/deploy/share")
        text = text.replace("/opt/portwright/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    units = sorted(tmp_path.iterdir())
    assert len(units) == 3
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert result.returncode == 0
    assert "portwright" not in result.stderr


def test_the_agent_needs_no_capability(sandbox):
    command = sys.executable, "-m", "portwright"
    powerless = "setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"
    process = sandbox.spawn(*powerless, *command, "agent", "--datapath", sandbox.datapath)
    wait_until(lambda: not sandbox.run(*command, "status", check=False).returncode, "the agent")
    assert "CapEff:\t0000000000000000" in Path(f"/proc/{process.pid}/status").read_text()
    sandbox.run(*command, "apply", "-", input=msgspec.json.encode(state(port("a"))).decode())
    sandbox.add_wire("a")
    wait_until(lambda: "a: complete" in sandbox.run(*command, "status", "a").stdout, "the port")


def settings(kind, prefix=""):
    for field in msgspec.structs.fields(kind):
        if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            yield from settings(field.type, f"{prefix}{field.encode_name}.")
        else:
            yield prefix + field.encode_name


def test_the_sample_configuration_is_the_defaults_and_has_every_setting(tmp_path):
    assert msgspec.convert(tomllib.loads(SAMPLE.read_text()), Config) == Config()
    lines = SAMPLE.read_text().splitlines()
    enabled = tmp_path / "enabled.toml"
    enabled.write_text("\n".join(x[1:] if x[:1] == "#" and x[1:2] > " " else x for x in lines))
    config = load_config(enabled)
    wanted = set(settings(Config))
    for name in config.extensions:
        alone = msgspec.structs.replace(config, extensions=(name,), disabled_extensions=())
        own = (f for f in load_features(alone).functions() if f.name == f"egress-{name}")
        kinds = {function.settings_type for function in own}
        assert kinds
        wanted |= {key for kind in kinds for key in settings(kind, f"extension.{name}.")}

    def present(key):
        table = tomllib.loads(enabled.read_text())
        for step in key.split("."):
            table = table.get(step) if table is not None else None
        return table is not None

    assert sorted(key for key in wanted if not present(key)) == []
    page = (ROOT / "docs/configuration.md").read_text()
    assert sorted(key for key in wanted if f"`{key.rpartition('.')[2]}`" not in page) == []
