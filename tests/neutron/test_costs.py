"""One more subport, or guest behind a distributed router, costs the same at 10 as at 200.

The real source and engine follow the server's pushes. In place of a switch, the test makes the
interfaces and takes the flows. Work is the number of the agent's lines that run.
"""

import asyncio
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import portwright
from portwright.features.dvr.flows import RouterInterface
from portwright.features.dvr.model import INTERFACE_OWNER
from portwright.ovsdb import Interface

from . import server as stand_in
from .adapter.test_dvr import DvrServer, Enabled
from .objects import CONFIG, HERE, binding, group, network, resource, rule
from .trunk_server import Trunks, TrunkServer, numbered

# The rest runs on timers, such as the state report.
COUNTED = tuple(
    str(Path(portwright.__file__).parent / part)
    for part in (
        *("features", "model", "policy", "pipeline", "agent/dataplane", "agent/switch/resources"),
        *("neutron/sync", "neutron/adapter", "neutron/report/p"),
    )
)
# The cheapest of these counts: the first also pays for what was left of the start.
MORE = range(1001, 1007)


class Host:
    def __init__(self, engine, source, server):
        self.engine, self.source, self.server = engine, source, server
        self.lines = 0

    def plug(self, name, port_id):
        ofport = len(self.engine.dataplane.devices.interfaces) + 1
        device = Interface(name, name, "", ofport, port_id, None, {})
        self.engine.dataplane.set_interfaces({name: device})
        self.source.devices_changed({port_id: True})

    def uncounted(self, look):
        lines, seen = self.lines, look()
        self.lines = lines
        return seen

    async def until(self, condition):
        """Does the switch's part meanwhile. Returns the number of flows that it was sent."""
        dataplane, flows = self.engine.dataplane, 0

        def step():
            nonlocal flows
            for ports in list(dataplane.features.resources.values()):
                for port in ports:
                    if port.bridge is None and port.name not in dataplane.devices.interfaces:
                        self.plug(port.name, port.external_ids["iface-id"])
            if self.uncounted(lambda: dataplane.has_urgent or dataplane.has_queued):
                dataplane.settle()
                flows += len(dataplane.manager.pending().flows)
                dataplane.manager.confirm()
                ports = dataplane.planner.ports.items()
                for id_, phase in self.uncounted(lambda: [(i, port.phase) for i, port in ports]):
                    self.engine.records.set(id_, phase)
            return self.uncounted(condition)

        await stand_in.until(step)
        return flows

    async def cost(self, *steps):
        """Each step is a change, and the condition that ends the work on it."""

        def count(frame, event, argument):
            if not frame.f_code.co_filename.startswith(COUNTED):
                return None
            self.lines += 1
            return count

        self.lines, before = 0, sys.gettrace()
        sys.settrace(count)
        try:
            flows = 0
            for change, condition in steps:
                change()
                flows += await self.until(condition)
            return flows, self.lines
        finally:
            sys.settrace(before)


async def subport_costs(folder, size):
    server = TrunkServer(subports=range(1, size + 1))
    async with stand_in.running(folder, server, Trunks) as running:
        host = Host(*running, server)
        await host.until(lambda: server.statuses[-1] == "ACTIVE" and len(server.up) == size + 1)

        async def cost(number):
            def is_wired():
                record = host.engine.records.ports.get(f"s{number}")
                return record and record.phase == "complete" and server.statuses[-1] == "BUILD"

            def is_done():
                return server.statuses[-1] == "ACTIVE" and f"s{number}" in server.up

            # The binding comes last, so that each run has the same order of events.
            server.may_bind.clear()
            steps = (lambda: server.add(number), is_wired), (server.may_bind.set, is_done)
            return await host.cost(*steps)

        return [await cost(number) for number in MORE]


async def guest_costs(folder, size):
    def port(id_, number, **fields):
        made = numbered(id_, number, **fields)
        made.fields["fixed_ips"][0]["subnet_id"] = "subnet"
        return made

    subnet = {"network_id": "net", "cidr": "10.0.0.0/16", "gateway_ip": "10.0.20.1"}
    distributed = [binding("", vif_type="distributed")]
    router = port("qr", 5001, device_owner=INTERFACE_OWNER, bindings=distributed, groups=())
    guests = [port(f"g{number}", number) for number in range(1, size + 1)]
    database = network(), resource("Subnet", "subnet", **subnet), group(), rule("all")
    server = DvrServer(*database, router, *guests)
    async with stand_in.running(folder, server, Enabled) as running:
        host = Host(*running, server)
        for each in (router, *guests):
            host.plug(each.id, each.id)
        await host.until(lambda: len(server.up) == size + 1)
        await host.until(lambda: host.engine.state.get(("dvr_hosts", HERE)))
        interface = host.engine.planner.ports["qr"].bound.data_of(RouterInterface)
        assert (bool(interface.host_mac), len(interface.subnets)) == (True, 1)

        def boot(number):
            server.push(port(f"g{number}", number))
            host.plug(f"g{number}", f"g{number}")

        return [
            await host.cost((lambda n=n: boot(n), lambda n=n: f"g{n}" in server.up)) for n in MORE
        ]


@pytest.mark.parametrize("costs", [subport_costs, guest_costs])
def test_one_more_costs_the_same_flows_and_work_at_10_as_at_200(costs, tmp_path, monkeypatch):
    monkeypatch.setattr(stand_in, "CONFIG", replace(CONFIG, extensions=("dvr",)))
    few, many = (asyncio.run(costs(tmp_path / str(size), size)) for size in (10, 200))
    (few_flows, few_lines), (many_flows, many_lines) = min(few), min(many)
    assert 0 < few_flows == many_flows
    assert many_lines <= few_lines * 1.1
