"""The broker settings that cannot work on this host.

oslo.messaging finds these out only at the first call, and then fails every call without end.
"""

import os
from pathlib import Path

from oslo_concurrency import lockutils
from oslo_config import cfg
from oslo_messaging import opts

_RABBIT = "oslo_messaging_rabbit"


def register_options(oslo: cfg.ConfigOpts) -> None:
    oslo.register_opts(dict(opts.list_opts())[_RABBIT], group=_RABBIT)


def obstacles(oslo: cfg.ConfigOpts) -> list[str]:
    return [f"[{_RABBIT}] {line}" for line in (*_queue_obstacles(oslo), *_tls_obstacles(oslo))]


def keep_off_the_agents_queues(oslo: cfg.ConfigOpts) -> None:
    """For a command that runs beside an agent. The queue manager could give both the same reply
    queue, and would leave files of root's where the agent needs its own."""
    oslo.set_override("use_queue_manager", False, group=_RABBIT)


def _queue_obstacles(oslo: cfg.ConfigOpts) -> list[str]:
    rabbit, found = oslo[_RABBIT], []
    if rabbit.use_queue_manager and not oslo.oslo_concurrency.disable_process_locking:
        if not (path := lockutils.get_lock_path(oslo)):
            found.append(
                "use_queue_manager: needs a folder for locks; set [oslo_concurrency] lock_path"
            )
        elif not _can_write_in(Path(path)):
            found.append(
                f"use_queue_manager: this user cannot write in {path}; "
                "give it that folder, or change [oslo_concurrency] lock_path"
            )
    if rabbit.rabbit_stream_fanout and rabbit.rabbit_qos_prefetch_count <= 0:
        found.append("rabbit_stream_fanout: needs a rabbit_qos_prefetch_count of 1 or more")
    if rabbit.rabbit_stream_fanout and not rabbit.rabbit_transient_quorum_queue:
        found.append("rabbit_stream_fanout: needs rabbit_transient_quorum_queue = true")
    if rabbit.rabbit_quorum_queue and rabbit.rabbit_ha_queues:
        found.append("rabbit_quorum_queue: cannot go with rabbit_ha_queues; turn that off")
    return found


def _tls_obstacles(oslo: cfg.ConfigOpts) -> list[str]:
    rabbit = oslo[_RABBIT]
    return [
        f"{name}: this user cannot read {rabbit[name]}"
        for name in ("ssl_ca_file", "ssl_cert_file", "ssl_key_file")
        if rabbit.ssl and rabbit[name] and not os.access(rabbit[name], os.R_OK, effective_ids=True)
    ]


def _can_write_in(folder: Path) -> bool:
    """oslo makes the folder if it is missing."""
    places = (folder, *folder.absolute().parents)
    nearest = next(path for path in places if os.access(path, os.F_OK, effective_ids=True))
    return nearest.is_dir() and os.access(nearest, os.W_OK, effective_ids=True)
