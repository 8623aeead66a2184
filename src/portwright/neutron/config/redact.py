"""Keeps the broker's credentials out of every message, whoever wrote it."""

import logging
import re

_USER_INFO = re.compile(r"(?<=://)\S*@")


def without_credentials(text: str) -> str:
    """A URL may name several brokers, each with a password, so all before the last goes."""
    return _USER_INFO.sub("***@", text)


class Redacting(logging.Formatter):
    """Wraps a formatter, so that tracebacks are covered too."""

    def __init__(self, inner: logging.Formatter) -> None:
        super().__init__()
        self._inner = inner

    def format(self, record: logging.LogRecord) -> str:
        return without_credentials(self._inner.format(record))
