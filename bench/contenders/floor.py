"""The switch's own limit: the fewest flows that do the job, encoded ahead, and no agent.

The flows name port numbers before the ports exist. That is safe only here, on a new bridge, where
the peer gets number 1 and the workload's ports follow.
"""

import socket
from collections.abc import Callable, Iterator, Sequence
from threading import Thread

from bench.ovsdb import Transaction
from bench.workload import Workload
from portwright import openflow
from portwright.openflow import Action, Bits, Message, Term, fields, messages
from portwright.openflow.actions import NORMAL, Conntrack, Output, Resubmit
from portwright.openflow.wire import Framer, Kind
from portwright.testing import Sandbox

from .base import Contender

_ENTRY, _RULES, _OUTPUT = 0, 1, 2
_PEER = 1
_BUNDLE = 1000
_ZONE = Bits(fields.XREGS[0], 0, 16)
_IPV4 = fields.ETH_TYPE.eq(0x0800)
_TCP, _UDP = (_IPV4, fields.IP_PROTO.eq(6)), (_IPV4, fields.IP_PROTO.eq(17))


class Floor(Contender):
    name = "Floor"
    needs_ofports = True

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box)
        box.add_bridge()
        self._unconfirmed: list[socket.socket] = []

    def prepare(self, workload: Workload) -> Callable[[], object]:
        # Two bundles, so that DHCP need not wait for the rules.
        return self._submitter([[*_forwarding(workload)], [*_rules(workload)]])

    def prepare_flows(self, flows: Sequence[Message]) -> Callable[[], object]:
        """As `prepare`, for any flows."""
        return self._submitter([flows[n : n + _BUNDLE] for n in range(0, len(flows), _BUNDLE)])

    def _submitter(self, bundles: Sequence[Sequence[Message]]) -> Callable[[], object]:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.box.rundir / f"{self.box.bridge}.mgmt"))
        connection.sendall(messages.HELLO)
        ready = b"".join(
            messages.bundled(n, bundle, 1) + messages.commit_bundle(n)
            for n, bundle in enumerate(bundles, 1)
        )

        def submit() -> None:
            connection.sendall(ready)
            self._unconfirmed.append(connection)

        return submit

    def wait(self) -> None:
        while self._unconfirmed:
            with self._unconfirmed.pop() as connection:
                _confirm(connection)


class LateFloor(Floor):
    """Loads the rules ahead, and the rest as soon as the database shows the last device's number.

    No agent can be sooner unless it plugs the device itself, since it cannot know that number.
    """

    name = "Late floor"

    def prepare(self, workload: Workload) -> Callable[[], object]:
        where = [["ofport", "==", _PEER + workload.port_count]]
        absent = {"table": "Interface", "where": where, "columns": ["ofport"], "rows": []}
        wait = {"op": "wait", "until": "!=", **absent}
        numbered = Transaction(self.box.rundir / "db.sock", "Open_vSwitch", [wait])
        load, open_ = (self._submitter([[*part(workload)]]) for part in (_rules, _forwarding))

        def react() -> None:
            numbered.finish()
            open_()
            self.wait()

        def submit() -> None:
            load()
            numbered.send()
            Thread(target=react, daemon=True).start()

        return submit


class Normal(Floor):
    """Open vSwitch as a plain learning switch, which filters nothing."""

    name = "NORMAL"

    def prepare(self, workload: Workload) -> Callable[[], object]:
        return self._submitter([[_flow(_ENTRY, [], NORMAL)]])


def _confirm(connection: socket.socket) -> None:
    connection.sendall(messages.BARRIER)
    framer = Framer()
    while data := connection.recv(1 << 16):
        kinds = {frame[1] for frame in framer.feed(data)}
        if Kind.ERROR in kinds:
            raise RuntimeError("the switch refused the floor's flows")
        if Kind.BARRIER_REPLY in kinds:
            return


def _forwarding(workload: Workload) -> Iterator[Message]:
    yield _flow(_ENTRY, [*_UDP, fields.UDP_DST.eq(67)], Output(_PEER))
    yield _flow(_ENTRY, [*_UDP, fields.UDP_DST.eq(68)], Resubmit(_OUTPUT))
    yield _flow(_ENTRY, _TCP, Conntrack(_ZONE, _RULES))
    for number, port in enumerate(workload.ports, _PEER + 1):
        mac = int(port.endpoint.mac.replace(":", ""), 16)
        yield _flow(_OUTPUT, [fields.ETH_DST.eq(mac)], Output(number))


def _rules(workload: Workload) -> Iterator[Message]:
    (group,) = workload.groups
    for rule in group.rules:
        source = fields.IPV4_SRC.eq(int(rule.network), 0xFFFFFF00)
        terms = [*_TCP, source, fields.TCP_DST.eq(rule.high)]
        yield _flow(_RULES, terms, Conntrack(_ZONE, commit=True), Resubmit(_OUTPUT))


def _flow(table: int, terms: Sequence[Term], *actions: Action) -> Message:
    key = openflow.flow_key(table, 1, openflow.encode_match(terms))
    return openflow.add_flow(key, 0, openflow.encode_instructions(actions))
