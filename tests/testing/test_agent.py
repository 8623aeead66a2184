import re
from pathlib import Path

import pytest

from portwright.testing import AgentError, SandboxError

STATE = """
networks: [{id: net, created_at: 2026-01-01T00:00:00Z}]
ports: [{id: vm, network_id: net, mac_address: "fa:16:3e:00:00:01"}]
"""


def test_the_first_example_of_the_guide_passes():
    guide = Path(__file__).parents[2] / "docs/testing.md"
    example = re.search(r"```python\n(.*?)```", guide.read_text(), re.DOTALL)[1]
    assert "assert box.delivered" in example
    exec(example, {})


def test_an_agent_comes_back_with_its_state(agent, tmp_path):
    (tmp_path / "state.yaml").write_text(STATE)
    agent.apply(tmp_path / "state.yaml")
    killed = agent.pid
    agent.kill()
    assert agent.cli("status").returncode == 1
    agent.start()
    assert agent.pid != killed
    assert agent.wait_for("vm", "waiting")["id"] == "vm"
    agent.delete("ports", "vm")
    assert agent.port("vm") is None
    assert agent.stop() == 0


def test_a_refusal_carries_the_agents_answer(agent):
    with pytest.raises(AgentError) as refusal:
        agent.apply({"netwroks": []})
    assert refusal.value.status == 400
    assert "netwroks" in str(refusal.value.body["problems"])


def test_an_agent_that_cannot_start_shows_why(sandbox):
    with pytest.raises(SandboxError, match=r"(?s)exited with 2.*no_such_setting"):
        sandbox.start_agent(config="no_such_setting = 1")


def test_a_phase_that_never_comes_is_reported(agent):
    with pytest.raises(SandboxError, match="port 'vm' to be complete; it is None"):
        agent.wait_for("vm", "complete", timeout=0.05)
