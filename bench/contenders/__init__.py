"""The systems under test, behind one interface."""

from .base import Contender
from .floor import Floor
from .ovn import Ovn
from .portwright import Portwright

CONTENDERS: tuple[type[Contender], ...] = (Portwright, Ovn, Floor)

__all__ = ["CONTENDERS", "Contender", "Floor", "Ovn", "Portwright"]
