from contextlib import closing

import pytest

from portwright.testing.resident import Resident

from .sysfs_tree import switchdev_nic


@pytest.fixture
def inside(sandbox):
    """Calls a function in the switch's namespaces."""
    with closing(Resident(sandbox.spawn)) as resident:
        yield resident


@pytest.fixture
def nic(tmp_path):
    return switchdev_nic(tmp_path / "sys")
