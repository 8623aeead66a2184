"""Functions whose flows must not outlive the agent. This is not part of the public API."""

from .function import Function

# The agent writes such flows again at each round of drift repair, which is every two seconds.
HARD_TIMEOUT = 10


class Transient(Function):
    """A function whose flows the switch removes by itself once the agent stops renewing them.

    Its tables' misses stay, so packets then pass as if it were not there. It must never block.
    """
