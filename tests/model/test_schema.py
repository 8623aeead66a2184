"""The published schema and the reference page agree with the reader."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from portwright.model import (
    PROTOCOLS,
    Change,
    State,
    check_change,
    encode_document,
    json_schema,
    limits,
)
from tests.model.reading import read

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "state-files.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
VALIDATOR = Draft7Validator(json_schema())


def test_the_published_schema_is_current():
    Draft7Validator.check_schema(json_schema())
    published = json.loads((DOCS / "state.schema.json").read_bytes())
    assert published == json_schema(), "regenerate it as docs/state-files.md says"


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_schema_and_the_reader_accept_the_examples(example):
    objects = read(example)
    assert check_change(State(), Change(objects)) == []
    VALIDATOR.validate(yaml.safe_load(example))
    VALIDATOR.validate(json.loads(encode_document(objects)))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("remote_address_group_id", "remote_adress_group_id"),
        ("ports:", "port:"),
        ("max_kbps", "max_kpbs"),
        ("protocol: tcp", "protocol: tpc"),
        ("apply_to: all", "apply_to: {}"),
    ],
)
def test_the_schema_rejects_a_misspelling(right, wrong):
    assert not VALIDATOR.is_valid(yaml.safe_load(EXAMPLES[0].replace(right, wrong)))


def test_the_schema_admits_any_letter_case():
    VALIDATOR.validate(yaml.safe_load(EXAMPLES[0].replace("tcp", "TCP").replace("deny", "Deny")))


def keys_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from keys_in(part)


def test_the_page_names_every_key_protocol_and_limit():
    assert {
        word for word in (*keys_in(json_schema()), *PROTOCOLS) if f"`{word}`" not in PAGE
    } == set()
    stated = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert {name for name, value in stated.items() if f" {value:,} " not in PAGE} == set()
