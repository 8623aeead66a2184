"""Prometheus metrics. Gauges are read from the agent at each scrape, and cost nothing between."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import get_args

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from portwright.agent.config import listen_address
from portwright.agent.dataplane.planner import Phase
from portwright.agent.errors import AgentError
from portwright.agent.health import SourceLink
from portwright.agent.switch.port_status import PortStatus

from .drops import DropCount, drop_counts
from .status import phase_of, queue
from .view import View

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class _Readings(Collector):
    """The gauges and counters that are read from the agent at each scrape."""

    def __init__(self, agent: View) -> None:
        self._agent = agent
        # These come from the switch, so each scrape fetches them beforehand.
        self.drops: list[DropCount] = []

    def collect(self) -> Iterator[Metric]:
        agent = self._agent
        phases = Counter[str](phase_of(agent, id_) for id_ in agent.planner.ports)
        ports = GaugeMetricFamily("portwright_ports", "This host's ports.", labels=["phase"])
        for phase in (*get_args(Phase), "external"):
            ports.add_metric([phase], phases[phase])
        yield ports
        layout, sizes = agent.manager.layout, agent.manager.compiler.flows.sizes()
        flows = GaugeMetricFamily("portwright_flows", "Flows in its tables.", labels=["function"])
        for name, function in layout.functions.items():
            flows.add_metric(
                [name], sum(sizes[layout.numbers[t]] for t in layout.tables_of(function))
            )
        yield flows
        full_zones = agent.reconciler.zones.full
        switch = agent.reconciler.liveness.check()
        for name, text, value in (
            *_source_readings(agent.source),
            ("queue_depth", "Rules and members in the deferred queue.", queue(agent)["pending"]),
            ("ports_at_connection_limit", "Ports within 5% of it.", len(full_zones)),
            ("quarantined", "Failures of functions.", len(list(agent.manager.quarantine))),
            ("switch_connected", "1 while the agent controls the bridge.", switch.connected),
        ):
            yield GaugeMetricFamily(f"portwright_{name}", text, value=value)
        repairs = agent.drift.repairs
        yield CounterMetricFamily(
            "portwright_repairs", "Foreign changes that were repaired.", value=repairs
        )
        labels = ["port", "direction", "reason"]
        drops = CounterMetricFamily("portwright_dropped_packets", "Packets dropped.", labels=labels)
        for count in self.drops:
            drops.add_metric([count.port, count.direction, count.reason], count.packets)
        yield drops
        for feature, running in agent.features.items():
            for name, text, reading, counter in running.metrics():
                family = CounterMetricFamily if counter else GaugeMetricFamily
                yield family(f"portwright_{feature}_{name}".replace("-", "_"), text, value=reading)


def _source_readings(source: SourceLink | None) -> Iterator[tuple[str, str, float]]:
    if source is not None:
        yield "source_connected", "1 while Neutron answers.", source.connected
        in_sync = "When the agent was last known to be in sync; 0 if never."
        yield "source_last_sync_timestamp_seconds", in_sync, source.last_sync or 0
        yield "source_unsent_reports", "Ports' reports yet to be sent.", source.unsent_reports()


class _ErrorCounter(logging.Handler):
    """A log handler that counts errors."""

    def __init__(self, counter: prometheus.Counter) -> None:
        super().__init__(logging.ERROR)
        self._counter = counter

    def emit(self, record: logging.LogRecord) -> None:
        self._counter.inc()


class Metrics:
    """The agent's Prometheus registry, and the route that serves it."""

    def __init__(self, agent: View) -> None:
        self._agent = agent
        self._registry = registry = prometheus.CollectorRegistry()
        self._readings = _Readings(agent)
        registry.register(self._readings)
        prometheus.ProcessCollector(registry=registry)
        self._until = {
            phase: prometheus.Histogram(
                f"portwright_time_to_{phase}_seconds",
                f"From having both a port and its device until {what} rules are in the switch.",
                buckets=_BUCKETS,
                registry=registry,
            )
            for phase, what in (("provider", "its provider"), ("complete", "all its"))
        }
        errors = prometheus.Counter("portwright_errors", "Errors in the log.", registry=registry)
        self._errors = _ErrorCounter(errors)
        self._timed: dict[str, tuple[float, set[str]]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self._scrape)]

    @asynccontextmanager
    async def measuring(self) -> AsyncIterator[None]:
        """Counts for the length of the block, and listens on TCP if the settings ask for it."""
        app = web.Application()
        app.add_routes(self.routes())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        self._agent.records.listeners.append(self._port_changed)
        logging.getLogger().addHandler(self._errors)
        try:
            if (address := self._agent.config.metrics_listen) is not None:
                try:
                    await web.TCPSite(runner, *listen_address(address)).start()
                except OSError as error:
                    cause = f"metrics_listen: cannot listen at {address}: {error.strerror}"
                    raise AgentError(cause) from None
            yield
        finally:
            logging.getLogger().removeHandler(self._errors)
            self._agent.records.listeners.remove(self._port_changed)
            await runner.cleanup()

    async def _scrape(self, request: web.Request) -> web.Response:
        self._readings.drops = await drop_counts(self._agent) or []
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus.generate_latest(self._registry), headers=headers)

    def _port_changed(self, id_: str, record: PortStatus | None) -> None:
        """Times each plug once. A port that goes straight to complete counts in both."""
        if record is None:
            self._timed.pop(id_, None)
            return
        start = max(record.timeline["known"], record.timeline.get("plugged", 0))
        if id_ not in self._timed or self._timed[id_][0] != start:
            self._timed[id_] = start, set(self._until)
        due = self._timed[id_][1]
        if record.phase in ("down", "error") and "plugged" in record.timeline:
            due.clear()  # It now waits for an operator, and not for the agent.
        elif record.phase in self._until:
            for phase in due & {"provider", record.phase}:
                self._until[phase].observe(max(0, record.timeline[record.phase] - start))
                due.remove(phase)
