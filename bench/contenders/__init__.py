"""The systems under test, behind one interface."""

from .base import Agent, Contender
from .floor import Floor, LateFloor, Normal
from .ovn import Ovn
from .portwright import Portwright

CONTENDERS: tuple[type[Contender], ...] = (Portwright, Ovn, Floor)

__all__ = ["CONTENDERS", "Agent", "Contender", "Floor", "LateFloor", "Normal", "Ovn", "Portwright"]
