"""An adapter's task, beside a real source and engine."""

import asyncio

from portwright.model import QosPolicy
from portwright.neutron.adapter import Adapter, Cast, PortChanged, Push, Resync
from portwright.neutron.adapter import task as tasks
from tests.neutron.objects import group, network, port, resource
from tests.neutron.server import Server, until


def recorder(events):
    class Recorder(Adapter):
        topics = {"n-taas_agent": ("create_tap_flow",)}
        object_types = {"SubPort": "1.0"}

        async def run(self, context):
            while event := await context.next_event():
                events.append(event)
                if isinstance(event, Cast):
                    await context.submit([QosPolicy(event.arguments["id"])])

    return Recorder


def test_a_task_hears_its_topics_its_pushes_the_ports_and_each_gap(running):
    async def scenario():
        events, server = [], Server(network(), group(), port("a"))
        async with running(server, recorder(events)) as (engine, _):
            await until(lambda: PortChanged("a") in events)
            assert events[0] == Resync()
            server.topics["n-taas_agent"]["create_tap_flow"]({"id": "made"})
            server.push(subport := resource("SubPort", "", trunk_id="t"), deleted=True)
            await until(lambda: Push(subport, True) in events)
            server.reconnect()
            await until(lambda: events.count(Resync()) == 2)
            assert "made" in engine.state.of_kind("qos_policies")

    asyncio.run(scenario())


def test_a_task_that_raises_is_started_again_and_one_that_hangs_holds_up_nothing(
    running, monkeypatch
):
    monkeypatch.setattr(tasks, "_MAX_EVENTS", 5)
    starts, events = [], []

    class Raises(Adapter):
        async def run(self, context):
            starts.append(await context.next_event())
            await context.submit(remove=[("ports", "a")])

    class Hangs(Adapter):
        object_types = {"SubPort": "1.0"}

        async def run(self, context):
            await asyncio.Event().wait()

    async def scenario():
        server = Server(network(), group(), port("a"))
        async with running(server, Raises, Hangs, recorder(events)) as (engine, _):
            for _ in range(20):
                server.push(resource("SubPort", ""))
            server.push(port("b"))
            await until(lambda: PortChanged("b") in events and len(starts) > 2)
            assert engine.state.ports.keys() == {"a", "b"}
            assert starts[:3] == [Resync()] * 3

    asyncio.run(scenario())


def test_a_port_is_reported_after_the_ports_that_a_feature_names(running):
    class Trunks(Adapter):
        def reported_after(self, port, neutron):
            return ["sub"] if port.port.id == "parent" else []

    async def scenario():
        server = Server(network(), group(), port("parent"), port("sub"), port("other"))
        async with running(server, Trunks, l2_population=False) as (engine, _):
            for id_ in ("parent", "other"):
                engine.records.set(id_, "complete")
            await until(lambda: server.up)
            assert server.up == {"other"}
            engine.records.set("sub", "complete")
            await until(lambda: len(server.up) == 3)

    asyncio.run(scenario())
