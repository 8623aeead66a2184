"""`portwright agent`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from portwright.cli.errors import BadInput
from portwright.cli.options import ConfigOption, RundirOption, SocketOption


class Datapath(StrEnum):
    """The values of `--datapath`."""

    system = "system"
    netdev = "netdev"
    dummy = "dummy"


def agent(
    config: ConfigOption = None,
    bridge: Annotated[
        str | None, typer.Option(metavar="NAME", help="The integration bridge [default: br-int].")
    ] = None,
    datapath: Annotated[
        Datapath | None, typer.Option(help="The bridge's datapath [default: its own, or system].")
    ] = None,
    deferred_rate: Annotated[
        float | None,
        typer.Option(metavar="FLOWS_PER_S", help="Slow the loading of rules [default: no limit]."),
    ] = None,
    socket: SocketOption = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the store is [env: PORTWRIGHT_STATE_DIR]."),
    ] = None,
    ovs_rundir: RundirOption = None,
) -> None:
    """Run the agent in the foreground. It creates or adopts the bridge.

    Stopping it leaves the switch as it is, so running guests notice nothing.
    """
    import logging

    from portwright.agent import main as process
    from portwright.agent.config import load_config
    from portwright.agent.features.loading import idle_sections
    from portwright.agent.logs import log_to_stderr
    from portwright.pipeline import PipelineError

    settings = load_config(
        config,
        bridge=bridge,
        datapath=datapath and datapath.value,
        deferred_rate=deferred_rate,
        socket=socket,
        state_dir=state_dir,
        ovs_rundir=ovs_rundir,
    )
    log_to_stderr(settings.log_level, settings.log_format)
    for warning in idle_sections(settings):
        logging.getLogger("portwright.agent").warning("%s", warning)
    try:
        process.run(lambda: process.standalone(settings))
    except PipelineError as error:
        raise BadInput(str(error)) from None
