"""Packets skip the functions that have no flows."""

import re

from portwright.pipeline import DROP, EGRESS, IPV4, NEXT, Function, Set, Table, fields, on_port
from portwright.testing import frames
from tests.pipeline.lab import OPEN, A, B, C, header, lab, state


class Marker(Function):
    name, direction = "marker", EGRESS
    table = Table(miss=NEXT)

    def port_flows(self, port):
        if port.port.name == "marked":
            yield self.table.flow([on_port(port), IPV4], Set(fields.IP_TTL, 7), NEXT)


class Picky(Function):
    """It follows the marker, and drops all that it has no flow for."""

    name, direction, after = "picky", EGRESS, ("marker",)
    table = Table(miss=DROP)

    def port_flows(self, port):
        if port.port.name == "broken":
            raise RuntimeError("no flows for this port")
        if port.id == "a":
            yield self.table.flow([on_port(port)], NEXT)


def visited(host):
    flow = f"in_port={host.wires['a'].ofport},udp,dl_src={A.mac},dl_dst={B.mac},nw_src={A.ip}"
    trace = host.box.appctl("ofproto/trace", host.box.bridge, f"{flow},udp_dst={OPEN}")
    tables = set(map(int, re.findall(r"^\s*(\d+)\. ", trace, re.MULTILINE)))
    functions = host.agent.request("GET", "/v1/pipeline")["functions"]
    return {function["name"] for function in functions if tables & set(function["tables"])}


def test_a_function_is_on_the_path_only_while_it_has_flows():
    with lab(Marker, Picky) as host:
        before = host.contents()
        assert visited(host) & {"dscp", "marker", "picky"} == {"picky"}
        host.apply(state(a={"name": "marked"}))
        assert visited(host) & {"dscp", "marker", "picky"} == {"marker", "picky"}
        [frame] = host.exchange("a", frames.udp(A, B, OPEN))["b"]
        assert header(frame, fields.IP_TTL) == 7
        host.apply(state())
        assert host.contents() == before

        # A port still finds its way round a failed function that follows an idle one.
        assert host.exchange("c", frames.udp(C, B, OPEN)) == {}
        host.apply(state(c={"name": "broken"}))
        assert host.reached("c", "b") == {"b"}
        assert host.agent.cli("verify", "--json").stdout.count("picky") == 1
