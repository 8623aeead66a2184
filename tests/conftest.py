"""Fixtures for every test that needs a real switch."""

import pytest

from portwright.testing import Sandbox

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def sandbox():
    """A private Open vSwitch with no bridge yet."""
    with Sandbox() as box:
        yield box


@pytest.fixture
def agent(sandbox):
    """The real agent on `sandbox`, with default settings and no state."""
    running = sandbox.start_agent()
    yield running
    print(running.log)  # pytest shows this when the test has failed
