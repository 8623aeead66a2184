"""Commands to a real `ovs-vswitchd`."""

import pytest

from portwright.ovsdb import OvsdbError, appctl


def test_output_is_that_of_ovs_appctl(sandbox, run):
    sandbox.add_bridge("br0")
    output = run(appctl(sandbox.rundir, "fdb/show", "br0"))
    assert output.rstrip() == sandbox.appctl("fdb/show", "br0") != ""


def test_a_failure_names_command_and_cause(sandbox, run):
    sandbox.add_bridge("other")  # The switch knows this command only once it is configured.
    with pytest.raises(OvsdbError, match="fdb/show: no such bridge"):
        run(appctl(sandbox.rundir, "fdb/show", "br0"))


def test_the_pid_file_says_which_socket(sandbox, run):
    rundir = sandbox.directory / "other"
    rundir.mkdir()
    (rundir / "ovs-vswitchd.pid").write_text("7\n")
    (rundir / "ovs-vswitchd.6.ctl").symlink_to(sandbox.rundir / "ovsdb-server.ctl")
    (rundir / "ovs-vswitchd.7.ctl").symlink_to(sandbox.rundir / "ovs-vswitchd.ctl")
    assert run(appctl(rundir, "version")).startswith("ovs-vswitchd")


def test_a_stale_pid_file_and_socket_are_passed_over(sandbox, run):
    (sandbox.rundir / "ovs-vswitchd.pid").write_text("0\n")
    (sandbox.rundir / "ovs-vswitchd.0.ctl").touch()
    assert "Open vSwitch" in run(appctl(sandbox.rundir, "version"))


def test_no_switch_is_named_as_such(tmp_path, run):
    with pytest.raises(OvsdbError, match="no ovs-vswitchd answers in"):
        run(appctl(tmp_path, "version"))
