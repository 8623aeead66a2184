"""The feature API. A feature imports this, `portwright.pipeline` and `portwright.model`."""

from .base import Feature, Metric
from .context import Context
from .resources import SwitchPort
from .state import StateView, Version

__all__ = ["Context", "Feature", "Metric", "StateView", "SwitchPort", "Version"]
