"""Tells systemd that the agent is ready and alive, as sd_notify(3) describes."""

import asyncio
import logging
import os
import socket

from .engine import Engine

log = logging.getLogger(__name__)


def notify(message: str) -> None:
    """Does nothing unless a service manager has asked to be told."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = address.startswith("@")
            target = "\0" + address[1:] if abstract else address
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, target)
    except OSError as error:
        log.warning("cannot notify systemd at %s: %s", address, error)


async def feed_watchdog(engine: Engine) -> None:
    """Feeds it once for each turn that the reconciler takes, so a stuck one starves it.

    While the switch is away the reconciler takes no turns, and a restart would not help.
    """
    period, pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if not period.isdecimal() or not int(period) or os.environ.get("WATCHDOG_PID", pid) != pid:
        return
    interval = int(period) / 1e6 / 4
    while True:
        turn = engine.reconciler.waiters.add(())
        engine.reconciler.wake()
        while not (await asyncio.wait([turn], timeout=interval))[0]:
            if engine.connection is None:
                notify("WATCHDOG=1")
        notify("WATCHDOG=1")
        await asyncio.sleep(interval)
