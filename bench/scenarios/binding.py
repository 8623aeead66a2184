"""How soon new ports carry traffic, and what it costs to keep them."""

from bench import probe
from bench.contenders import Agent, Contender, Portwright
from bench.processes import cpu_share, megabytes
from bench.trial import RULES, Figures, started
from bench.workload import Workload

FLOWS, MEMORY, PEAK, IDLE = "Flows", "Memory, MB", "Peak memory, MB", "Idle CPU, % of a core"
LOADED = "Loaded, ms"


def state_first(contender: type[Contender], workload: Workload) -> Figures:
    """The contender knows the ports and their rules. The clock starts with the plug."""
    with started(contender) as trial:
        plugging = trial.add_devices(workload)
        trial.contender.prepare(workload)()
        trial.rest()
        figures = trial.time(plugging.send, workload)
        plugging.finish()
        if workload.port_count > 1:
            trial.rest()
            figures[FLOWS] = trial.flow_count()
        return figures


def plug_first(contender: type[Contender], workload: Workload) -> Figures:
    """The devices are on the bridge. The clock starts as their state is submitted."""
    with started(contender) as trial:
        submit = trial.contender.prepare(workload)
        trial.plug(workload)
        return trial.time(submit, workload)


def launch(contender: type[Agent], workload: Workload, idle_seconds: float = 0) -> Figures:
    """The devices are on the bridge. The clock starts as the contender's client is launched.

    With `idle_seconds`, the contender is then left alone for so long, and weighed.
    """
    with started(contender) as trial:
        client = trial.contender.prepare_client(workload)
        trial.plug(workload)
        figures = trial.time(client, workload)
        if idle_seconds:
            trial.rest()
            idle = 100 * cpu_share([trial.contender.pid], idle_seconds)
            figures |= _weigh(trial.contender)
            # OVN spends this time on giving memory back, which is not idling.
            if contender is Portwright:
                figures[IDLE] = idle
        return figures


def growth(contender: type[Agent], workload: Workload) -> Figures:
    """Loading the state, and then plugging every port, until all rules work.

    In that order, because the userspace switch polls every device between two batches of flows.
    Without DHCP, whose broadcasts would cost the probes ports times ports.
    """
    with started(contender) as trial:
        submit, plugging = trial.contender.prepare(workload), trial.add_devices(workload)
        goal = probe.rules_goal(workload, trial.wires)
        trial.rest()
        loading = 1000 * probe.seconds(submit, trial.contender.wait)
        (plugged,) = probe.time_goals(plugging.send, trial.peer, goal)
        plugging.finish()
        trial.check(workload)
        trial.rest()
        return {LOADED: loading, RULES: loading + plugged, **_weigh(trial.contender)}


def _weigh(agent: Agent) -> dict[str, float]:
    return {MEMORY: megabytes(agent.pid), PEAK: megabytes(agent.pid, peak=True)}
