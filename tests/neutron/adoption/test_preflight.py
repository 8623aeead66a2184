"""`preflight` on a real switch, with a stand-in for the Neutron server."""

import asyncio
import dataclasses

from msgspec.structs import replace

from portwright.agent.switch.requirements import cache_warning
from portwright.neutron.adoption import preflight
from tests.neutron.server import Server
from tests.support.stock_files import setup_of


def test_the_switchs_release_draws_a_warning_and_does_not_bar_the_move(sandbox, monkeypatch):
    monkeypatch.setattr(preflight, "Server", lambda _: Server())
    # This would change oslo's global settings for the tests that follow.
    monkeypatch.setattr(preflight, "keep_off_the_agents_queues", lambda _: None)
    sandbox.add_bridge()
    setup = setup_of()
    config = replace(setup.config, ovs_rundir=sandbox.rundir, datapath=sandbox.datapath)
    findings = asyncio.run(preflight.preflight(dataclasses.replace(setup, config=config), 60))
    expected = cache_warning(sandbox.appctl("version"), sandbox.datapath)
    assert findings.warnings == ([expected] if expected else [])
    assert (findings.unsupported, findings.changes) == ([], [])
