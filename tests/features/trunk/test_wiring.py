"""Trunks on a real switch. The test makes and deletes the trunk's bridge, as os-vif does."""

import pytest

from portwright.testing import AgentError, Endpoint, frames, wait_until
from tests.support.faults import wait_until_equal

NAMES = ("parent", "sub-a", "sub-b", "peer", "peer-a")
PARENT, SUB_A, SUB_B, PEER, PEER_A = ENDS = [
    Endpoint(f"fa:16:3e:00:00:0{n}", f"192.0.2.{n}") for n in range(1, 6)
]
BRIDGE = "tbr-trunk-1"


def state(**tags):
    """`sub-b` shares the parent's network. Only UDP port 7 may leave a port."""
    rule = {"protocol": "udp", "port_range_min": 7, "port_range_max": 7}
    rules = [rule | {"direction": "egress"}, {"direction": "ingress"}]
    subports = [{"port_id": id_.replace("_", "-"), "segmentation_id": n} for id_, n in tags.items()]
    return {
        "networks": [{"id": "net"}, {"id": "net-a"}],
        "security_groups": [{"id": "g", "security_group_rules": rules}],
        "ports": [
            {"id": id_, "network_id": "net-a" if id_.endswith("-a") else "net"}
            | {"mac_address": end.mac, "fixed_ips": [{"ip_address": end.ip}]}
            | {"security_groups": ["g"]}
            for id_, end in zip(NAMES, ENDS, strict=True)
        ],
        "trunks": [{"id": "trunk-1", "port_id": "parent", "sub_ports": subports}],
    }


class Host:
    def __init__(self, box, agent):
        self.box, self.agent = box, agent
        agent.apply(state(sub_a=10, sub_b=20))
        self.peer, self.peer_a = box.add_wires(["peer", "peer-a"])
        self.plug("sub-a", "sub-b")

    def plug(self, *subports):
        self.box.vsctl(
            "add-br", BRIDGE, "--", "set", "Bridge", BRIDGE, f"datapath_type={self.box.datapath}"
        )
        self.guest = self.box.add_wire(None, bridge=BRIDGE)
        self.wait(*subports)

    def wait(self, *subports):
        for id_ in ("parent", "peer", "peer-a", *subports):
            self.agent.wait_for(id_, "complete")

    def send(self, sender, target, tag=None, number=7):
        self.box.settle()
        frame = frames.udp(sender, target, number)
        return self.box.delivered(self.guest, frame if tag is None else frames.vlan(frame, tag))

    def ends(self):
        names = self.box.vsctl("list-ports", self.box.bridge).split()
        return sorted(name for name in names if name[:4] in ("tpi-", "spi-"))


@pytest.fixture
def host(sandbox, agent):
    return Host(sandbox, agent)


def test_each_vlan_is_a_port_with_its_own_network_and_rules(host):
    assert host.send(PARENT, PEER) == host.send(SUB_B, PEER, 20) == {host.peer}
    assert host.send(SUB_A, PEER_A, 10) == {host.peer_a}
    assert host.send(SUB_A, PEER_A, 10, number=8) == set()
    # LP 2048785: no tagged frame enters as the parent, nor an untagged one as a subport.
    for sender, tag in ((PARENT, 10), (PARENT, 20), (PARENT, 30), (SUB_B, None)):
        assert host.send(sender, PEER, tag) == set()
    [frame] = host.box.exchange(host.peer_a, frames.udp(PEER_A, SUB_A, 7))[host.guest]
    assert frame[12:16] == b"\x81\x00\x00\x0a"


def without_port_security(*ids):
    desired = state(sub_a=10, sub_b=20)
    for port in desired["ports"]:
        if port["id"] in ids:
            port.update(port_security_enabled=False, security_groups=[])
    return desired


def test_a_frame_for_an_unsecured_parent_cannot_pose_as_a_subports(host):
    """The trunk's bridge strips a tag of VLAN 0, and the guest would see the one under it."""
    host.agent.apply(without_port_security("parent", "peer"))
    host.box.settle()
    assert host.box.delivered(host.peer, frames.udp(PEER, PARENT, 8)) == {host.guest}
    posing = frames.vlan(frames.udp(PEER_A, SUB_A._replace(mac=frames.BROADCAST.mac), 8), 10)
    for frame in (posing, frames.vlan(posing, 0), frames.vlan(posing, 0, 0x88A8)):
        assert host.box.exchange(host.peer, frame, [host.guest]) == {}


def test_a_second_tag_does_not_hide_a_packet_from_an_unsecured_ports_denies(host):
    desired = without_port_security("parent", "sub-b", "peer")
    rule = {"direction": "egress", "action": "deny", "protocol": "udp"}
    rule |= {"port_range_min": 9, "port_range_max": 9}
    desired["security_groups"] += [{"id": "ops", "apply_to": "all", "security_group_rules": [rule]}]
    host.agent.apply(desired)
    host.box.settle()
    for sender, tag in ((PARENT, 0), (SUB_B, 20)):
        assert host.send(sender, PEER, tag, number=8) == {host.peer}
        assert host.send(sender, PEER, tag, number=9) == set()
        hidden = frames.vlan(frames.vlan(frames.udp(sender, PEER, 9), 0), tag)
        assert host.box.exchange(host.guest, hidden, [host.peer]) == {}


