"""The log API under Neutron: the stock agent's `log` extension."""

from collections.abc import Iterator, Mapping
from typing import Any

from portwright.model import State, StateObject, parse_leniently
from portwright.neutron.adapter import Adapter, LocalPort, Lookup

from .functions import MAX_RATE
from .objects import Log

_FIELDS = ("id", "name", "project_id", "resource_id", "target_id", "event", "enabled")


class LogAdapter(Adapter):
    """Stores the logs that cover this host's ports."""

    extension = "log"
    object_types = {"Log": "1.0"}
    kinds = (Log,)
    options = (
        ("network_log", "rate_limit"),
        ("network_log", "burst_limit"),
        ("network_log", "local_output_log_base"),
    )

    def settings(self) -> Mapping[str, Any]:
        rate, burst, file = (self.stock[option] for option in self.options)
        return {"rate": min(rate, MAX_RATE), "burst": min(burst, MAX_RATE), "file": file or None}

    def objects(self, port: LocalPort, neutron: Lookup) -> Iterator[StateObject]:
        # An administrator's log often names another project's group or port, so the project is no
        # way to find it. One query for all logs also spares each new port a call of its own.
        for log in neutron.find("Log", "resource_type", "security_group"):
            if Log(**log.pick("id", "project_id", "resource_id", "target_id")).covers(port.port):
                yield parse_leniently(Log.section, log.pick(*_FIELDS))

    def preflight(self, ports: Mapping[str, LocalPort], state: State) -> Iterator[str]:
        yield (
            "log lines keep their first four fields, but pkt= becomes the connection and its rule "
            "in words, and [network_log] rate_limit then holds for each port"
        )
