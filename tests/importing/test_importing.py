"""The importer, on what the real client and API printed. `record.py` makes the samples again."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from portwright.importing import Options, as_yaml, import_state
from portwright.model import (
    DscpMarkingRule,
    InvalidState,
    MinimumBandwidthRule,
    State,
    read_documents,
)

SAMPLES = Path(__file__).with_name("samples")
API = [f"api-{kind}.json" for kind in ("networks", "address-groups", "security-groups", "ports")]
SHOWN = ["web.yaml", "db.json", "web-1.json", "db-1.yaml", "shop.json", "offices.json"]
LISTING = (SAMPLES / "rules.csv").read_text()


def imported(*sources, folder=SAMPLES, **options):
    """A source is a sample's name, or content."""
    named = [
        (each, (folder / each).read_bytes()) if isinstance(each, str) else ("input", each)
        for each in sources
    ]
    result = import_state(named, Options(**options))
    assert read_documents([("out", as_yaml(result.objects).encode())]).objects == result.objects
    return State(result.objects), "\n".join(result.warnings)


def refusal(*sources, **options):
    with pytest.raises(InvalidState) as caught:
        imported(*sources, **options)
    return str(caught.value)


def rules(state):
    return {rule.id: rule for group in state.security_groups.values() for rule in group.rules}


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def encoded(value):
    return json.dumps(value).encode()


