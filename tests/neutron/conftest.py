from functools import partial

import pytest

from portwright.neutron import source
from portwright.neutron.adapter import task
from portwright.neutron.report import port_status
from portwright.neutron.rpc import subscriptions
from portwright.neutron.sync import pacing

from . import server


@pytest.fixture
def running(tmp_path, monkeypatch):
    """`server.running`, with the source's pauses cut short."""
    monkeypatch.setattr(source, "_BEFORE_RESYNC", 0)
    monkeypatch.setattr(source, "_RETRY_REFUSED", 0.02)
    monkeypatch.setattr(pacing, "_PAUSES", (0.01, 0.02))
    monkeypatch.setattr(port_status, "_PAUSE_AFTER_FAILURE", 0.01)
    monkeypatch.setattr(subscriptions, "_LOOK_EVERY", 0.01)
    monkeypatch.setattr(subscriptions, "_OVERLAP", 0.01)
    monkeypatch.setattr(task, "_RESTART_PAUSES", (0.01, 0.01))
    return partial(server.running, tmp_path)
