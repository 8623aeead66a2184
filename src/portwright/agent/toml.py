"""Reads a settings file."""

import re
import tomllib
from io import BytesIO, TextIOWrapper
from json import detect_encoding
from pathlib import Path
from typing import Any

from .errors import ConfigError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def _text(path: Path) -> str:
    data = path.read_bytes()
    return TextIOWrapper(BytesIO(data), detect_encoding(data)).read()


def line_of(path: Path, key: str) -> int | None:
    """The line that sets a key or opens its table, if only one could be meant."""
    pattern = re.compile(rf"[^#]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=\].]")
    lines = _text(path).splitlines()
    found = [number for number, line in enumerate(lines, start=1) if pattern.match(line)]
    return found[0] if len(found) == 1 else None
