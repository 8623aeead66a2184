"""The deferred queue: how fast it drains, and what it does to a new port meanwhile."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import Any, TypeVar

from bench import probe
from bench.contenders import Floor, Portwright
from bench.contenders.portwright import PortwrightWithPeers
from bench.processes import cpu_seconds
from bench.trial import Figures, Trial, started
from bench.workload import Workload, member
from portwright import openflow
from portwright.testing import Sandbox, frames

IDLE = "DHCP offer when idle, ms"
STORING = "DHCP offer while the request is read and stored, ms"
LOADING = "DHCP offer while loading, ms"
DURING = "DHCP offer during {}, ms"
CPU = "The agent's CPU for the port and its removal, ms"
RATE = "Flows a second"
COMMANDS = {"verify": "POST /v1/verify", "hits": "GET /v1/hits", "flows": "GET /v1/flows"}

_P = TypeVar("_P", bound=Portwright)
_REPEATS = 3
_NEWCOMER_RULES = 10
_MEMBERS_PORT = 22
_DEVICES = 8
_GAP = 0.01


def newcomers(contender: type[Portwright], load: Workload, idle_count: int) -> Figures:
    """New ports arrive before and while `load` is taken in."""
    with started(contender) as trial:
        trial.plug(load)
        return _arrivals(trial, load, trial.contender.prepare(load), idle_count)


def during_swap(contender: type[Portwright], old: Workload, idle_count: int) -> Figures:
    """New ports arrive before and while a live port's rules are all replaced by others."""
    new = replace(old, first_rule=old.rule_count)
    with started(contender) as trial:
        trial.bind(old)
        figures = _arrivals(trial, new, trial.contender.prepare(new), idle_count)
        (group,), (port,) = old.groups, old.ports
        revoked = [(trial.wires[port.id], rule.hit(port, 998)) for rule in group.spread(20)]
        probe.check_verdicts(trial.box, trial.peer, revoked, passes=False)
        return figures


def during_loss(contender: type[Portwright], load: Workload, idle_count: int) -> Figures:
    """As `newcomers`, but the rules are a live port's, and it loses a member while they load."""
    small, leaver = replace(load, rule_count=1), member(0)
    (port,) = load.ports
    syn = frames.tcp(leaver.endpoint, port.endpoint, _MEMBERS_PORT)
    with started(contender) as trial:
        trial.bind(small)
        trial.contender.admit_members(small.groups[0], [leaver, member(1)], _MEMBERS_PORT)
        probe.check_verdicts(trial.box, trial.peer, [(trial.wires[port.id], syn)], passes=True)
        grow = trial.contender.prepare_admitting(load.groups[0], _MEMBERS_PORT)
        leave = trial.contender.prepare_member(leaver, present=False)
        figures = _arrivals(trial, load, lambda: (grow(), leave()), idle_count)
        probe.check_verdicts(trial.box, trial.peer, [(trial.wires[port.id], syn)], passes=False)
        return figures


def during_remote_ports(
    contender: type[PortwrightWithPeers], count: int, idle_count: int
) -> Figures:
    """New ports arrive before and while another tenant's ports on other hosts are taken in."""
    local, *others = map(member, range(count + 1))
    with started(contender) as trial:
        trial.bind(neighbour := Workload(1, _NEWCOMER_RULES))
        trial.box.add_wire(local.id)
        before, submit = trial.flow_count(), trial.contender.prepare_remote_ports(local, others)
        figures = _arrivals(trial, neighbour, submit, idle_count)
        if trial.flow_count() < before + count:
            raise RuntimeError("the switch lacks the flows of some remote ports")
        return figures


def during_commands(contender: type[Portwright], load: Workload, idle_count: int) -> Figures:
    """New ports arrive before and while each command reads all of `load`, a few times."""
    with started(contender) as trial, ThreadPoolExecutor(1) as background:
        trial.bind(load)
        turns = cycle(_plug_newcomers(trial, load))
        figures = {IDLE: [visit(trial, next(turns)) for _ in range(idle_count)]}
        for name, request in COMMANDS.items():
            times = figures[DURING.format(name)] = []
            for _ in range(_REPEATS):
                asking = background.submit(trial.contender.ask, request)
                time.sleep(_GAP)  # `verify` starts only while nothing is queued.
                times += _arrive_until(trial, turns, asking)
                trial.rest()
        return figures


