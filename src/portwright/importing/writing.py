"""Writes objects as a state file that people will read and edit."""

from collections.abc import Iterable
from typing import Any

import msgspec
import yaml

from portwright.model import StateObject, encode_document, protocol_name

_Dumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NEVER_WRAP = 1 << 30


def as_yaml(objects: Iterable[StateObject]) -> str:
    """Each rule is on one line. What a terminal would obey or hide is escaped."""
    document = msgspec.json.decode(encode_document(objects))
    for group in document.get("security_groups", ()):
        for rule in group.get("security_group_rules", ()):
            if "protocol" in rule and not (name := protocol_name(rule["protocol"])).isdecimal():
                rule["protocol"] = name
    style: dict[str, Any] = {"default_flow_style": None, "sort_keys": False, "width": _NEVER_WRAP}
    text = str(yaml.dump(document, Dumper=_Dumper, allow_unicode=True, **style))
    if text.replace("\n", "").isprintable():
        return text
    return str(yaml.dump(document, Dumper=_Dumper, **style))
