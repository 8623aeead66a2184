"""All that the manager knows about each action: its checks, its OpenFlow form and its text.

To add an action, declare its value in `pipeline/actions.py` and give it a class in the module for
its kind. The class registers itself when that module is imported.
"""

from . import conntrack, delivery, fields, jumps, notes, rates, stage_only  # noqa: F401
from .base import check_actions, describe_actions, first_unmet, flattened, link_actions, type_of

__all__ = [
    "check_actions",
    "describe_actions",
    "first_unmet",
    "flattened",
    "link_actions",
    "type_of",
]
