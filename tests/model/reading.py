"""Short ways to put text or values through the reader."""

import json

import pytest

from portwright.model import InvalidState, read_documents

PORT = {"id": "p", "network_id": "n", "mac_address": "fa:16:3e:00:00:01"}


def read(content, name="state"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    data = content.encode() if isinstance(content, str) else content
    return read_documents([(name, data)]).objects


def problems(content, name="state"):
    with pytest.raises(InvalidState) as caught:
        read(content, name)
    return caught.value.problems


def problem(content, name="state"):
    (only,) = problems(content, name)
    return only


def with_rule(fields):
    """A YAML file with one ingress rule, whose other fields are given as YAML."""
    rule = f"{{direction: ingress, {fields}}}"
    return f"security_groups: [{{id: g, security_group_rules: [{rule}]}}]"


def with_port(**fields):
    return {"ports": [PORT | fields]}
