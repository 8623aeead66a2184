"""One switch and agent for each module. A test begins with `host.load`, which starts afresh."""

import pytest

from portwright.testing import Sandbox
from tests.support.host import Host


@pytest.fixture(scope="module")
def host():
    with Sandbox() as box:
        yield Host(box)
