"""`trace` asks Neutron about a port of another host, here a stock one."""

import pytest

from lab import tcp
from portwright.testing import AgentError, wait_until


def test_a_stock_hosts_port_is_judged_by_its_rules_in_neutron(cloud, stock, ours, pair):
    here, there, network, group = pair(ours, stock)
    # This host has never heard of this group, which admits the members of the first.
    other = cloud.group(tcp(23, remote_group_id=group["id"]))
    far = cloud.boot(stock, cloud.port(network, stock, [other], name="far"))
    cloud.api.wait_for_status([far.id])
    far.guest.listen(22), far.guest.listen(23)
    wait_until(lambda: here.guest.connects(far.ip, 23), "the guests to meet")
    assert not here.guest.connects(far.ip, 22, timeout=1)

    def trace(number):
        question = {"sender": here.ip, "receiver": far.ip, "protocol": "tcp", "dst_port": number}
        answer = ours.agent.request("POST", "/v1/trace", question)
        return [(hop["port"], hop["verdict"]) for hop in answer["hops"]]

    assert trace(23) == [(here.id, "allow"), (None, "allow"), (far.id, "allow")]
    assert trace(22) == [(here.id, "allow"), (None, "allow"), (far.id, "deny")]
    for word in ("far", far.port["mac_address"], there.ip):
        with pytest.raises(AgentError, match="belongs to host stock"):
            ours.agent.request("GET", f"/v1/status?port={word}")
