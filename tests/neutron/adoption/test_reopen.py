"""`release --finish`. The test removes the closing flow, as the stock agent would."""

import sys

from portwright.testing import wait_until
from tests.neutron.adoption.test_adopt import files


def test_it_keeps_changing_an_interface_until_the_bridge_is_open(sandbox):
    sandbox.start_agent().stop()
    sandbox.add_wire("guest")
    release = (sys.executable, "-m", "portwright", "release", *files(sandbox))
    sandbox.run(*release)
    late = sandbox.run(*release, "--finish", "--timeout", "1", check=False)
    assert (late.returncode, "still closed" in late.stderr) == (1, True)

    def notes():
        return sandbox.vsctl("get", "Interface", "br-int", "external_ids")

    finishing = sandbox.spawn(*release, "--finish")
    wait_until(lambda: "portwright" in notes(), "a change for the stock agent to notice")
    assert finishing.poll() is None
    sandbox.ofctl("del-flows", "br-int")
    assert finishing.wait(60) == 0
    assert "portwright" not in notes()
