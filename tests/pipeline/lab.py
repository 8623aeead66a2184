"""A small host for trying functions: on the real agent with `lab`, or on a bare manager.

The secured ports may send UDP to ports below 9000, and receive it on 1000 to 1999.
"""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from portwright.agent.config import Config
from portwright.agent.dataplane.dry_run import compile_state
from portwright.agent.features.loading import LoadedFeatures, load_features
from portwright.feature import Feature
from portwright.model import read_documents
from portwright.pipeline import IPV4, fields, to_ports
from portwright.testing import Endpoint, Sandbox, frames, wait_until
from tests.support import faults

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/service-chain"
OPEN, REFUSED, UNSENDABLE = 1000, 2000, 9000
NAMES = ("a", "b", "c", "far", "tap")
A, B, C, FAR, TAP = (Endpoint(f"fa:16:3e:00:00:0{n}", f"192.0.2.{n}") for n in range(1, 6))
ENDS = dict(zip(NAMES, (A, B, C, FAR, TAP), strict=True))
EVERYONE = frames.multicast("224.0.0.1")


def udp_to(number):
    return [IPV4, *to_ports(17, number, number)[0]]


def port(name, /, **changes):
    """`a`, `b` and `c` share a network. `far` and `tap` share another; `tap` is not secured."""
    return {
        "id": name,
        "network_id": "other" if name in ("far", "tap") else "net",
        "mac_address": ENDS[name].mac,
        "fixed_ips": [{"ip_address": ENDS[name].ip}],
        "port_security_enabled": name != "tap",
        "security_groups": [] if name == "tap" else ["udp"],
    } | changes


def state(**changes):
    """The whole state, with changes to the ports that are named."""
    ranges = {"egress": (1, UNSENDABLE - 1), "ingress": (OPEN, REFUSED - 1)}
    rules = [
        {"id": way, "direction": way, "protocol": "udp"}
        | {"port_range_min": low, "port_range_max": high}
        for way, (low, high) in ranges.items()
    ]
    return {
        "networks": [{"id": "net"}, {"id": "other"}],
        "security_groups": [{"id": "udp", "security_group_rules": rules}],
        "ports": [port(name, **changes.get(name, {})) for name in NAMES],
    }


def with_qos(name, *rules):
    policies = {"qos_policies": [{"id": "qos", "rules": list(rules)}]}
    return state(**{name: {"qos_policy_id": "qos"}}) | policies


def manager_of(*kinds, desired=None):
    """A manager with the default functions and these, that has compiled the state."""
    document = read_documents([("state", json.dumps(desired or state()).encode())])
    functions = [*load_features(Config()).functions(), *(kind() for kind in kinds)]
    return compiled(Config(), functions, document.objects)


def compiled(config, functions, objects):
    loaded = LoadedFeatures(load_features(config).features, lambda: functions)
    return compile_state(config, loaded, objects).manager


def header(frame, field):
    """A field of an untagged IPv4 frame with UDP."""
    start, end, shift = {
        fields.ETH_DST: (0, 6, 0),
        fields.IP_DSCP: (15, 16, 2),
        fields.IP_TTL: (22, 23, 0),
        fields.UDP_SRC: (34, 36, 0),
        fields.UDP_DST: (36, 38, 0),
    }[field]
    return int.from_bytes(frame[start:end]) >> shift


def install(directory, kinds):
    """Gives these classes and the example entry points. Returns the `PYTHONPATH` for them."""
    lines = ["service-chain = service_chain:ServiceChain"]
    for features in (False, True):
        lines += ["[portwright.features]"] if features else []
        own = (kind for kind in kinds if issubclass(kind, Feature) is features)
        lines += [f"{kind.name} = {kind.__module__}:{kind.__name__}" for kind in own]
    info = directory / "trial-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: trial\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join(["[portwright.functions]", *lines]))
    return os.pathsep.join(map(str, (directory, ROOT, EXAMPLE)))


def config(extensions, settings=""):
    return f'log_format = "json"\nextensions = {json.dumps(list(extensions))}\n{settings}'


class Lab:
    def __init__(self, box, text, desired):
        self.box = box
        self.agent = box.start_agent(config=text)
        self.wires = dict(zip(NAMES, box.add_wires(NAMES), strict=True))
        self.agent.apply(desired)
        self.settle()

    def settle(self):
        def ready():
            return all(p["phase"] in ("complete", "error") for p in self.agent.status()["ports"])

        wait_until(ready, "the ports to settle")
        self.agent.wait()
        self.box.settle()

    def apply(self, desired):
        self.agent.apply(desired)
        self.settle()

    def restart(self, text=None):
        """Returns how many changes the new agent made to the bridge."""
        self.agent.stop()
        if text is not None:
            (self.box.directory / "agent.toml").write_text(text)
        self.agent.start()
        self.settle()
        return int(re.findall(r"after (\d+) changes", self.agent.log)[-1])

    def exchange(self, sender, sent):
        """The frames that arrive, by port."""
        arrived = self.box.exchange(self.wires[sender], sent)
        return {name: arrived[wire] for name, wire in self.wires.items() if arrived.get(wire)}

    def reached(self, sender, target, number=OPEN, **options):
        """The ports that get a datagram from one port to another."""
        frame = frames.udp(ENDS[sender], ENDS[target], number, **options)
        return set(self.exchange(sender, frame))

    def phases(self):
        return {port["id"]: port["phase"] for port in self.agent.status()["ports"]}

    def quarantined(self):
        return {(q["function"], q["scope"]): q["cause"] for q in self.agent.status()["quarantined"]}

    def records(self, function):
        """What a function has logged."""
        lines = self.agent.log.split("\n")[:-1]
        records = (json.loads(line) for line in lines if line.startswith("{"))
        return [r for r in records if r["logger"] == f"portwright.function.{function}"]

    def wait_for_record(self, function, **wanted):
        def found():
            return next((r for r in self.records(function) if wanted.items() <= r.items()), None)

        return wait_until(found, f"{function} to log {wanted}")

    def contents(self):
        return faults.contents(self.box)


@contextmanager
def lab(*kinds, extensions=None, settings="", desired=None):
    """The agent with these classes installed. `extensions` says which to load, if not those."""
    with Sandbox() as box, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", install(box.directory, kinds))
        names = [kind.name for kind in kinds] if extensions is None else extensions
        running = Lab(box, config(names, settings), desired or state())
        try:
            yield running
        finally:
            print(running.agent.log)  # pytest shows this when the test has failed
