"""A state folder that cannot be written to is named as the cause."""

import sys

import pytest

from tests.support.states import port, state

POWERLESS = "setpriv", "--bounding-set=-all", "--inh-caps=-all"


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("cause", ["read-only file system", "no permission to write"])
def test_the_agent_says_why_it_cannot_keep_its_state(sandbox, has_store, cause):
    folder = sandbox.directory / "state"
    folder.mkdir()
    if has_store:
        agent = sandbox.start_agent()
        agent.apply(state(port("a")))
        agent.stop()
    if cause == "read-only file system":
        sandbox.run("mount", "--bind", "--read-only", folder, folder)
    else:
        folder.chmod(0o500)
    command = sys.executable, "-m", "portwright", "agent", "--datapath", sandbox.datapath
    result = sandbox.run(*POWERLESS, *command, check=False)
    folder.chmod(0o700)
    assert result.returncode == 1
    assert cause in result.stderr and str(folder) in result.stderr
