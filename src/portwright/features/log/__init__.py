"""The connection log."""

from portwright.feature import Feature

from .functions import CONNECTION_LOG, LogSettings


class ConnectionLog(Feature):
    """Logs accepted and dropped connections, with the rule that decided."""

    name = "log"
    functions = CONNECTION_LOG
    settings_type = LogSettings
