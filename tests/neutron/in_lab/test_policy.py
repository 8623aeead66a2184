"""Rules from Neutron, the operator's own beside them, and what we refuse."""

import json
import signal

import pytest

from lab import PORTWRIGHT, seed_rules, tcp
from lab.controller import BROKER_PASSWORD
from lab.processes import program
from portwright.testing import AgentError, wait_until


def test_a_rule_takes_effect_when_made_and_ends_when_deleted(cloud, stock, ours, pair):
    here, there, _, group = pair(ours, stock)
    assert not there.guest.connects(here.ip, 23, timeout=1)
    offices = cloud.api.create("address-groups", {"addresses": [f"{there.ip}/32"]})
    rule = cloud.rule(group, tcp(23, remote_address_group_id=offices["id"]))
    wait_until(lambda: there.guest.connects(here.ip, 23), "the rule to allow")
    cloud.api.delete("security-group-rules", rule["id"])
    wait_until(lambda: not there.guest.connects(here.ip, 23), "the rule to go")
    assert there.guest.connects(here.ip, 22, timeout=30)


def test_an_invalid_rule_in_the_database_harms_only_itself(cloud, stock, ours, pair):
    _, there, network, _ = pair(ours, stock)
    group = cloud.group(tcp(22))
    seed_rules(cloud.controller, group, [tcp(112) | {"protocol": "vrrp"}])
    vm = cloud.boot(ours, cloud.port(network, ours, [group]))
    vm.guest.listen(22)
    assert ours.agent.wait_for(vm.id, "complete")["warnings"]
    wait_until(lambda: there.guest.connects(vm.ip, 22), "the valid rule to allow")


def test_a_group_that_the_server_cannot_read_closes_only_its_own_ports(cloud, stock, ours, pair):
    here, there, network, _ = pair(ours, stock)
    group = cloud.group(tcp(22))
    port = cloud.port(network, None, [group], device_owner="compute:nova")
    (bad,) = seed_rules(cloud.controller, group, [tcp(23, remote_ip_prefix="10.0.0.0/33")])
    vm = cloud.boot(ours, cloud.api.update("ports", port["id"], {"binding:host_id": "ours"}))
    vm.guest.listen(22)
    assert "Neutron cannot send" in ours.agent.wait_for(vm.id, "error")["error"]
    assert not there.guest.connects(vm.ip, 22, timeout=1)
    assert there.guest.connects(here.ip, 22, timeout=30)

    cloud.controller.sql(f"delete from securitygrouprules where id = '{bad}'")
    ours.daemons.signal(PORTWRIGHT, signal.SIGHUP)
    wait_until(lambda: there.guest.connects(vm.ip, 22), "the port to open")


def test_the_control_socket_cannot_change_neutrons_state(stock, ours, pair):
    here, there, _, _ = pair(ours, stock)
    with pytest.raises(AgentError, match="comes from Neutron"):
        ours.agent.apply({}, prune=True)
    with pytest.raises(AgentError, match="comes from Neutron"):
        ours.agent.delete("ports", here.id)
    assert there.guest.connects(here.ip, 22, timeout=30)


def test_policy_files_outrank_tenants_and_a_bad_one_changes_nothing(stock, ours, pair, configure):
    here, there, network, _ = pair(ours, stock)
    block = {"id": "no-ssh", "tier": "block", "apply_to": {"networks": [network["id"]]}}
    block["security_group_rules"] = [tcp(22, action="deny")]
    path = ours.box.directory / "policy.json"
    path.write_text(json.dumps({"security_groups": [block]}))
    configure(policy_files=path)
    wait_until(lambda: not there.guest.connects(here.ip, 22), "the block")
    assert here.guest.connects(there.ip, 22, timeout=30)

    path.write_text('{"security_gropus": []}')
    ours.daemons.signal(PORTWRIGHT, signal.SIGHUP)
    ours.wait_for_log("the old policy stands")
    assert not there.guest.connects(here.ip, 22)

    path.write_text("{}")
    ours.daemons.signal(PORTWRIGHT, signal.SIGHUP)
    wait_until(lambda: there.guest.connects(here.ip, 22), "the block to go")


def test_provider_rules_work_while_the_rest_waits_and_up_can_wait_too(
    cloud, stock, ours, pair, configure
):
    _, there, network, theirs = pair(ours, stock)
    cloud.rule(theirs, tcp(53))
    there.guest.listen(53)
    by_id, by_project = cloud.group(tcp(22)), cloud.group(tcp(23), project_id="operators")
    big = cloud.group()
    seed_rules(cloud.controller, big, map(tcp, range(2000, 2200)))
    slow = ours.box.directory / "slow.toml"
    slow.write_text("deferred_rate = 0.001\n")
    chosen = {"provider_groups": by_id["id"], "provider_projects": "operators"}

    configure(config_file=slow, report_up="complete", **chosen)
    vm = cloud.boot(ours, cloud.port(network, ours, [by_id, by_project, big]))
    ours.agent.wait_for(vm.id, "provider")
    for port in (22, 23, 2199):
        vm.guest.listen(port)
    for port in (22, 23):
        wait_until(lambda port=port: there.guest.connects(vm.ip, port), "a provider rule")
    wait_until(lambda: vm.guest.connects(there.ip, 53), "DNS, by the default egress rule")
    assert not there.guest.connects(vm.ip, 2199, timeout=1)
    assert ("ours", "up") not in cloud.controller.reports(vm.id)

    configure(report_up="complete", **chosen)
    cloud.api.wait_for_status([vm.id])
    assert there.guest.connects(vm.ip, 2199, timeout=30)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("[agent]\nbaremetal_smartnic = true", "smart-nic"),
        (f"[DEFAULT]\ntransport_url = rabbit://lab:{BROKER_PASSWORD}@host:port/", "transport_url"),
        (f"[DEFAULT]\ntransport_url = rabbit://lab:${BROKER_PASSWORD}@host:port/", "transport_url"),
        (f"[DEFAULT]\npassword {BROKER_PASSWORD}", "more.ini:2"),
    ],
)
def test_a_bad_setting_stops_the_start_by_name_and_shows_no_password(ours, line, said):
    more = ours.box.directory / "more.ini"
    more.write_text(f"{line}\n")
    result = ours.box.run(program(PORTWRIGHT), *ours.files(), "--config-file", more, check=False)
    assert result.returncode == 2
    assert said in result.stderr
    assert BROKER_PASSWORD not in result.stderr
