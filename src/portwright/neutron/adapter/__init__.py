"""The public API with which a feature works under Neutron. It imports none of OpenStack.

`Feature.neutron = "module:Class"` names a subclass of `Adapter`.
"""

from portwright.agent.errors import ConfigError
from portwright.agent.retry import retry
from portwright.neutron.errors import Refused, Unreachable
from portwright.neutron.rpc.objects import Resource
from portwright.neutron.sync.port_binding import HostBinding, LocalPort, active_binding, segment_on

from .base import Adapter, Cast, Context, Event, Lookup, PortChanged, Push, Resync, StockSettings

__all__ = [
    "Adapter",
    "Cast",
    "ConfigError",
    "Context",
    "Event",
    "HostBinding",
    "LocalPort",
    "Lookup",
    "PortChanged",
    "Push",
    "Refused",
    "Resource",
    "Resync",
    "StockSettings",
    "Unreachable",
    "active_binding",
    "retry",
    "segment_on",
]