def test_a_second_tag_does_not_hide_forged_arp_on_a_host_without_security_groups(sandbox):
    host = Host(sandbox, sandbox.start_agent(config="[firewall]\nsecurity_groups = false"))
    sandbox.settle()

    def passes(frame):
        return bool(sandbox.exchange(host.guest, frames.vlan(frame, 10), [host.peer_a]))

    forged = frames.arp(SUB_A._replace(ip="192.0.2.254"), PEER_A, reply=True)
    assert passes(frames.arp(SUB_A, PEER_A, reply=True))
    assert (passes(forged), passes(frames.vlan(forged, 0))) == (False, False)


def test_explain_and_verify_take_a_subport_for_a_port_like_any_other(host):
    for number, expected in ((7, "allow"), (8, "deny")):
        question = {"port": "sub-a", "direction": "egress", "protocol": "udp", "dst_port": number}
        more = {"remote": PEER_A.ip, "trace": True}
        answer = host.agent.request("POST", "/v1/explain", question | more)
        assert answer["verdict"] == answer["trace"]["verdict"] == expected
    wait_until_equal(host.agent)


def test_a_subports_rules_hold_behind_a_hybrid_parents_linux_bridge(host):
    """LP 1669074."""
    box = host.box
    host.guest.unplug()
    box.namespace.ip(
        [
            "link add qbr up type bridge ageing_time 0 mcast_snooping 0",
            "link add qvb up master qbr type veth peer name qvo",
            "link set qvo up",
            f"link set {host.guest.name} master qbr",
        ]
    )
    box.vsctl("add-port", BRIDGE, "qvo")

    def arrivals():
        # A barrier does not follow frames through a Linux bridge, but they keep their order.
        for number in (8, 7):
            host.guest.send(frames.vlan(frames.udp(SUB_A, PEER_A, number), 10))
        return host.peer_a.receive(0.1)

    assert wait_until(arrivals, "the allowed frame") == frames.udp(SUB_A, PEER_A, 7)


def test_a_subport_has_a_qos_policy_of_its_own(host):
    desired = state(sub_a=10, sub_b=20)
    desired["ports"][2]["qos_policy_id"] = "marks"
    rules = [{"type": "dscp_marking", "dscp_mark": 26}]
    host.agent.apply(desired | {"qos_policies": [{"id": "marks", "rules": rules}]})
    host.box.settle()
    sent = frames.udp(PARENT, PEER, 7), frames.vlan(frames.udp(SUB_B, PEER, 7), 20)
    assert [frame[15] >> 2 for frame in host.box.exchange(host.guest, sent)[host.peer]] == [0, 26]


def test_a_bridge_that_goes_takes_its_ends_along_and_a_new_one_gets_them_back(host):
    """LP 1869244, 1807239, 2095000: a hard reboot deletes the whole bridge and makes it again."""
    host.box.vsctl("del-br", BRIDGE)
    wait_until(lambda: not host.ends(), "the ends to go")
    host.agent.wait_for("sub-a", "waiting")
    host.plug("sub-a")
    host.box.vsctl("--no-wait", "del-br", BRIDGE)
    host.plug("sub-a")
    wait_until(lambda: host.send(SUB_A, PEER_A, 10) == {host.peer_a}, "the subport")
    status = host.agent.status()
    assert (status["switch_ports"], status["repairs"]["count"]) == ([], 0)


def test_a_stock_agents_pairs_are_adopted_and_its_stale_ones_removed(host):
    """LP 1623708: one subport came and another went while no agent ran."""
    host.agent.apply(state(sub_a=10))
    wait_until(lambda: host.ends() == ["spi-sub-a", "tpi-parent"], "the pair to go")
    host.agent.stop()
    for name in ("spi-sub-a", "spt-sub-a"):
        host.box.vsctl("remove", "Interface", name, "external_ids", "portwright-feature")
    before = host.box.vsctl("get", "Interface", "spi-sub-a", "_uuid")
    stale = "set", "Interface", "spi-gone", "type=patch", "options:peer=spt-gone"
    host.box.vsctl("--no-wait", "add-port", host.box.bridge, "spi-gone", "--", *stale)
    host.agent.start()
    host.agent.apply(state(sub_a=10, sub_b=21))
    host.wait("sub-a", "sub-b")
    wait_until(lambda: host.ends() == ["spi-sub-a", "spi-sub-b", "tpi-parent"], "the sweep")
    assert host.box.vsctl("get", "Interface", "spi-sub-a", "_uuid") == before
    assert (host.send(SUB_B, PEER, 21), host.send(SUB_B, PEER, 20)) == ({host.peer}, set())


def test_a_vlan_that_is_named_twice_is_refused(agent):
    with pytest.raises(AgentError, match="trunk 'trunk-1', sub_ports: VLAN 10 is named twice"):
        agent.apply(state(sub_a=10, sub_b=10))


def test_long_names_that_start_alike_share_no_bridge_and_no_device(agent):
    desired = state()
    with pytest.raises(AgentError, match="id: names the trunk's bridge"):
        agent.apply(desired | {"trunks": [{"id": "trunk-web-1", "port_id": "parent"}]})
    ids = "vm-frontend-1", "vm-frontend-2"
    for port, id_ in zip(desired["ports"][1:], ids, strict=False):
        port["id"] = id_
    subports = [{"port_id": id_, "segmentation_id": tag} for tag, id_ in enumerate(ids, 1)]
    desired["trunks"][0]["sub_ports"] = subports
    assert agent.apply(desired)["warnings"] == []
    assert agent.status()["switch_ports"] == []
