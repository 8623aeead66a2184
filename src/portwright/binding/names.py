"""The names of a port's devices: Nova's, wherever the kernel would take them."""

import hashlib
import re

_ID_LENGTH = 11
# The kernel refuses slashes, colons and white space, and reads a percent sign as a template.
_CHARACTER = r"[!-$&-.0-9;-~]"
SUFFIX_PATTERN = rf"\A{_CHARACTER}{{1,{_ID_LENGTH}}}\Z"
DEVICE_PATTERN = rf"\A(?!\.\.?\Z){_CHARACTER}{{1,15}}\Z"


def device_name(prefix: str, port_id: str) -> str:
    """A three-letter prefix and the start of the id, or of its hash if it makes no legal name."""
    suffix = port_id[:_ID_LENGTH]
    if not re.match(SUFFIX_PATTERN, suffix):
        suffix = hashlib.sha256(port_id.encode()).hexdigest()[:_ID_LENGTH]
    return prefix + suffix
