"""Says what an agent has lost its link to, for `status` and `doctor`."""

import time
from typing import Any

_DAEMONS = {"connected": "ovs-vswitchd", "database": "ovsdb-server"}


def outages(status: dict[str, Any]) -> list[str]:
    switch, source = status["switch"], status.get("source")
    hint = "start it with `systemctl start openvswitch-switch`"
    # An agent of the first release does not say since when.
    since = f", since {_local_time(switch['since'])}" if "since" in switch else ""
    lines = [
        f"Open vSwitch's {daemon} does not answer{since}; {hint}"
        for key, daemon in _DAEMONS.items()
        if not switch[key]
    ]
    if source and not source["connected"]:
        last = _local_time(source["last_sync"]) if source["last_sync"] else "never"
        lines.append(
            f"{source['name']} does not answer, since {_local_time(source['since'])}: "
            f"{source['error']}. Last in sync: {last}; unsent reports: {source['unsent_reports']}"
        )
    return lines


def _local_time(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))
