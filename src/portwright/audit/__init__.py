"""Questions about whole policies: what a change does, idle rules, who reaches whom. No I/O."""

from .differences import PortChange, port_changes
from .lint import Finding, lint
from .objects import ObjectChange, object_changes
from .reach import Reach, reach

__all__ = [
    "Finding",
    "ObjectChange",
    "PortChange",
    "Reach",
    "lint",
    "object_changes",
    "port_changes",
    "reach",
]
