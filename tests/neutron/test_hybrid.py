"""Only the stock agent's own chains leave iptables."""

from portwright.neutron.adoption.iptables import removal

SAVED = """\
*nat
:POSTROUTING ACCEPT [0:0]
-A POSTROUTING -j MASQUERADE
COMMIT
*filter
:FORWARD ACCEPT [0:0]
:neutron-filter-top - [0:0]
:neutron-l3-agent-local - [0:0]
:neutron-openvswi-FORWARD - [0:0]
:neutron-openvswi-local - [0:0]
-A FORWARD -s 192.0.2.1/32 -j DROP
-A FORWARD -j neutron-openvswi-FORWARD
-A neutron-filter-top -j neutron-l3-agent-local
-A neutron-filter-top -j neutron-openvswi-local
-A neutron-openvswi-FORWARD -m comment --comment "A jump." -j neutron-openvswi-local
COMMIT
"""


def test_jumps_go_first_then_rules_then_chains_and_nothing_else():
    assert removal(SAVED).splitlines() == [
        "*filter",
        "-D FORWARD -j neutron-openvswi-FORWARD",
        "-D neutron-filter-top -j neutron-openvswi-local",
        "-F neutron-openvswi-FORWARD",
        "-F neutron-openvswi-local",
        "-X neutron-openvswi-FORWARD",
        "-X neutron-openvswi-local",
        "COMMIT",
    ]
