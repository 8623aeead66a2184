"""How soon a restarted agent is in step with a switch that kept its flows."""

from bench import probe
from bench.contenders import Portwright
from bench.trial import Figures, started
from bench.workload import Workload

IN_SYNC = "In sync, ms"


def restart(contender: type[Portwright], workload: Workload) -> Figures:
    """From the start of the process until it reports that all its state is in the switch."""
    with started(contender) as trial:
        trial.bind(workload)
        agent, flows = trial.contender.process, trial.box.flows()
        agent.stop()
        seconds = probe.seconds(agent.start, agent.wait)
        phases = [port["phase"] for port in agent.status()["ports"]]
        if phases != ["complete"] * len(trial.wires) or trial.box.flows() != flows:
            raise RuntimeError("the restarted agent did not come back to the same ports and flows")
        trial.check(workload)
        return {IN_SYNC: seconds * 1000}
