"""What a scenario may ask of a contender."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from bench.workload import Workload
from portwright.testing import Sandbox


class Contender(ABC):
    """Starts on an empty sandbox, makes the bridge, and knows of the network and the peer."""

    name: ClassVar[str]
    answers_dhcp: ClassVar[bool] = False
    """Whether it makes DHCP offers itself. For the others the peer does."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.pids: list[int] = []
        """Its processes, besides the switch."""

    @abstractmethod
    def prepare(self, workload: Workload) -> Callable[[], object]:
        """Encode a workload, and return the call that submits it. Only that call is timed."""

    @abstractmethod
    def wait(self) -> None:
        """Return once it has done all that it can with what was submitted and plugged."""
