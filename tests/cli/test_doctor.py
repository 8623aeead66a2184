"""`doctor`, on a private switch that is broken in one way at a time."""

import json
import sys

import pytest

from portwright.agent.switch.requirements import cache_warning
from portwright.cli.host_checks import judge_features, judge_version
from tests.support.states import port, state


def doctor(sandbox, settings=""):
    path = sandbox.directory / "doctor.toml"
    path.write_text(settings)
    words = "-m", "portwright", "doctor", "--json", "--config", path
    result = sandbox.run(sys.executable, *words, check=False)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == any(check["result"] == "failed" for check in checks.values())
    assert all(bool(check["remedy"]) == (check["result"] != "ok") for check in checks.values())
    return checks


def faults(checks):
    """Leaves out the one check that depends on the machine's patch release of Open vSwitch."""
    results = {name: check["result"] for name, check in checks.items() if name != "flow cache"}
    return {name: result for name, result in results.items() if result != "ok"}


def test_a_healthy_host_passes_and_is_left_as_it_was(sandbox, agent):
    before = sandbox.flows()
    checks = doctor(sandbox)
    assert faults(checks) == {}
    assert {"version", "datapath", "bridge", "features", "openflow", "agent"} <= checks.keys()
    assert sandbox.flows() == before


def test_a_closed_port_is_named_with_its_cause_and_nothing_else(sandbox, agent):
    agent.request("POST", "/v1/apply?wait=1&salvage=1", state(port("a", "absent")))
    found = doctor(sandbox)["agent"]["found"]
    assert found.startswith("port a is closed: ")
    assert ("absent" in found, "quarantine" in found) == (True, False)


def test_each_fault_is_named(sandbox):
    sandbox.add_bridge()
    sandbox.vsctl("set", "Bridge", sandbox.bridge, "fail_mode=standalone", "protocols=OpenFlow10")
    uplinks = '[uplinks]\nlocal_ip = "192.0.2.1"\nbridge_mappings = { physnet1 = "br-ex" }'
    assert faults(doctor(sandbox, uplinks)) == {
        "tunnel address": "failed",
        "bridge": "warning",
        "openflow": "warning",
        "physical network physnet1": "failed",
        "agent": "warning",
    }
    found = faults(doctor(sandbox, 'datapath = "system"\nextensions = ["nonesuch"]'))
    assert [found[name] for name in ("settings", "datapath", "bridge")] == ["failed"] * 3
    assert "did you mean 'bridge'" in doctor(sandbox, 'brigde = "x"')["settings"]["found"]


def test_a_switch_that_is_away_or_forbidden_and_an_open_directory(sandbox):
    def told(*prefix, rundir):
        words = "-m", "portwright", "doctor", "--ovs-rundir", rundir
        return sandbox.run(*prefix, sys.executable, *words, check=False).stdout

    (folder := sandbox.directory / "state").mkdir()
    folder.chmod(0o777)
    text = told(rundir=sandbox.directory)
    assert "remedy: start it with `systemctl start openvswitch-switch`" in text
    assert f"remedy: chmod o-w {folder}" in text
    (sandbox.rundir / "db.sock").chmod(0)
    text = told("setpriv", "--bounding-set=-all", "--inh-caps=-all", rundir=sandbox.rundir)
    assert "Permission denied\n         remedy: run as root" in text


def test_an_old_version_and_a_missing_feature_are_noticed(sandbox):
    assert judge_version("ovs-vswitchd (Open vSwitch) 3.0.1").result == "warning"
    old = judge_version("ovs-vswitchd (Open vSwitch) 2.17.9")
    assert (old.result, "flow monitor" in old.found) == ("failed", True)
    assert judge_version("ovs-vswitchd (Open vSwitch) 3.10.0").result == "ok"
    sandbox.add_bridge()
    listing = sandbox.appctl("dpif/show-dp-features", sandbox.bridge)
    lacking = judge_features(listing.replace("CT orig tuple: Yes", "CT orig tuple: No"))
    assert (lacking.result, lacking.found) == ("failed", "the datapath lacks CT orig tuple")


@pytest.mark.parametrize(
    ("release", "fixed_in"),
    [
        *(("3.0.4", "3.0.5"), ("3.1.0", "3.1.3"), ("3.1.2-4.el9", "3.1.3")),
        *((release, None) for release in ("3.0.5", "3.1.3", "3.1.10", "3.2.0", "3.10.0", "")),
    ],
)
def test_only_userspace_releases_without_the_cache_fix_draw_a_warning(release, fixed_in):
    text = f"ovs-vswitchd (Open vSwitch) {release}"
    warning = cache_warning(text, "netdev")
    assert f"{fixed_in} has the fix" in warning if fixed_in else warning is None
    assert cache_warning(text, "system") is None


def test_the_flow_cache_is_judged_by_the_running_switchs_release_and_datapath(sandbox):
    sandbox.add_bridge()
    check = doctor(sandbox).get("flow cache", {})
    assert check.get("found") == cache_warning(sandbox.appctl("version"), sandbox.datapath)
    assert check.get("result") != "failed"
    assert "flow cache" not in doctor(sandbox, 'datapath = "system"')


def test_hardware_offload_draws_a_warning_on_the_kernels_datapath(sandbox):
    assert "offload" not in doctor(sandbox, 'datapath = "system"')
    sandbox.vsctl("--no-wait", "set", "Open_vSwitch", ".", "other_config:hw-offload=true")
    assert "replies" in doctor(sandbox, 'datapath = "system"')["offload"]["found"]


def test_it_checks_the_bridge_that_the_agent_was_started_on(sandbox):
    sandbox.start_agent("--bridge", "br-other")
    checks = doctor(sandbox)
    assert faults(checks) == {}
    assert checks["bridge"]["found"] == "br-other is in secure fail mode"


def test_settings_of_an_extension_that_is_not_loaded_get_a_warning(sandbox):
    section, warning = "[extension.log]\nrate = 1", "[extension.log] has no effect"
    assert warning in sandbox.start_agent(config=section).log
    assert warning in doctor(sandbox, section)["settings"]["found"]
    assert faults(doctor(sandbox, f'extensions = ["log"]\n{section}')) == {}
