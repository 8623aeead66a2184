"""The connection log: for the ports that settings name, and for Neutron's log objects."""

from portwright.feature import Feature

from .functions import CONNECTION_LOG, LogSettings
from .security_groups import SecurityGroupLog

__all__ = ["ConnectionLog", "SecurityGroupLog"]


class ConnectionLog(Feature):
    """Logs accepted and dropped connections, with the rule that decided."""

    name = "log"
    functions = CONNECTION_LOG
    settings_type = LogSettings
