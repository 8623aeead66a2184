import pytest

from .sysfs_tree import switchdev_nic


@pytest.fixture
def inside(sandbox):
    """Calls a function in the switch's namespaces."""
    return sandbox.call


@pytest.fixture
def nic(tmp_path):
    return switchdev_nic(tmp_path / "sys")
