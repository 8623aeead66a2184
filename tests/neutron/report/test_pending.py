"""When the server is told that a port is up or down."""

import pytest

from portwright.neutron.report.pending import PendingReports
from tests.neutron.objects import HERE, Host, binding, group, level, network, port

ARRIVING = {
    "bindings": [binding("there"), binding(HERE, "INACTIVE")],
    "binding_levels": [level("there"), level(HERE)],
    "status": "ACTIVE",
}


def local(revision=1, **fields):
    return Host(network(), group(), port("a", revision, **fields)).desired.ports["a"]


def reports(pending, *observations):
    for phase, known in observations:
        pending.observe("a", phase, known)
    owed = ["down"] * len(pending.down) + ["up"] * len(pending.up)
    pending.down.clear()
    pending.up.clear()
    return owed


@pytest.mark.parametrize(
    ("report_up", "early", "late"), [("provider", ["up"], []), ("complete", [], ["up"])]
)
def test_a_new_port_is_reported_once_at_the_phase_that_is_set(report_up, early, late):
    pending = PendingReports(HERE, report_up)
    assert reports(pending, ("waiting", local()), ("provider", local())) == early
    assert reports(pending, ("complete", local())) == late
    assert reports(pending, ("complete", local(2, status="ACTIVE"))) == []


def test_a_replug_between_two_reports_is_down_and_then_up():
    pending, known = PendingReports(HERE, "provider"), local()
    reports(pending, ("complete", known))
    assert reports(pending, ("waiting", known), ("complete", known)) == ["down", "up"]


def test_a_migration_target_is_reported_when_complete_and_again_when_activated():
    pending = PendingReports(HERE, "provider")
    assert reports(pending, ("waiting", local(**ARRIVING)), ("provider", local(**ARRIVING))) == []
    assert reports(pending, ("complete", local(**ARRIVING))) == ["up"]
    assert reports(pending, ("complete", local(2, **ARRIVING))) == []
    assert reports(pending, ("complete", local(3))) == ["up"]


def rebound(*bindings):
    """A live port as each of these bindings is pushed. The server has set it down."""
    host = Host(network(), group(), port("a", status="ACTIVE"))
    host.desired.set_device("a", present=True)
    for revision, new in enumerate(bindings, 2):
        unbound = {"binding_levels": []} if "unbound" in str(new) else {}
        host.push(port("a", revision, bindings=[new], **unbound))
        host.sync()
        yield "complete", host.desired.ports["a"]


def test_a_migration_source_is_silent_until_the_migration_is_called_off():
    pending, away = PendingReports(HERE, "provider"), {"migrating_to": "there"}
    reports(pending, ("complete", local(status="ACTIVE")))
    *begun, called_off = rebound(
        binding(HERE, vif_type="unbound", profile=away), binding(HERE, profile=away), binding(HERE)
    )
    assert reports(pending, *begun) == []
    assert reports(pending, called_off) == ["up"]


def test_a_port_that_is_being_bound_elsewhere_is_not_reported_up():
    pending = PendingReports(HERE, "provider")
    reports(pending, ("complete", local(status="ACTIVE")))
    assert reports(pending, *rebound(binding("there", vif_type="unbound"))) == []


def test_a_replug_is_reported_though_a_failed_migration_has_left_its_mark():
    pending = PendingReports(HERE, "provider")
    known = local(bindings=[binding(HERE, profile={"migrating_to": "there"})])
    reports(pending, ("complete", known))
    assert reports(pending, ("waiting", known), ("complete", known)) == ["down", "up"]


@pytest.mark.parametrize("phase", ["error", "down", "waiting"])
def test_a_port_that_neutron_takes_for_active_is_reported_down_once(phase):
    pending, known = PendingReports(HERE, "provider"), local(status="ACTIVE")
    assert reports(pending, (phase, known)) == ["down"]
    assert reports(pending, (phase, known)) == []


def test_a_failed_report_is_owed_again_unless_it_is_out_of_date():
    pending = PendingReports(HERE, "provider")
    reports(pending, ("complete", local()))
    pending.failed(["a"], up=True)
    assert reports(pending) == ["up"]
    assert reports(pending, (None, None)) == ["down"]
    pending.failed(["a"], up=True)
    assert reports(pending) == []
