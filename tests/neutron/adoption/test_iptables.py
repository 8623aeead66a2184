"""The stock agent's own chains leave iptables, and hybrid ports stay accepted."""

import sys

from portwright.neutron.adoption.iptables import removal
from tests.support.states import A, B, C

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


def take_over(box, accept):
    code = f"from portwright.neutron.adoption.iptables import *; take_over(accept={accept})"
    box.run(sys.executable, "-c", code)


def test_bridged_guests_stay_accepted_on_a_host_that_rejects_forwarding(sandbox):
    one, two = (sandbox.add_guest(None, end.mac, [end.ip], plug=False) for end in (A, B))
    sandbox.namespace.ip(
        [
            "link add qbr0 up type bridge",
            f"address add {C.ip}/24 dev qbr0",
            *(f"link set {guest.name} master qbr0" for guest in (one, two)),
        ]
    )
    sandbox.namespace.sysctl({"bridge/bridge-nf-call-iptables": 1})
    two.listen(22)
    rules = SAVED.replace("-j DROP", "-j DROP\n-A FORWARD -j REJECT")
    sandbox.run("iptables-restore", input=rules[rules.index("*filter") :])
    assert not one.connects(B.ip, 22)
    assert one.ping(C.ip, 30)

    for _ in range(2):
        take_over(sandbox, True)
    saved = sandbox.run("iptables-save").stdout
    assert ("neutron-openvswi" in saved, saved.count("portwright")) == (False, 4)
    assert one.connects(B.ip, 22, 30)
    assert not one.ping(C.ip, 1)

    take_over(sandbox, False)
    assert "portwright" not in sandbox.run("iptables-save").stdout
    assert not one.connects(B.ip, 22)