def among_others(contender: type[Portwright], others: Workload, count: int) -> Figures:
    """New ports arrive on a network that has `others` already."""
    single = Workload(1, _NEWCOMER_RULES, first=others.port_count)
    with started(contender) as trial:
        trial.bind(others)
        trial.plug(single)
        before = cpu_seconds([trial.contender.pid])
        times = [visit(trial, single) for _ in range(count)]
        return {IDLE: times, CPU: (cpu_seconds([trial.contender.pid]) - before) * 1000 / count}


def _arrivals(trial: Trial[_P], load: Workload, submit: probe.Trigger, idle_count: int) -> Figures:
    """New ports arrive one after another, before and after `submit` brings `load` about.

    Each leaves again, so that the last does not meet a larger network than the first: a broadcast
    costs the switch a walk through every receiver's rules, again after each bundle.
    """
    singles = _plug_newcomers(trial, load)
    turns = cycle(singles)
    with ThreadPoolExecutor(1) as background:
        figures = {IDLE: [visit(trial, next(turns)) for _ in range(idle_count)]}
        stored, loaded = background.submit(submit), background.submit(trial.contender.wait)
        figures[STORING] = _arrive_until(trial, turns, stored)
        figures[LOADING] = _arrive_until(trial, turns, loaded)
    trial.contender.prepare(singles[0])()
    trial.rest()
    for workload in (load, singles[0]):
        trial.check(workload)
    return figures


def _plug_newcomers(trial: Trial[_P], load: Workload) -> list[Workload]:
    together = Workload(_DEVICES, _NEWCOMER_RULES, own_groups=True, first=load.port_count)
    trial.plug(together)
    return [Workload(1, _NEWCOMER_RULES, first=together.first + n) for n in range(_DEVICES)]


def _arrive_until(trial: Trial[_P], turns: Iterator[Workload], done: Future[Any]) -> list[float]:
    times = [visit(trial, next(turns))]
    while not done.done():
        times.append(visit(trial, next(turns)))
    done.result()
    return times


def visit(trial: Trial[_P], single: Workload) -> float:
    submit, goal = trial.contender.prepare(single), trial.dhcp_goal(single)
    (milliseconds,) = probe.time_goals(submit, trial.peer, goal)
    trial.contender.remove(single)
    time.sleep(_GAP)
    return milliseconds


def drain(contender: type[Portwright], workload: Workload) -> Figures:
    """From the answer that the state is stored to the answer that all of it is in the switch."""
    with started(contender) as trial:
        before = trial.flow_count()
        trial.contender.prepare(workload)()
        seconds = probe.seconds(trial.contender.wait)
        rate = (trial.flow_count() - before) / seconds
        trial.plug(workload)
        trial.check(workload)
        return {RATE: rate}


def ready_made(contender: type[Floor], workload: Workload) -> Figures:
    """The very flows that `drain` loads, encoded ahead and written without a pause."""
    flows = _flows_of_portwright(workload)
    with started(contender) as trial:
        send = trial.contender.prepare_flows(flows)
        seconds = probe.seconds(send, trial.contender.wait)
        if trial.flow_count() != len(flows):
            raise RuntimeError("the switch lacks some of the ready-made flows")
        return {RATE: len(flows) / seconds}


@cache
def _flows_of_portwright(workload: Workload) -> list[openflow.Message]:
    with started(Portwright) as trial:
        before = {flow.key for flow in asyncio.run(_dump(trial.box))}
        trial.contender.prepare(workload)()
        trial.contender.wait()
        added = (flow for flow in asyncio.run(_dump(trial.box)) if flow.key not in before)
        return [openflow.add_flow(flow.key, flow.cookie, flow.instructions) for flow in added]


async def _dump(box: Sandbox) -> list[openflow.FlowEntry]:
    connection = await openflow.Connection.open(box.rundir / f"{box.bridge}.mgmt")
    try:
        return await connection.dump_flows()
    finally:
        connection.close()
