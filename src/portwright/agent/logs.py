"""The agent's log: lines for people, or JSON for machines."""

import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime

from portwright.model import printable

_FIELDS = ("port", "phase", "function")


class _Text(logging.Formatter):
    """The log's format for people."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(f"{_time(record)} {record.levelname.lower():7} {record.message}")


class _Json(logging.Formatter):
    """The log's format for machines: one JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        standard = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(standard | fields | getattr(record, "fields", {}) | standard, default=str)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def log_to_stderr(level: str, form: str) -> None:
    log_to([logging.StreamHandler()], level, form)


def log_to(handlers: Iterable[logging.Handler], level: str, form: str) -> None:
    for handler in handlers:
        handler.setFormatter(_Json() if form == "json" else _Text())
        logging.getLogger().addHandler(handler)
    logging.getLogger("portwright").setLevel(level.upper())
