"""For `make test-neutron-releases`, as its last test: an older server becomes the newest."""

import json

from lab import PORTWRIGHT, tcp
from lab.processes import NEWEST
from portwright.testing import wait_until


def test_pushes_still_arrive_when_the_server_is_upgraded_under_the_agent(cloud, ours, pair):
    def registered():
        query = "select resource_versions from agents where host = 'ours'"
        return json.loads(cloud.controller.sql(query)[0][0])

    first, second, network, group = pair(ours, ours)
    pid, before, start = ours.daemons.pid(PORTWRIGHT), registered(), len(ours.agent.log)
    cloud.controller.upgrade(NEWEST)

    rule = cloud.rule(group, tcp(23))
    wait_until(lambda: first.guest.connects(second.ip, 23), "the new rule", 120)
    cloud.api.delete("security-group-rules", rule["id"])
    wait_until(lambda: not first.guest.connects(second.ip, 23), "its deletion")
    port = cloud.port(network, ours, [group])
    ours.agent.wait_for(port["id"], "waiting")  # Without a device, only a push can have told of it.
    cloud.api.wait_for_status([cloud.boot(ours, port).id])
    assert (ours.daemons.pid(PORTWRIGHT), registered()["Port"]) == (pid, before["Port"])
    assert "Traceback" not in ours.agent.log[start:]