def table(change=lambda row: row, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(map(change, csv.reader(io.StringIO(LISTING))))
    return out.getvalue().encode()


def drawn(width=40):
    """The listing as the client's table, whose cells wrap at `width`."""
    border = "+" + "+".join(["-" * (width + 2)] * 9) + "+"
    headings, *rows = csv.reader(io.StringIO(LISTING))
    wrapped = [
        [cell[start : start + width] for cell in row]
        for row in rows
        for start in range(0, max(map(len, row)), width)
    ]
    first, *body = (
        f"| {' | '.join(cell.ljust(width) for cell in row)} |" for row in [headings, *wrapped]
    )
    return "\n".join([border, first, border, *body, border])


def check_against_the_api(folder):
    truth, warnings = imported(*API, folder=folder)
    assert warnings == ""
    shown, warnings = imported(*SHOWN, folder=folder)
    assert warnings == ""
    assert len(list(shown)) == 6
    assert all(value in list(truth) for value in shown)
    for name in ("rules.csv", "rules.json", "rules.yaml"):
        listed, warnings = imported(name, folder=folder)
        assert rules(listed).keys() == rules(truth).keys()
        for id_, rule in rules(listed).items():
            true = rules(truth)[id_]
            if rule != true:
                assert id_ in warnings
                low, high = true.port_range_min or 0, true.port_range_max or 0
                assert rule == replace(true, port_range_min=low, port_range_max=high)


def test_the_client_gives_what_the_api_does_or_something_narrower_with_a_warning():
    check_against_the_api(SAMPLES)


@pytest.mark.slow
@pytest.mark.openstack
@pytest.mark.timeout(1200)
def test_the_installed_client_still_prints_what_is_expected(tmp_path):
    from tests.importing.record import record

    record(tmp_path)
    check_against_the_api(tmp_path)


def test_a_remote_group_rule_is_not_opened_by_its_printed_prefix():
    for name in ("db-rules.csv", "rule.json"):
        state, warnings = imported(name, group="db")
        (rule,) = (rule for rule in rules(state).values() if rule.direction == "ingress")
        assert (rule.port_range_min, rule.remote_group_id) == (5432, sample("web.json")["id"])
        assert state.security_groups[rule.remote_group_id].rules == ()
        assert "which was not given; one with no rules stands in" in warnings


def test_an_exact_source_settles_a_listing_s_doubts():
    state, warnings = imported("rules.csv", "web.json")
    assert rules(state) == rules(imported(*API)[0])
    assert "ICMP" not in warnings


def test_wide_icmp_is_taken_only_on_request_and_still_warns():
    state, warnings = imported("rules.csv", wide_icmp=True)
    details = {
        (r.port_range_min, r.port_range_max) for r in rules(state).values() if r.protocol == 1
    }
    assert details == {(None, None), (0, 1), (3, 4), (8, None), (11, None)}
    assert "read as any" in warnings


def test_a_listing_without_address_groups_names_the_rules_that_may_have_one():
    (hidden,) = (r for r in rules(imported(*API)[0]).values() if r.remote_address_group_id)
    warnings = imported(table(lambda row: row[:7] + row[8:]))[1].splitlines()
    assert any(hidden.id in line and "may name an address group" in line for line in warnings)


@pytest.mark.parametrize(
    "data",
    [
        table(delimiter=";"),
        table(delimiter="\t", lineterminator="\r"),
        table(lambda row: [*row[::-1], "", ""]),
        table(lambda row: [f" {cell or 'None'} " for cell in row]),
        LISTING.replace("tcp", "TCP").replace("IP Range", "ip_range").encode("utf-16"),
        f"\ufeffRules of the shop\n\n{LISTING},,,\n{LISTING}".encode(),
        drawn().encode(),
        drawn(width=12).encode(),
        f"```\n$ openstack security group rule list | cat\n{drawn()}\n$\n```".encode(),
        drawn().replace("\n", "\r\n    ").partition("| ID")[2].join(("| ID", "")).encode(),
    ],
    ids=range(10),
)
def test_a_table_is_read_however_it_was_saved(data):
    assert list(imported(data)[0]) == list(imported("rules.csv")[0])


def test_outputs_may_follow_each_other_in_one_file():
    expected = list(imported("web.json", "db.json")[0])
    web, db, yaml = ((SAMPLES / name).read_bytes() for name in ("web.json", "db.json", "web.yaml"))
    assert list(imported(web + db)[0]) == expected
    assert list(imported(yaml + b"---\n" + db)[0]) == expected
    assert "put a line of ---" in refusal(yaml + yaml)


def without(name, key):
    return encoded({k: v for k, v in sample(name).items() if k != key})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("no-direction.csv", "no-direction.csv:2: the rules have no 'Direction' column"),
        ("db-rules.csv", "name their group with --group"),
        ("port-list.csv", "use `show ID -f json`"),
        (table(lambda row: row[:6] + row[7:]), "no 'Remote Security Group' column"),
        (table(lambda row: row[:3] + row[4:]), "no 'IP Range' column"),
        (LISTING.replace('"22:22"', '"22:22:00"').encode(), "'22:22:00' is not like 80:90"),
        (LISTING[: LISTING.index('gress"') + 6].encode(), "input:2: this row has 6 cells"),
        (LISTING.replace("gress", "gress.").encode(), "input:2: rule "),
        (without("rule.json", "remote_group_id"), "lacks remote_group_id"),
        (without("web.json", "rules"), "not a whole security group"),
        (encoded(sample("rule.json") | {"remote_ip_prefx": "10.0.0.0/8"}), "'remote_ip_prefix'?"),
        (encoded(sample("web.json") | {"rules": "direction='ingress'"}), "as text"),
        (encoded([sample("web.json"), sample("web.json") | {"rules": []}]), "the two differ"),
        (encoded(sample("web-1.json") | {"mac_address": "x"}), "mac_address"),
        (b'{"id": "a", "id": "b"}', "given twice"),
        (b'{"ports": [\n{"name": "x"}]}', "input:2: this port has no id"),
        (b"+----+\n| ID |", "-f json"),
        (b"+--+--+\n| Field | Value |\n| id | x |", "input:2: this table prints lists as text"),
        (drawn()[:-400].encode(), "this row is cut off"),
        (b'id="p1"\nfixed_ips="[{\'subnet_id\': \'s1\'}]"\nname="a"\n', "-f json"),
        (b"r1 tcp IPv4 192.0.2.0/24 22:22 ingress None None\n", "-f json"),
        (b"heat_template_version: 2018-08-31\nresources: {}\n", "a Heat template"),
        (b"[" * 100_000, "nested deeper"),
        (b"\n", "it is empty"),
        (b"[]", "no objects"),
        (b"Missing value auth-url", "not the JSON, YAML or CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_safely_is_refused_by_name(source, expected):
    assert expected in refusal(source)


def test_an_invalid_old_rule_is_left_out_by_name():
    state, warnings = imported(encoded(sample("rule.json") | {"protocol": None}), "web.json")
    assert sample("rule.json")["id"] not in rules(state)
    assert f"{sample('rule.json')['id']} of group" in warnings
    assert "ports need a protocol" in warnings


def test_ports_become_local_unless_a_host_is_named():
    def hosts(**options):
        return {p.id: p.host_id for p in imported(*API, names=True, **options)[0].ports.values()}

    assert hosts() == {"web-1": None, "db-1": None}
    assert hosts(host="node-1") == {"web-1": None, "db-1": "node-2"}
    assert "the hosts are: node-1, node-2" in refusal(*API, host="node-9")


def test_what_is_missing_or_unsupported_gets_a_stand_in():
    port = sample("web-1.json") | {"qos_policy_id": "gold", "binding_vnic_type": "direct"}
    state, warnings = imported(encoded(port))
    assert (len(state.networks), len(state.security_groups), len(warnings.splitlines())) == (
        1,
        1,
        4,
    )
    state, warnings = imported(encoded(sample("shop.json") | {"provider:network_type": "geneve"}))
    assert [network.network_type for network in state.networks.values()] == ["local"]
    assert "geneve" in warnings
    state, warnings = imported("gold.json", names=True)
    assert set(state.qos_policies["gold"].rules) == {DscpMarkingRule(26), MinimumBandwidthRule(9)}
    later = json.dumps(sample("gold.json")).replace("minimum_bandwidth", "minimum_latency")
    assert "without its minimum_latency rule" in imported(encoded(json.loads(later)))[1]


@pytest.mark.parametrize(("name", "text"), [("Köln", "Köln"), ("a\u202eb", '"a\\u202Eb"')])
def test_a_name_is_escaped_only_if_it_must_be(name, text):
    state, _ = imported(encoded(sample("db.json") | {"name": name}))
    assert f"name: {text}\n" in as_yaml(state)


def test_a_name_that_two_share_is_not_made_an_id():
    twin = encoded({"id": "twin", "name": "web", "rules": []})
    assert {"twin", "db", sample("web.json")["id"]} == imported(
        "web.json", "db.json", twin, names=True
    )[0].security_groups.keys()


@pytest.mark.slow
def test_an_import_is_ready_for_explain_and_demo(agent, tmp_path):
    def run(*words):
        result = agent.cli(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def verdict(port, remote):
        question = "--direction", "ingress", "--protocol", "tcp", "--port", 5432, "--remote", remote
        return json.loads(run("explain", port, *question, "--json"))["verdict"]

    cloud, listing = tmp_path / "cloud.yaml", tmp_path / "listing.json"
    cloud.write_text(run("import", *(SAMPLES / name for name in SHOWN)))
    run("apply", cloud)
    assert (verdict("db-1", "10.1.0.11"), verdict("db-1", "10.1.0.12")) == ("allow", "deny")
    options = "--group", "db", "--sample-ports", "--json"
    listing.write_text(run("import", SAMPLES / "db-rules.csv", *options))
    run("apply", listing, "--prune")
    assert (verdict("sample-db", "198.19.0.1"), verdict("sample-db", "10.1.0.11")) == (
        "allow",
        "deny",
    )
    for path in (cloud, listing):
        command = sys.executable, "-m", "portwright", "demo", path
        demo = subprocess.run(command, capture_output=True, text=True)
        assert demo.returncode == 0, demo.stderr
        assert "5432" in demo.stdout
