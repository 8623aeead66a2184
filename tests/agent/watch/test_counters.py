"""The drop counters, in `status PORT` and the metrics, on real packets."""

from portwright.testing import frames, wait_until
from tests.agent.watch.test_watch import BLOCKED, FORGED, Blocker
from tests.pipeline.lab import OPEN, REFUSED, UNSENDABLE, A, B, C, lab


def drops(host, port):
    counts = host.agent.request("GET", f"/v1/status?port={port}")["drops"]
    return {(count["direction"], count["reason"]): count["packets"] for count in counts}


def test_drops_are_counted_by_port_and_reason_and_outlive_the_agent():
    with lab(Blocker) as host:
        assert host.reached("a", "b") == host.reached("c", "b") == {"b"}
        assert drops(host, "a") == {}
        # Conntrack calls a datagram invalid if its length is more than it has.
        overlong = frames.udp(A, B, OPEN)[:38] + b"\xff\xff\0\0"
        dropped = [frames.udp(FORGED, B, OPEN)] * 3 + [frames.arp(FORGED, B)]
        dropped += [frames.udp(A, B, UNSENDABLE)] * 2 + [frames.udp(A, B, REFUSED)] * 5
        dropped += [frames.udp(A, B, BLOCKED), overlong]
        assert host.exchange("a", dropped) == {}
        sent = {"anti-spoofing": 4, "rules": 2, "extension": 1, "invalid": 1}
        wanted = {("egress", reason): packets for reason, packets in sent.items()}
        wait_until(lambda: drops(host, "a") == wanted, "the sender's counts")
        wait_until(lambda: drops(host, "b") == {("ingress", "rules"): 5}, "the receiver's counts")
        assert drops(host, C.ip) == {}

        assert host.restart() == 0
        text = host.agent.cli("status", A.ip).stdout
        assert "4 sent with a spoofed source" in text
        assert "portwright watch a --drops" in text
        line = 'portwright_dropped_packets_total{direction="ingress",port="b",reason="rules"} 5.0'
        assert line in host.agent.request("GET", "/metrics")
