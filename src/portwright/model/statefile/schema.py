"""The JSON Schema of state files, made from the declarations that the reader uses."""

from typing import Any

from portwright.model.kinds import file_sections

from .sections import section_of


def json_schema() -> dict[str, Any]:
    """For editors. It checks each field alone; the reader also checks one against another."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Portwright state file",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            **{kind: section_of(kind).schema() for kind in file_sections()},
        },
        "patternProperties": {"^x-": {"description": "Ignored; a place for YAML anchors."}},
        "additionalProperties": False,
    }
