"""Sends the log where the stock agent's settings say, with the broker's credentials left out."""

import logging
import logging.handlers
import os
from pathlib import Path

from portwright.agent.errors import ConfigError
from portwright.agent.logs import log_to

from .files import Setup
from .redact import Redacting

log = logging.getLogger(__name__)

PROGRAM = "portwright-neutron-agent"
SOCKETS = {"use_syslog": Path("/dev/log"), "use_journal": Path("/run/systemd/journal/dev-log")}


def log_to_stderr(setup: Setup) -> None:
    """For a command. It must not make the agent's log file, which would then be root's."""
    _start(setup, [logging.StreamHandler()])


def start_logging(setup: Setup) -> None:
    oslo = setup.oslo
    wanted = {name: path.resolve() for name, path in SOCKETS.items() if oslo[name]}
    # Under systemd both names lead to one socket, which should get each line once.
    present = {path for path in wanted.values() if path.is_socket()}
    handlers = [_syslog(path, oslo.syslog_log_facility) for path in present]
    if path := log_file(setup):
        try:
            handlers.append(logging.handlers.WatchedFileHandler(path))
        except OSError as error:
            raise ConfigError(f"log_file: cannot open {path}: {error.strerror}") from None
    # The journal takes a service's standard error too, and would have every line twice.
    declined = ("DEFAULT", "use_stderr") in setup.stock.written or present
    if oslo.use_stderr or not (handlers and declined):
        handlers.append(logging.StreamHandler())
    _start(setup, handlers)
    for name, path in wanted.items():
        if path not in present:
            log.warning("[DEFAULT] %s: nothing listens at %s", name, path)


def log_file(setup: Setup) -> Path | None:
    folder, name = setup.oslo.log_dir, setup.oslo.log_file
    return Path(folder or "", name or f"{PROGRAM}.log") if folder or name else None


def obstacles(setup: Setup) -> list[str]:
    """Why `start_logging` would fail for this user."""
    if (path := log_file(setup)) is None:
        return []
    place = path if os.access(path, os.F_OK, effective_ids=True) else path.parent
    if os.access(place, os.W_OK, effective_ids=True):
        return []
    return [f"[DEFAULT] log_dir, log_file: this user cannot write {path}; make or share its folder"]


def _syslog(path: Path, facility: str) -> logging.Handler:
    names = logging.handlers.SysLogHandler.facility_names
    if (number := names.get(facility.lower().removeprefix("log_"))) is None:
        raise ConfigError(f"[DEFAULT] syslog_log_facility: {facility!r} is not a facility")
    handler = logging.handlers.SysLogHandler(str(path), number)
    handler.ident = f"{PROGRAM}: "
    return handler


def _start(setup: Setup, handlers: list[logging.Handler]) -> None:
    # oslo.log has added a handler of its own, which would repeat each line, credentials and all.
    logging.getLogger().handlers.clear()
    log_to(handlers, setup.config.log_level, setup.config.log_format)
    for handler in handlers:
        handler.setFormatter(Redacting(handler.formatter or logging.Formatter()))
