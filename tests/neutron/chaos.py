"""The chaos run under a real Neutron, with restarts of its broker and its servers.

    python -m tests.neutron.chaos [--events 200] [--seed 1]

The run keeps no model of the cloud. Each check reads Neutron's API, and the host's verdicts on the
probes must come to equal the evaluator's, with no help such as a resync by hand.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from lab import PORTWRIGHT, Cloud, endpoint, udp
from lab.processes import PATIENCE
from lab.trunks import Trunk
from portwright.testing import SandboxError, frames, wait_until
from tests.support import faults, states
from tests.support.chaos import ChaosRun, main
from tests.support.evaluator import Evaluator, Packet

_SERVICES = (6000, 6001, 6002)
_VISITORS = range(10, 17)
# Two stay here and one stays there, so that every stream and check has a port to judge.
*_MOBILE, _FAR, _TARGET, _FORGER = _VISITORS
_OUTSIDERS = tuple(map(states.endpoint, (100, 101)))
_MARKS = (10, 26, 46)
_TAG, _RATE, _UDP = 10, 50, 17


class NeutronChaos(ChaosRun):
    """`a`, `b` and `c` stay as in `faults.serving`. The visitors and their groups change.

    A visitor has a device on the host that it is bound to: `here`, where the faults strike, or
    `there`. The port `probe` has no port security, so it can send from any address.
    """

    check_every = 5

    def __init__(self, cloud, seed):
        self.cloud, self.api, self.controller = cloud, cloud.api, cloud.controller
        self.here, self.there = cloud.add_host("here"), cloud.add_host("there")
        super().__init__(self.here.box, seed)
        self.agent = self.here.agent
        for host in (self.here, self.there):
            host.start_portwright()
        self.network = self.api.create("networks", {"provider:network_type": "vxlan"})
        subnet = {"cidr": "10.0.0.0/16", "gateway_ip": None, "ip_version": 4, "enable_dhcp": False}
        self.api.create("subnets", {"network_id": self.network["id"], **subnet})
        self.offices = self.api.create("address-groups", {"name": "offices"})
        self.groups = [cloud.group() for _ in range(3)]
        self.policy = self.api.create("qos/policies", {"name": "marked"})
        self.marking = f"qos/policies/{self.policy['id']}/dscp_marking_rules"
        self.mark = self.api.create(self.marking, {"dscp_mark": _MARKS[0]})
        self._add_fixed_ports()
        self.visitors, self.probes = {}, Counter()
        self.spare_wires = {
            (host, number): host.box.add_wire(None, plug=False)
            for host in (self.here, self.there)
            for number in _VISITORS
        }
        for number in _VISITORS:
            host = self.there if number == _FAR else self.here
            self._plug(number, host, self._port(number, host, self._some_groups()))
        for _ in range(12):
            self.change_rule()
        self.check()
        assert self.box.delivered(self.wires["a"], faults.request()) == {self.wires["b"]}

    def _add_fixed_ports(self):
        clients, others = self.cloud.group(), self.cloud.group()
        servers = self.cloud.group(udp(5000, remote_group_id=clients["id"]))
        ports = {
            "a": self._port(1, self.here, [clients]),
            "b": self._port(2, self.here, [servers]),
            "c": self._port(3, self.here, [others], qos_policy_id=self.policy["id"]),
            "probe": self._port(4, self.here, [], port_security_enabled=False),
        }
        wires = self.box.add_wires(port["id"] for port in ports.values())
        self.wires = dict(zip(ports, wires, strict=True))
        self.subport = self._port(6, None, [clients])
        self.trunk = Trunk(self.cloud, self._port(5, None, [others]), {})
        self.trunk.bind(self.here)
        self.guest = self.box.add_wire(None, plug=False)
        self.trunk.plug(self.here, self.guest.name)

    def _port(self, number, host, groups, **fields):
        end = states.endpoint(number)
        addresses = {"mac_address": end.mac, "fixed_ips": [{"ip_address": end.ip}]}
        return self.cloud.port(self.network, host, groups, **addresses, **fields)

    def _some_groups(self):
        return self.chance.sample(self.groups, self.chance.randrange(1, 3))

    # Changes through the API

    def change_rule(self):
        """Adds a rule, or deletes it if it is there."""
        group = self.chance.choice(self.groups)
        remote = self.chance.choice(
            [
                {"remote_ip_prefix": f"{self.chance.choice(_OUTSIDERS).ip}/32"},
                {"remote_address_group_id": self.offices["id"]},
                *({"remote_group_id": other["id"]} for other in self.groups),
            ]
        )
        rule = udp(self.chance.choice(_SERVICES), **remote)
        rules = self.api.find("security-group-rules", f"security_group_id={group['id']}")
        if same := [each for each in rules if rule.items() <= each.items()]:
            self.api.delete("security-group-rules", same[0]["id"])
        else:
            self.cloud.rule(group, rule)

    def revoke_rule(self):
        rules = self.api.find("security-group-rules")
        if own := [rule for rule in rules if rule["port_range_min"] in _SERVICES]:
            self.api.delete("security-group-rules", self.chance.choice(own)["id"])

    def change_addresses(self):
        address = f"{self.chance.choice(_OUTSIDERS).ip}/32"
        (offices,) = self.api.find("address-groups")
        action = "remove" if address in offices["addresses"] else "add"
        path = f"address-groups/{offices['id']}/{action}_addresses"
        self.api.request("PUT", path, {"addresses": [address]})

    def add_or_delete_port(self):
        number = self.chance.choice(_MOBILE)
        if number in self.visitors:
            host, port = self.visitors.pop(number)
            self.spare_wires[host, number].unplug()
            self.api.delete("ports", port["id"])
        else:
            host = self.chance.choice((self.here, self.here, self.there))
            self._plug(number, host, self._port(number, host, self._some_groups()))

    def change_port(self):
        number = self.chance.choice(sorted(self.visitors))
        groups = [group["id"] for group in self._some_groups()]
        is_up = self.chance.random() < 0.7 or number not in _MOBILE
        fields = {"security_groups": groups, "admin_state_up": is_up}
        self.api.update("ports", self.visitors[number][1]["id"], fields)

    def move_port(self):
        """As in a cold migration."""
        if mobile := [number for number in _MOBILE if number in self.visitors]:
            number = self.chance.choice(mobile)
            host, port = self.visitors[number]
            self.spare_wires[host, number].unplug()
            other = self.there if host is self.here else self.here
            self.api.update("ports", port["id"], {"binding:host_id": other.name})
            self._plug(number, other, port)

    def _plug(self, number, host, port):
        host.plug([(self.spare_wires[host, number].name, port)])
        self.visitors[number] = host, port

    def change_mark(self):
        fields = {"dscp_mark": self.chance.choice(_MARKS)}
        self.mark = self.api.update(self.marking, self.mark["id"], fields)

    def change_trunk(self):
        if self.trunk.subports:
            self.trunk.remove(_TAG)
        else:
            self.trunk.add({_TAG: self.subport})

    @property
    def changes(self):
        return {
            self.change_rule: 20,
            self.revoke_rule: 6,
            self.change_addresses: 8,
            self.add_or_delete_port: 14,
            self.change_port: 12,
            self.move_port: 8,
            self.change_mark: 4,
            self.change_trunk: 6,
        }

    # Faults, each with changes that the agent cannot hear of

    def _some_changes(self):
        for change in self.chance.choices([*self.changes], [*self.changes.values()], k=3):
            self.history.append((f"meanwhile {change.__name__}", self.history[-1][1]))
            change()

    @contextmanager
    def _changing(self):
        """A request may wait for what is down, so they are made beside the block."""
        with ThreadPoolExecutor(1) as thread:
            changing = thread.submit(self._some_changes)
            with suppress(TimeoutError):
                changing.result(timeout=5)
            yield
        changing.result()

    def restart_broker(self):
        self.controller.daemons.stop("broker", kill=True)
        with self._changing():
            self.controller.start_broker()

    def restart_rpc_server(self):
        self.add_or_delete_port()  # The agent's calls about it may be under way.
        self.controller.daemons.stop("rpc", kill=True)
        with self._changing():
            self.controller.start_rpc_server()

    def restart_servers(self):
        """A push that dies with the API's process leaves no sign, so none may be waiting."""
        self.check()
        self.controller.restart_servers()

    def kill_agent(self):
        self.change_rule()
        self.here.daemons.stop(PORTWRIGHT, kill=True)
        with self._changing():
            self.here.start(PORTWRIGHT)
        self.here.wait_until_serving()

    def restart_ovsdb(self):
        self.box.restart_ovsdb()

    def restart_vswitchd(self):
        self.change_rule()
        with self.outage():
            self.box.restart_vswitchd()

    # The run

    def weights(self):
        return self.changes | {
            self.restart_broker: 4,
            self.restart_rpc_server: 3,
            self.restart_servers: 1,
            self.kill_agent: 4,
            self.restart_ovsdb: 2,
            self.restart_vswitchd: 2,
        }

    def allowed_streams(self):
        a, b = self.wires["a"], self.wires["b"]
        return {"requests": (a, b, faults.request, _RATE), "replies": (b, a, faults.reply, _RATE)}

    def denied_streams(self):
        def to_visitor(data):
            return frames.udp(states.A, states.endpoint(_TARGET), 23, payload=data)

        a, b, c = (self.wires[name] for name in "abc")
        first, second = (self.spare_wires[self.here, number] for number in (_TARGET, _FORGER))
        return {
            "from no member": (c, b, faults.intrusion, _RATE),
            "to a visitor": (a, first, to_visitor, _RATE),
            "forged by a visitor": (second, b, faults.request, _RATE),
        }

    def run(self, *arguments):
        summary = super().run(*arguments)
        assert len(self.probes) == 2, f"every probe had the same fate: {self.probes}"
        return summary | {"probes": dict(self.probes)}

    def check(self):
        ports = self.api.find("ports")
        oracle = Evaluator(
            {
                "networks": [self.network],
                "security_groups": [_as_state(g) for g in self.api.find("security-groups")],
                "address_groups": self.api.find("address-groups"),
                "ports": [_unbound(port) for port in ports],
            }
        )
        wrong = []

        def is_level():
            self.box.settle()
            wrong[:] = [
                *self._wrong_verdicts(oracle),
                *self._wrong_tunnels(oracle),
                *self._wrong_features(),
                *self._wrong_statuses(),
            ]
            if wrong:
                time.sleep(1)  # Each look takes the server's time.
            return not wrong

        try:
            wait_until(is_level, "the host to be level with Neutron", PATIENCE)
        except SandboxError as error:
            error.add_note("\n".join(wrong))
            raise
        faults.wait_until_equal(self.agent)
        assert "Traceback" not in self.there.agent.log, self.there.agent.log

    def _wrong_verdicts(self, oracle):
        """Sends to each visitor here, on each service, from every address that a rule can name."""
        sources = (*_OUTSIDERS, *map(states.endpoint, _VISITORS))
        for number, (host, port) in self.visitors.items():
            if host is not self.here:
                continue
            target, wire = endpoint(port), self.spare_wires[host, number]
            cases = [(s, service) for s in sources if s != target for service in _SERVICES]
            probes = (
                (self.wires["probe"], frames.udp(_probing_as(source), target, service))
                for source, service in cases
            )
            found = self.box.delivered_each(probes, [wire])
            for (source, service), wires in zip(cases, found, strict=True):
                packet = Packet(*_probing_as(source), *target, _UDP, (40_000, service))
                fate = "passed" if wires else "was dropped"
                self.probes[fate] += 1
                if bool(wires) != oracle.decide(port["id"], "ingress", packet).allowed:
                    yield f"{source.ip} to {target.ip}:{service} {fate}"

    def _wrong_features(self):
        c, b, probe = (self.wires[name] for name in ("c", "b", "probe"))
        marked = frames.udp(states.C, states.D, 9)
        arrived = self.box.exchange(c, marked, [probe]).get(probe, [])
        marks = [frame[15] >> 2 for frame in arrived if frame[26:] == marked[26:]]
        if marks != [self.mark["dscp_mark"]]:
            yield f"the DSCP marks are {marks}"
        tagged = frames.vlan(frames.udp(endpoint(self.subport), states.B, 5000), _TAG)
        if bool(self.box.delivered(self.guest, tagged, [b])) != bool(self.trunk.subports):
            yield f"the subport is wrong, with the tags {list(self.trunk.subports)} in Neutron"

    def _wrong_tunnels(self, oracle):
        """A DHCP server's reply passes whatever the rules are, so only forwarding can stop it."""
        for number, (host, port) in self.visitors.items():
            if host is self.there and oracle.is_up(oracle.ports[port["id"]]):
                wire = self.spare_wires[host, number]
                frame = frames.udp(states.D, endpoint(port), 68, source_port=67)
                wire.drain()
                self.wires["probe"].send(frame)
                if frame not in iter(lambda wire=wire: wire.receive(1), None):
                    yield f"{endpoint(port).ip} cannot be reached through the tunnel"

    def _wrong_statuses(self):
        ports = {port["id"]: port for port in self.api.find("ports")}
        for _, port in self.visitors.values():
            now = ports[port["id"]]
            if now["status"] != ("ACTIVE" if now["admin_state_up"] else "DOWN"):
                yield f"port {port['id']} is {now['status']} on {now['binding:host_id']}"
        for host in (self.here, self.there):
            if not host.agent.status()["source"]["connected"]:
                yield f"{host.name} is cut off from Neutron"


def _probing_as(source):
    return states.D._replace(ip=source.ip)


def _unbound(port):
    """The evaluator takes a port that names a host for another host's."""
    return {key: value for key, value in port.items() if key != "binding:host_id"}


def _as_state(group):
    """A state file leaves out the fields that the API gives as null."""
    rules = group["security_group_rules"]
    given = [{key: value for key, value in rule.items() if value is not None} for rule in rules]
    return group | {"security_group_rules": given}


if __name__ == "__main__":
    main(Cloud, NeutronChaos, events=200)
