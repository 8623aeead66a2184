"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PruneOption = Annotated[bool, typer.Option("--prune", help="Remove every object not in the files.")]
SocketOption = Annotated[
    Path | None,
    typer.Option(
        "--socket", metavar="PATH", help="The agent's control socket [env: PORTWRIGHT_SOCKET]."
    ),
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The agent's settings, in TOML.")
]
RundirOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where Open vSwitch's sockets are [env: OVS_RUNDIR]."),
]
FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="State files, folders of them, or - for standard input."
    ),
]
