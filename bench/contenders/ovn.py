"""A whole OVN on private databases, set up as Neutron's OVN driver would."""

import uuid
from collections.abc import Callable

from bench.ovsdb import Operation, Transaction, add_to, insert, mapping, references
from bench.workload import PEER, SUBNET, Group, Port, Rule, Workload
from portwright.testing import Sandbox, wait_until

from .base import Agent

_CHASSIS = "bench"
_SCHEMAS = "/usr/share/ovn"
_PATIENCE = 300.0
_DROP, _ALLOW = 1001, 1002


class Ovn(Agent):
    name = "OVN"
    answers_dhcp = True

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box)
        self._directory = box.directory / "ovn"
        self._directory.mkdir()
        self._unanswered: list[Transaction] = []
        north, south = self._start_database("nb"), self._start_database("sb")
        self._north = north
        self._nbctl("init")
        settings = {
            "system-id": _CHASSIS,
            "ovn-remote": south,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": "127.0.0.1",
            "ovn-bridge": box.bridge,
            "ovn-bridge-datapath-type": box.datapath,
            # Spares the controller a round trip to the database when a port appears.
            "ovn-monitor-all": "true",
            # It gives memory back after so long without work; by default only after 30 s.
            "ovn-trim-timeout-ms": "3000",
        }
        box.vsctl(
            "set", "Open_vSwitch", ".", *(f"external_ids:{k}={v}" for k, v in settings.items())
        )
        box.add_bridge()
        self._start("northd", "ovn-northd", f"--ovnnb-db={north}", f"--ovnsb-db={south}")
        self._submitter(_network())()
        self._unanswered.pop().finish()
        self._dhcp = self._nbctl("--bare", "--columns=_uuid", "list", "DHCP_Options")
        # The controller of OVN 23.03 sometimes dies if it starts at the same time as northd.
        self._nbctl("--wait=sb", "sync")
        self._start("controller", "ovn-controller", f"unix:{box.rundir}/db.sock")

    def prepare(self, workload: Workload) -> Callable[[], object]:
        dhcp = ["uuid", self._dhcp]
        labels = [*map(_label, workload.ports)]
        return self._submitter(
            [
                *(
                    _port(port, port_security=" ".join(port.endpoint), dhcpv4_options=dhcp)
                    for port in workload.ports
                ),
                *(operation for group in workload.groups for operation in _group(group)),
                add_to("Port_Group", "drop", "ports", labels),
                add_to("Logical_Switch", "net", "ports", labels),
            ]
        )

    def prepare_client(self, workload: Workload) -> Callable[[], object]:
        # ovn-nbctl and ovsdb-client take their input as arguments, where a large state does not
        # fit. Its real clients speak to the database, and none can beat a ready-made transaction.
        return self.prepare(workload)

    def prepare_rule(self, group: Group, rule: Rule, *, present: bool) -> Callable[[], object]:
        acl = _admitting("acl", group, rule)
        # Naming the row ourselves spares a look-up when it is removed.
        acl["uuid"] = str(uuid.uuid5(uuid.NAMESPACE_OID, acl["row"]["match"]))
        change = add_to("Port_Group", group.id, "acls", ["acl"])
        if present:
            return self._submitter([acl, change])
        return self._submitter(
            [change | {"mutations": [["acls", "delete", ["uuid", acl["uuid"]]]]}]
        )

    def wait(self) -> None:
        while self._unanswered:
            self._unanswered.pop().finish()
        wait_until(lambda: self._nbctl("lsp-get-up", PEER.id) == "up", "OVN to bind the peer")
        self._nbctl("--wait=hv", "sync")

    def _submitter(self, operations: list[Operation]) -> Callable[[], None]:
        transaction = Transaction(self._directory / "nb.sock", "OVN_Northbound", operations)

        def submit() -> None:
            transaction.send()
            self._unanswered.append(transaction)

        return submit

    def _nbctl(self, *arguments: str) -> str:
        command = ("ovn-nbctl", f"--db={self._north}", *arguments)
        return self.box.run(*command, timeout=_PATIENCE).stdout.strip()

    def _start_database(self, name: str) -> str:
        file, path = self._directory / f"{name}.db", self._directory / f"{name}.sock"
        self.box.run("ovsdb-tool", "create", file, f"{_SCHEMAS}/ovn-{name}.ovsschema")
        self._start(name, "ovsdb-server", str(file), f"--remote=punix:{path}")
        wait_until(path.exists, f"OVN's {name} database to start")
        return f"unix:{path}"

    def _start(self, name: str, *command: str) -> None:
        env = {"OVN_RUNDIR": str(self._directory), "OVN_SYSCONFDIR": str(self._directory)}
        log = self._directory / f"{name}.log"
        self.pids.append(self.box.spawn(*command, "-vsyslog:off", env=env, log=log).pid)


def _network() -> list[Operation]:
    server = {"server_id": PEER.endpoint.ip, "server_mac": PEER.endpoint.mac, "lease_time": "3600"}
    return [
        _port(PEER),
        insert("Logical_Switch", "net", name="net", ports=references(["peer"])),
        insert("DHCP_Options", "dhcp", cidr=SUBNET, options=mapping(server)),
        _acl("in", _DROP, "outport == @drop && ip"),
        _acl("out", _DROP, "inport == @drop && ip"),
        insert("Port_Group", "drop", name="drop", acls=references(["in", "out"])),
    ]


def _group(group: Group) -> list[Operation]:
    acls = [_admitting(f"{group.id}_{n}", group, rule) for n, rule in enumerate(group.rules)]
    acls.append(_acl(f"{group.id}_egress", _ALLOW, f"inport == @{group.id} && ip4"))
    ports, labels = [*map(_label, group.ports)], [acl["uuid-name"] for acl in acls]
    columns = {"name": group.id, "ports": references(ports), "acls": references(labels)}
    return [*acls, insert("Port_Group", group.id, **columns)]


def _admitting(label: str, group: Group, rule: Rule) -> Operation:
    is_range = rule.low < rule.high
    ports = f"{rule.low} <= tcp.dst <= {rule.high}" if is_range else f"tcp.dst == {rule.low}"
    match = f"outport == @{group.id} && ip4 && ip4.src == {rule.prefix} && tcp && {ports}"
    return _acl(label, _ALLOW, match)


def _label(port: Port) -> str:
    return port.id.replace("-", "_")


def _port(port: Port, **more: object) -> Operation:
    here = mapping({"requested-chassis": _CHASSIS})
    addresses = " ".join(port.endpoint)
    return insert(
        "Logical_Switch_Port", _label(port), name=port.id, addresses=addresses, options=here, **more
    )


def _acl(label: str, priority: int, match: str) -> Operation:
    direction = "to-lport" if match.startswith("outport") else "from-lport"
    action = "drop" if priority == _DROP else "allow-related"
    return insert("ACL", label, priority=priority, direction=direction, match=match, action=action)
