"""How soon a small change to the policy of live ports takes effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bench import probe
from bench.contenders import Agent, Portwright
from bench.trial import Figures, Trial, started
from bench.workload import Group, Port, Workload, extra_rule, member
from portwright.testing import frames

ADDED, REMOVED = "Rule added, ms", "Rule removed, ms"
JOINS, LEAVES = "Member joins, ms", "Member leaves, ms"

_REPEATS = 5
_MEMBERS_PORT = 22

_Syn = Callable[[Port, int], bytes]


def one_rule(contender: type[Agent], workload: Workload) -> Figures:
    """A rule is added to the ports' one group, and removed again."""
    (group,) = workload.groups
    figures: dict[str, list[float]] = {ADDED: [], REMOVED: []}
    with started(contender) as trial:
        trial.bind(workload)
        for rule in map(extra_rule, range(_REPEATS)):
            for figure, present in ((ADDED, True), (REMOVED, False)):
                change = trial.contender.prepare_rule(group, rule, present=present)
                figures[figure].append(_time(trial, change, group, rule.hit, passes=present))
    return figures


def one_member(contender: type[Portwright], workload: Workload, members: int) -> Figures:
    """A port of another host joins a group that the ports admit, and leaves it again."""
    (group,) = workload.groups
    figures: dict[str, list[float]] = {JOINS: [], LEAVES: []}
    with started(contender) as trial:
        trial.bind(workload)
        trial.contender.admit_members(group, [*map(member, range(members))], _MEMBERS_PORT)
        for newcomer in map(member, range(members, members + _REPEATS)):
            syn = partial(_from_member, newcomer)
            for figure, present in ((JOINS, True), (LEAVES, False)):
                change = trial.contender.prepare_member(newcomer, present=present)
                figures[figure].append(_time(trial, change, group, syn, passes=present))
    return figures


def _from_member(sender: Port, port: Port, source_port: int) -> bytes:
    return frames.tcp(sender.endpoint, port.endpoint, _MEMBERS_PORT, source_port)


def _time(
    trial: Trial[Any], change: probe.Trigger, group: Group, syn: _Syn, *, passes: bool
) -> float:
    """The clock watches the last port. All of them are checked before and straight after."""

    def check(source_port: int, *, passes: bool) -> None:
        cases = [(trial.wires[port.id], syn(port, source_port)) for port in group.ports]
        probe.check_verdicts(trial.box, trial.peer, cases, passes=passes)

    last = group.ports[-1]
    subject, control = partial(syn, last), partial(group.rules[0].hit, last)
    trial.contender.wait()
    check(900 + passes, passes=not passes)
    trial.quieten()
    wire = trial.wires[last.id]
    milliseconds = probe.time_change(change, trial.peer, wire, subject, control, passes=passes)
    check(902 + passes, passes=passes)
    return milliseconds
