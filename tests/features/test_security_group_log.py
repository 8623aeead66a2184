"""Neutron's log objects, from state files and from the adapter, on real packets."""

import re

import pytest

from portwright.features.log.neutron import LogAdapter
from portwright.features.log.objects import Log
from portwright.testing import frames, wait_until
from tests.neutron import objects as neutron
from tests.pipeline.lab import OPEN, REFUSED, A, B, lab, state
from tests.support.stock_files import setup_of

LINE = r"\[-\] action=(\w+) project_id=(\S*) log_resource_ids=(\[.*?\]) vm_port=(\S+) pkt=(.*)"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    file = tmp_path_factory.mktemp("log") / "connections.log"
    settings = f'[extension.security-group-log]\nfile = "{file}"\nrate = 1\nburst = 20'
    with lab(settings=settings) as running:
        running.file = file
        wait_until(file.exists, "the log file")
        yield running


def set_logs(host, *logs):
    """`b` is also in the group `wide`, which allows some of what `udp` does, and more."""
    desired = state(b={"security_groups": ["udp", "wide"], "project_id": "blue"})
    rule = {"direction": "ingress", "protocol": "udp", "port_range_min": 1500}
    wide = {"id": "wide", "security_group_rules": [rule | {"port_range_max": 1600}]}
    desired["security_groups"].append(wide)
    marker = {"id": "marker", "target_id": "far", "event": "DROP"}
    host.agent.apply(desired | {"logs": [marker, *logs]}, prune=True)
    host.settle()


def logged(host, source):
    """The first four fields of the lines about one source port, once the log has caught up."""

    def lines(number):
        found = re.findall(LINE, host.file.read_text())
        return [line[:4] for line in found if f" sport={number} " in line[4]]

    before = len(lines(source + 1000))
    host.reached("tap", "far", REFUSED, source_port=source + 1000)
    wait_until(lambda: len(lines(source + 1000)) > before, "the marker's line")
    return lines(source)


def test_a_log_changes_no_verdict_and_a_connection_gives_one_line(host):
    """LP 1787106, LP 1782576."""
    set_logs(host, {"id": "all", "project_id": "blue"}, {"id": "off", "enabled": False})
    for _ in range(3):
        assert host.reached("a", "b", source_port=5001) == {"b"}
        assert host.reached("b", "a", 5001, source_port=OPEN) == {"a"}
    assert host.reached("a", "b", REFUSED, source_port=5001) == set()
    assert logged(host, 5001) == [(action, "blue", "['all']", "b") for action in ("ACCEPT", "DROP")]
    assert f"pkt=src={A.ip} dst={B.ip} sport=5001 dport={OPEN}; " in host.file.read_text()
    assert host.records("ingress-group-log") == []


def test_a_groups_log_has_what_its_rules_match_whichever_group_decided_and_every_drop(host):
    set_logs(host, {"id": "w", "resource_id": "wide"})
    assert host.reached("a", "b", 1500, source_port=5002) == {"b"}
    assert host.reached("a", "b", OPEN, source_port=5002) == {"b"}
    assert host.reached("a", "b", REFUSED, source_port=5002) == set()
    assert logged(host, 5002) == [("ACCEPT", "", "['w']", "b"), ("DROP", "", "['w']", "b")]


def test_a_log_stops_when_it_is_disabled_and_its_file_may_be_rotated(host):
    log = {"id": "out", "target_id": "a", "event": "ACCEPT"}
    set_logs(host, log)
    host.file.rename(host.file.with_suffix(".1"))
    host.file.touch()
    assert host.reached("a", "b", source_port=5003) == {"b"}
    assert logged(host, 5003) == [("ACCEPT", "", "['out']", "a")]
    set_logs(host, log | {"enabled": False})
    assert host.reached("a", "b", source_port=5004) == {"b"}
    assert logged(host, 5004) == []


def test_a_flooded_port_does_not_silence_another(host):
    set_logs(host, {"id": "drops", "resource_id": "udp", "event": "DROP"})
    host.exchange("a", [frames.udp(A, B, REFUSED + n, source_port=5005) for n in range(500)])
    assert host.reached("a", "c", REFUSED, source_port=5005) == set()
    ports = [line[3] for line in logged(host, 5005)]
    assert 10 <= ports.count("b") < 200
    assert ports.count("c") == 1


def test_an_invalid_log_harms_only_itself_and_shows_on_its_port(host):
    set_logs(host, {"id": "good", "target_id": "b", "event": "ACCEPT"})
    invalid = {"logs": [{"id": "odd", "target_id": "b", "event": "SOME"}]}
    host.agent.request("POST", "/v1/apply?wait=1&salvage=1", invalid)
    host.settle()
    assert host.reached("a", "b", source_port=5006) == {"b"}
    assert logged(host, 5006) == [("ACCEPT", "", "['good']", "b")]
    assert "log odd logs nothing" in host.agent.port("b")["warnings"][0]


def test_without_a_file_the_lines_reach_the_agents_log_at_any_level():
    """LP 1781372."""
    with lab(settings='log_level = "error"') as host:
        set_logs(host, {"id": "all", "target_id": "b"})
        numbers = iter(range(5000, 60_000))

        def is_logged():
            assert host.reached("a", "b", source_port=next(numbers)) == {"b"}
            return "action=ACCEPT" in host.agent.log

        wait_until(is_logged, "a line")


def test_the_stock_settings_become_the_features():
    section = {"rate_limit": 5000, "local_output_log_base": "/var/log/sg.log"}
    setup = setup_of(extensions="log", sections={"network_log": section})
    assert setup.stock.unsupported() == setup.stock.no_effect() == []
    expected = {"rate": 1000, "burst": 25, "file": "/var/log/sg.log"}
    assert setup.config.extension["security-group-log"] == expected
    assert "log" not in setup.config.extensions


class WithoutSettings(LogAdapter):
    def settings(self):
        return {}


def log(id_, **fields):
    usual = {"resource_type": "security_group", "project_id": "ours", "event": "ALL"}
    return neutron.resource("Log", id_, **usual | fields)


def test_neutrons_logs_are_stored_if_they_cover_a_port_here():
    """LP 1787119, LP 1939558."""
    host = neutron.Host(
        *(neutron.network(), neutron.group(), neutron.port("vm", project_id="ours")),
        log("project"),
        log("admins", project_id="admin", resource_id="web"),
        log("elsewhere", target_id="another"),
        log("alien", project_id="other"),
        log("fwaas", resource_type="firewall_group"),
        features=[WithoutSettings],
    )
    assert set(host.state.of_kind("logs")) == {"project", "admins"}
    host.push(log("admins"), deleted=True)
    host.push(log("odd", event="SOME"), log("project", enabled=False))
    host.sync()
    logs = dict(host.state.of_kind("logs"))
    assert "SOME" in logs.pop("odd").fault
    assert logs == {"project": Log("project", project_id="ours", enabled=False)}
    assert host.state.ports["vm"].fault is None
