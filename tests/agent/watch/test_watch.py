"""`watch` and `capture`, as commands, on real packets."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count

import pytest

from portwright.pipeline import DROP, EGRESS, NEXT, Function, Table
from portwright.testing import frames, wait_until
from tests.pipeline.lab import OPEN, REFUSED, A, B, C, lab, udp_to
from tests.pipeline.test_idle import visited

BLOCKED = 1313
FORGED = A._replace(ip="192.0.2.99")
_NUMBERS = count()


class Blocker(Function):
    name, direction = "blocker", EGRESS
    table = Table(miss=NEXT)

    def flows(self):
        yield self.table.flow(udp_to(BLOCKED), DROP)


@pytest.fixture(scope="module")
def host():
    with lab(Blocker) as running:
        yield running


class Command:
    def __init__(self, host, *arguments):
        stem = host.box.directory / f"command-{next(_NUMBERS)}"
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        socket = "--socket", host.box.env["PORTWRIGHT_SOCKET"]
        with self.out.open("wb") as out, self.err.open("wb") as err:
            words = [sys.executable, "-m", "portwright", *map(str, arguments), *socket]
            self.process = subprocess.Popen(words, stdout=out, stderr=err)

    def events(self):
        return [json.loads(line) for line in self.out.read_text().split("\n")[:-1]]

    def event(self, **wanted):
        def found():
            return next((e for e in self.events() if wanted.items() <= e.items()), None)

        return wait_until(found, f"an event with {wanted}")


@contextmanager
def running(host, *arguments):
    """Kills the command afterwards, and checks that the switch is then as it was."""
    before, command = contents(host), Command(host, *arguments)
    try:
        wait_until(lambda: "Ctrl-C" in command.err.read_text(), "the command to start", 60)
        host.box.settle()
        yield command
    finally:
        command.process.kill()
        command.process.wait()
        print(command.err.read_text())
    wait_until(lambda: contents(host) == before, "the command's flows and meters to go")


def contents(host):
    return host.contents(), copying_flows(host)


def copying_flows(host):
    return [
        flow for flow in host.box.flows() if "hard_timeout=10," in flow and "controller" in flow
    ]


def verdict(host):
    return host.agent.request("POST", "/v1/verify")["verdict"]


def tshark(path):
    fields = "-T", "fields", "-e", "ip.src", "-e", "udp.dstport", "-e", "frame.len"
    text = subprocess.check_output(["tshark", "-n", "-r", path, *fields], text=True)
    return [tuple(line.split("\t")) for line in text.splitlines()]


def test_watch_gives_the_reason_for_each_kind_of_drop(host):
    with running(host, "watch", "--json") as watch:
        assert verdict(host) == "equal"
        assert host.reached("a", "b", source_port=4000) == {"b"}
        assert host.reached("a", "b", REFUSED) == host.reached("a", "b", BLOCKED) == set()
        assert host.exchange("a", [frames.udp(FORGED, B, OPEN), frames.arp(FORGED, B)]) == {}
        assert watch.event(event="accept", port="b", source=A.ip)["rule"] == "ingress"
        refused = watch.event(event="drop", dst_port=REFUSED)
        assert (refused["port"], refused["direction"]) == ("b", "ingress")
        assert "no ingress rule of udp" in refused["reason"]
        assert watch.event(event="drop", dst_port=BLOCKED)["reason"] == "dropped by blocker"
        for protocol in ("udp", "arp"):
            reason = watch.event(event="drop", source=FORGED.ip, protocol=protocol)["reason"]
            assert "anti-spoofing" in reason
            assert FORGED.ip in reason
    assert verdict(host) == "equal"
    assert not {name for name in visited(host) if name.endswith(("-watch", "-capture"))}


def test_watch_keeps_to_its_port_and_to_drops(host):
    with running(host, "watch", B.ip, "--drops", "--count", 1) as watch:
        assert host.reached("a", "b", source_port=4001) == {"b"}
        host.reached("a", "c", REFUSED)
        host.reached("a", "b", REFUSED, source_port=4002)
        assert watch.process.wait(30) == 0
        [line] = watch.out.read_text().splitlines()
        assert f"drop    b  ingress  udp {A.ip}:4002 > {B.ip}:{REFUSED}  dropped by default" in line


def test_a_scan_is_cut_to_the_rate_and_the_rest_is_counted(host):
    start = time.monotonic()
    with running(host, "watch", "c", "--drops", "--json") as watch:
        for source_port in range(1, 1000):
            host.wires["a"].send(frames.udp(A, C, REFUSED, source_port))
        wait_until(lambda: "missed" in watch.err.read_text(), "the missed packets' count")
        assert host.reached("a", "c") == {"c"}
        assert len(wait_until(watch.events, "some lines")) <= 50 + 25 * (time.monotonic() - start)


def test_tshark_reads_captures_from_before_and_after_the_filter(host, tmp_path):
    file, large = tmp_path / "b.pcap", frames.udp(A, B, OPEN, payload=bytes(1400))
    with (
        running(host, "capture", "b", "-w", file) as before,
        running(host, "capture", "b", "-w", "-", "--after-filter", "-c", 2) as after,
    ):
        assert verdict(host) == "equal"
        assert host.reached("a", "c") == {"c"}
        assert host.reached("a", "b", REFUSED) == set()
        assert host.exchange("a", large) == {"b": [large]}
        last = frames.udp(B, A, OPEN + 1)
        assert host.exchange("b", last) == {"a": [last]}
        assert after.process.wait(30) == 0
        wait_until(lambda: file.read_bytes().endswith(last), "the last packet")
        passed = [(A.ip, str(OPEN), str(len(large))), (B.ip, str(OPEN + 1), str(len(last)))]
        assert tshark(after.out) == passed
        refused, *others = tshark(file)
        assert (refused[:2], others) == ((A.ip, str(REFUSED)), passed)
        assert file.stat().st_mode & 0o777 == 0o600
        assert before.process.poll() is None


def test_an_interrupt_ends_a_capture_well(host, tmp_path):
    # A shell's background job ignores interrupts, and its children would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with running(host, "capture", "b", "-w", tmp_path / "b.pcap") as capture:
            capture.process.send_signal(signal.SIGINT)
            assert capture.process.wait(30) == 0
            assert "captured 0 packets" in capture.err.read_text()
    finally:
        signal.signal(signal.SIGINT, inherited)


def test_bad_input_is_refused_and_spoils_no_file(host, tmp_path):
    (file := tmp_path / "old.pcap").write_text("kept")
    result = host.agent.cli("capture", "nobody", "-w", file)
    assert (result.returncode, file.read_text()) == (2, "kept")
    assert "nobody" in result.stderr
    result = host.agent.cli("capture", "a", "-w", tmp_path / "missing" / "a.pcap")
    assert result.returncode == 2
    assert "cannot write" in result.stderr


@pytest.mark.slow
def test_the_flows_last_while_the_agent_does_and_time_out_when_it_is_killed(host):
    host.settle()
    with running(host, "watch", "a") as watch:

        def age():
            dump = host.box.ofctl("dump-flows", host.box.bridge)
            return max(map(float, re.findall(r"duration=([\d.]+)s.*hard_timeout=10,", dump)))

        seen = [age()]
        wait_until(lambda: seen.append(age()) or seen[-1] < seen[-2], "the flows to be renewed")
        assert len(copying_flows(host)) == 4
        host.agent.kill()
        assert watch.process.wait(30) == 1
        assert "the agent has stopped" in watch.err.read_text()
        wait_until(lambda: not copying_flows(host), "the flows to time out", 60)
        host.box.settle()
        assert host.reached("a", "b", source_port=4003) == {"b"}
        assert host.reached("a", "b", REFUSED) == set()
        host.agent.start()
        host.settle()
    assert verdict(host) == "equal"
