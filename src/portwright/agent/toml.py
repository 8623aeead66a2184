"""Reads a settings file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from .errors import ConfigError

_HINTS = {
    "```": "remove the Markdown fences",
    "\xa0": "the file has a no-break space",
    "\u201c": "the file has curly quotes",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig"))
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: byte {error.start} is not UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = next((f"; {hint}" for mark, hint in _HINTS.items() if mark in text), "")
        raise ConfigError(f"{path}: not valid TOML: {error}{hint}") from None


def line_of(path: Path, key: str) -> int | None:
    """The line that sets a key or opens its table, if only one could be meant."""
    pattern = re.compile(rf"[^#]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=\].]")
    lines = path.read_text(errors="replace").splitlines()
    found = [number for number, line in enumerate(lines, start=1) if pattern.match(line)]
    return found[0] if len(found) == 1 else None
