"""What the JSON and YAML readers have in common: encodings, and errors that have only a line."""

import json

from portwright.model.limits import MAX_NESTING, MAX_VALUES

TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"


class BadText(Exception):
    """A file that cannot be read as a tree of values."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


def check_value_count(data: bytes, separators: tuple[bytes, ...]) -> None:
    """Estimates the number of values from the text, before they take any memory."""
    if len(data) > MAX_VALUES // 2 and sum(map(data.count, separators)) > MAX_VALUES:
        raise BadText(f"holds more than the limit of {MAX_VALUES:,} values")


def to_utf8(data: bytes) -> bytes:
    """Takes UTF-8, UTF-16 and UTF-32, with or without a byte-order mark."""
    encoding = json.detect_encoding(data)
    if encoding == "utf-8" and data.isascii():
        return data
    try:
        # Files that were joined with `cat` have a mark at the start of each.
        return data.decode(encoding).lstrip("\ufeff").replace("\n\ufeff", "\n").encode()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        name = encoding.upper().removesuffix("-SIG")
        cause = f"byte {error.object[error.start]:#04x} is not {name}; save the file as UTF-8"
        raise BadText(cause, line) from None
