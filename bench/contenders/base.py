"""What a scenario may ask of a contender."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from bench.workload import Group, Rule, Workload
from portwright.testing import Sandbox


class Contender(ABC):
    """Starts on an empty sandbox, makes the bridge, and knows of the network and the peer."""

    name: ClassVar[str]
    answers_dhcp: ClassVar[bool] = False
    """Whether it makes DHCP offers itself. For the others the peer does."""
    needs_ofports: ClassVar[bool] = False
    """Whether each device must ask for its number: 1 for the peer, and upward from there."""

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


class Agent(Contender):
    """A contender with a process on the host that keeps the flows up to date."""

    @property
    def pid(self) -> int:
        """That process, which is started last."""
        return self.pids[-1]

    @abstractmethod
    def prepare_client(self, workload: Workload) -> Callable[[], object]:
        """As `prepare`, by the fastest route that its users have for a large state."""

    @abstractmethod
    def prepare_rule(self, group: Group, rule: Rule, *, present: bool) -> Callable[[], object]:
        """As `prepare`, for adding one rule to a submitted group or removing it again."""
