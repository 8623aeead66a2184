"""When the server is told that a port is up or down."""

import pytest

from portwright.neutron.report.pending import Ledger

from .objects import HERE, Host, binding, group, level, network, port

ARRIVING = {
    "bindings": [binding("there"), binding(HERE, "INACTIVE")],
    "binding_levels": [level("there"), level(HERE)],
    "status": "ACTIVE",
}


def local(revision=1, **fields):
    return Host(network(), group(), port("a", revision, **fields)).projection.shown["a"]


def reports(ledger, *observations):
    for phase, known in observations:
        ledger.observe("a", phase, known)
    owed = ["down"] * len(ledger.down) + ["up"] * len(ledger.up)
    ledger.down.clear()
    ledger.up.clear()
    return owed


@pytest.mark.parametrize(
    ("report_up", "early", "late"), [("provider", ["up"], []), ("complete", [], ["up"])]
)
def test_a_new_port_is_reported_once_at_the_phase_that_is_set(report_up, early, late):
    ledger = Ledger(HERE, report_up)
    assert reports(ledger, ("waiting", local()), ("provider", local())) == early
    assert reports(ledger, ("complete", local())) == late
    assert reports(ledger, ("complete", local(2, status="ACTIVE"))) == []


def test_a_replug_between_two_reports_is_down_and_then_up():
    ledger, known = Ledger(HERE, "provider"), local()
    reports(ledger, ("complete", known))
    assert reports(ledger, ("waiting", known), ("complete", known)) == ["down", "up"]


def test_a_migration_target_is_reported_when_complete_and_again_when_activated():
    ledger = Ledger(HERE, "provider")
    assert reports(ledger, ("waiting", local(**ARRIVING)), ("provider", local(**ARRIVING))) == []
    assert reports(ledger, ("complete", local(**ARRIVING))) == ["up"]
    assert reports(ledger, ("complete", local(2, **ARRIVING))) == []
    assert reports(ledger, ("complete", local(3))) == ["up"]


def rebound(*bindings):
    """A live port as each of these bindings is pushed. The server has set it down."""
    host = Host(network(), group(), port("a", status="ACTIVE"))
    host.projection.set_device("a", present=True)
    for revision, new in enumerate(bindings, 2):
        unbound = {"binding_levels": []} if "unbound" in str(new) else {}
        host.push(port("a", revision, bindings=[new], **unbound))
        host.sync()
        yield "complete", host.projection.shown["a"]


def test_a_migration_source_is_silent_until_the_migration_is_called_off():
    ledger, away = Ledger(HERE, "provider"), {"migrating_to": "there"}
    reports(ledger, ("complete", local(status="ACTIVE")))
    *begun, called_off = rebound(
        binding(HERE, vif_type="unbound", profile=away), binding(HERE, profile=away), binding(HERE)
    )
    assert reports(ledger, *begun) == []
    assert reports(ledger, called_off) == ["up"]


def test_a_port_that_is_being_bound_elsewhere_is_not_reported_up():
    ledger = Ledger(HERE, "provider")
    reports(ledger, ("complete", local(status="ACTIVE")))
    assert reports(ledger, *rebound(binding("there", vif_type="unbound"))) == []


def test_a_replug_is_reported_though_a_failed_migration_has_left_its_mark():
    ledger = Ledger(HERE, "provider")
    known = local(bindings=[binding(HERE, profile={"migrating_to": "there"})])
    reports(ledger, ("complete", known))
    assert reports(ledger, ("waiting", known), ("complete", known)) == ["down", "up"]


@pytest.mark.parametrize("phase", ["error", "down", "waiting"])
def test_a_port_that_neutron_takes_for_active_is_reported_down_once(phase):
    ledger, known = Ledger(HERE, "provider"), local(status="ACTIVE")
    assert reports(ledger, (phase, known)) == ["down"]
    assert reports(ledger, (phase, known)) == []


def test_a_failed_report_is_owed_again_unless_it_is_out_of_date():
    ledger = Ledger(HERE, "provider")
    reports(ledger, ("complete", local()))
    ledger.failed(["a"], up=True)
    assert reports(ledger) == ["up"]
    assert reports(ledger, (None, None)) == ["down"]
    ledger.failed(["a"], up=True)
    assert reports(ledger) == []
