"""Watching and changing Open vSwitch's bridges and interfaces, and calling `ovs-vswitchd`."""

from .changes import Bridge
from .database import Database
from .jsonrpc import OvsdbError
from .replica import Interface
from .unixctl import appctl

__all__ = ["Bridge", "Database", "Interface", "OvsdbError", "appctl"]
