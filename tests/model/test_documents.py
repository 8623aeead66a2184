import json
import subprocess
import sys

import msgspec
import pytest

from portwright.model import (
    Change,
    InvalidState,
    Network,
    Problem,
    Rule,
    State,
    check_change,
    limits,
    printable,
    read_documents,
)
from tests.model.reading import problem, problems, read, with_rule

YAML = """\
networks:
  - id: café
security_groups:
  - id: web
    security_group_rules:
      - {direction: egress}
      - direction: ingress
        remote_group_id: db
"""
JSON = """\
{"networks": [{"id": "café"}],
 "security_groups": [
  {
   "id": "web",
   "security_group_rules": [
    {"direction": "egress"},
    {"direction": "ingress",
     "remote_group_id": "db"}]}]}
"""
both = pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])


@both
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends_change_nothing(text, line_end, encoding):
    network, group = read(text.replace("\n", line_end).encode(encoding))
    assert network == Network("café")
    assert group.rules == (Rule("egress"), Rule("ingress", remote_group_id="db"))


@both
def test_a_legacy_code_page_is_refused_with_its_line(text):
    found = problem(b"\n\n" + text.encode("cp1252"))
    assert "save the file as UTF-8" in found.cause
    assert found.line == (4 if text is YAML else 3)


@both
def test_a_problem_names_file_line_object_field_and_cause(text):
    assert str(problem(text.replace("remote_group_id", "remote_grop_id"), "app")) == (
        "app:8: security group 'web', security_group_rules[1].remote_grop_id: "
        "unknown key; did you mean 'remote_group_id'?"
    )


@both
def test_a_problem_found_later_is_located_after_a_trip_through_json(text):
    document = read_documents([("app", text.encode())])
    found = check_change(State(), Change(document.objects))
    (located,) = map(
        document.locate, msgspec.json.decode(msgspec.json.encode(found), type=list[Problem])
    )
    assert (located.file, located.line) == ("app", 8)
    elsewhere = Problem("does not exist", "ports", "stored")
    assert document.locate(elsewhere) == elsewhere


@pytest.mark.parametrize(
    "id_",
    ["1", "-0", "007", "no", "true", "1e3", "1.10", "0x1f", "1_0", "2024-01-01", "1:30", "9" * 30],
)
def test_yaml_keeps_the_text_of_an_id(id_):
    (network,) = read(f"networks:\n  - id: {id_}\n")
    assert (network.id, type(network.id)) == (id_, str)


def test_documents_anchors_and_merges_are_read_as_one():
    text = """\
x-base: &base {mtu: 1400, name: base}
x-down: &down {admin_state_up: No, name: down}
networks: [{id: a, <<: *base}]
---
---
networks: [{name: own, <<: [*down, *base], id: b}, {<<: [*down, *base], id: c}]
"""
    assert read(text) == (
        Network("a", "base", mtu=1400),
        Network("b", "own", mtu=1400, admin_state_up=False),
        Network("c", "down", mtu=1400, admin_state_up=False),
    )


def test_a_merged_value_is_located_where_it_is_written():
    assert problem("x-a: &a\n  name: n\n  mtu: 1\nnetworks:\n  - id: a\n    <<: *a\n").line == 3


@pytest.mark.parametrize("text", ["", " \n", "# nothing\n", "---\n", "\ufeff", "null"])
def test_an_empty_file_is_refused(text):
    assert "the file is empty" in problem(text).cause


@pytest.mark.parametrize("text", ["{}", "ports: []", "ports:", '{"ports": null}', "{ports: []}"])
def test_no_objects_on_purpose_are_accepted(text):
    assert read(text) == ()


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("a.yaml", "ports: []\nnetworks: []\nports: []\n", 3, "'ports' is given twice"),
        ("a.json", '{"ports": [],\n"ports": []}', 2, "twice, first on line 1"),
        ("a.json", JSON.replace('"ingress",', '"ingress","remote_group_id":"a",'), 8, "twice"),
        ("a.json", '{"networks": [{"id": "a",\n"id": "\\u003a"}]}', 2, "twice"),
        ("a.json", '{"ports": [],\n}', 1, "trailing comma"),
        ("a.json", '// note\n{"ports": []}', 1, "no comments"),
        ("a.json", '{"ports":\n[', 2, "ends too soon"),
        ("a.json", '{"ports": []}\n{"ports": []}', 2, "extra data"),
        ("a.json", f'{{"x-a": {"1" * 5000}}}', None, "digits"),
        ("a.json", "[]", 1, "expected a mapping"),
        ("a.yaml", "```yaml\nports: []\n```", 1, "Markdown fence"),
        ("a.yaml", "ports:\n\t- id: a\n", 2, "not tabs"),
        ("a.yaml", "networks:\n  - id:\xa0a\n    name: b\n", 3, "no-break space"),
        ("a.yaml", "x-a: 1\nx-b: [::/0]\n", 2, "quotes around an IPv6"),
        ("a.yaml", "ports: []\nx-a: \x1b\n", 2, "control characters"),
        ("a.yaml", "x-a: &a [*a]", 1, "has no anchor"),
        ("a.yaml", "x-a: {<<: 1}", 1, "merges mappings"),
        ("a.yaml", "? [a]\n: b", 1, "a key must be text"),
        ("a.yaml", "x-a: !!python/object:os.system x", 1, "tag"),
        ("a.yaml", with_rule("remote_ip_prefix: ! 10.0.0.0/8"), 1, "tag '!'"),
        ("a.yaml", "networks: []\nport: []", 2, "did you mean 'ports'?"),
        ("a.yaml", "ports: {id: a}", 1, "expected a list"),
        ("a.yaml", "networks:\n  - name: a\n", 2, "networks[0].id: is required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_text_is_refused_with_its_line(name, text, line, cause):
    found = problem(text, name)
    assert (found.file, found.line) == (name, line)
    assert cause in str(found)


def test_a_repeated_id_names_both_places():
    sources = [("a.yaml", YAML.encode()), ("b.json", b'{"security_groups":\n[{"id": "web"}]}')]
    with pytest.raises(InvalidState) as caught:
        read_documents(sources)
    assert str(caught.value) == (
        "b.json:2: security group 'web', id: is also the id of the security group at a.yaml:4"
    )


def test_problems_are_reported_together_up_to_a_cap():
    found = problems("networks:\n" + "".join(f"- {{id: {n}, mtu: 1}}\n" for n in range(100)))
    assert [each.line for each in found] == list(range(2, 2 + limits.MAX_PROBLEMS))


def test_a_problem_is_one_short_harmless_line():
    hostile = "\x1b[2J\n\u202e" + "x" * 200
    line = str(problem({"networks": [{"id": hostile, hostile * 100: 1}]}, "a\nb"))
    assert line.isprintable()
    assert len(line) < 500
    assert printable("é \x1b\u202e\ud800\n") == "é \\x1b\\u202e\\ud800\\n"


def test_json_is_read_without_importing_yaml():
    data = json.dumps(json.loads(JSON)).encode()
    script = f"import sys, portwright.model as m; m.read_documents([('a', {data!r})]);"
    subprocess.run([sys.executable, "-c", script + "sys.exit('yaml' in sys.modules)"], check=True)
