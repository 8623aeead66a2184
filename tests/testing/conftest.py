import pytest

from portwright.testing import Sandbox


@pytest.fixture(params=[False, True], ids=["default", "rootless"])
def hub(request):
    """A sandbox whose bridge sends every frame to every other port, by either route."""
    with Sandbox(rootless=request.param) as box:
        box.add_bridge()
        box.ofctl("add-flow", box.bridge, "priority=0,actions=all")
        yield box
