"""The shipped alert rules and dashboard, judged by Prometheus's own `promtool`."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/monitoring/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
BUCKET = "portwright_time_to_provider_seconds_bucket"

# For each alert, a host that is ill and one that is well, with a sample each minute for four hours.
# The healthy host has the short trouble that must wake nobody.
CASES = {
    "PortwrightDown": {"up": ("0x240", "1x239 0")},
    "PortwrightSwitchDisconnected": {"portwright_switch_connected": ("0x240", "1x239 0")},
    "PortwrightNeutronDisconnected": {"portwright_source_connected": ("0x240", "1x238 0 0")},
    "PortwrightSyncStale": {
        "portwright_source_last_sync_timestamp_seconds": ("60x240", "0+60x228 13680x11")
    },
    "PortwrightReportsUnsent": {"portwright_source_unsent_reports": ("3x240", "0x238 9 9")},
    "PortwrightPortsInError": {'portwright_ports{phase="error"}': ("1x240", "0x239 1")},
    "PortwrightConnectionLimit": {"portwright_ports_at_connection_limit": ("1x240", "0x239 1")},
    "PortwrightRulesNotLoading": {"portwright_queue_depth": ("70x240", "9000-10x240")},
    "PortwrightFunctionQuarantined": {"portwright_quarantined": ("1x240", "0x240")},
    "PortwrightForeignWriter": {"portwright_repairs_total": ("0+1x240", "0x237 50x2")},
    "PortwrightLoggingErrors": {"portwright_errors_total": ("0+1x240", "0x237 50x2")},
    "PortwrightSlowPlugs": {
        f'{BUCKET}{{le="5.0"}}': ("0x240", "0+1x240"),
        f'{BUCKET}{{le="10.0"}}': ("0+1x240", "0+1x240"),
        f'{BUCKET}{{le="+Inf"}}': ("0+1x240", "0+1x240"),
    },
}


def promtool(*arguments):
    program = ROOT / ".cache/promtool/usr/bin/promtool"
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def unit_test(alert):
    series = []
    for selector, (ill, well) in CASES[alert].items():
        name, _, labels = selector.removesuffix("}").partition("{")
        for host, values in (("ill", ill), ("well", well)):
            full = f'{name}{{job="portwright",instance="{host}",{labels}}}'
            series.append({"series": full, "values": values})
    firing = f'count by (instance) (ALERTS{{alertname="{alert}",alertstate="firing"}})'
    only_ill = [{"labels": '{instance="ill"}', "value": 1}]
    check = {"expr": firing, "eval_time": "4h", "exp_samples": only_ill}
    return {"name": alert, "interval": "1m", "input_series": series, "promql_expr_test": [check]}


@pytest.mark.slow
def test_each_alert_fires_for_an_ill_host_and_not_for_a_passing_trouble(tmp_path):
    promtool("check", "rules", "--lint-fatal", ALERTS)
    tests = {"rule_files": [str(ALERTS)], "tests": [unit_test(alert) for alert in RULES]}
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", tmp_path / "tests.yml")


@pytest.mark.slow
def test_the_dashboards_queries_are_valid(tmp_path):
    queries = (query.replace("$__rate_interval", "5m") for query in QUERIES)
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def metrics_in_use():
    text = " ".join([*QUERIES, *(rule["expr"] for rule in RULES.values())])
    return set(re.findall(r"\b(?:portwright|process)_\w+", text))


def exported(agent):
    return set(re.findall(r"(?m)^\w+", agent.request("GET", "/metrics")))


def test_alerts_and_dashboard_use_only_metrics_that_the_agent_has(agent):
    # The package's checks hold the metrics of the link to Neutron against an agent that has one.
    standalone = {name for name in metrics_in_use() if not name.startswith("portwright_source_")}
    assert len(standalone) > 10
    assert standalone - exported(agent) == set()


def test_the_manual_says_what_to_do_about_each_alert():
    manual = (ROOT / "docs/deploying.md").read_text()
    assert [alert for alert in RULES if f"`{alert}`" not in manual] == []
