"""`portwright preflight` and `portwright release`: before an adoption, and after one."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from portwright.cli.errors import Failed
from portwright.cli.options import JsonOption
from portwright.cli.output import counted, print_error, print_json, print_line

if TYPE_CHECKING:
    from portwright.neutron.config.files import Setup

_Files = Annotated[
    list[Path] | None,
    typer.Option("--config-file", metavar="FILE", help="One of the stock agent's files."),
]
_Folders = Annotated[
    list[Path] | None,
    typer.Option("--config-dir", metavar="DIR", help="A folder of them, read after the files."),
]


def preflight(
    config_file: _Files = None,
    config_dir: _Folders = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="How long to wait for Neutron.")
    ] = 120,
    json: JsonOption = False,
) -> None:
    """Check whether this host can move to Portwright, and list what would change.

    It reads the stock agent's files, the switch and Neutron, and changes nothing. Exit status 1
    says that something is unsupported.
    """
    setup = _setup(config_file, config_dir)
    from portwright.neutron.adoption.preflight import preflight as examine
    from portwright.neutron.config.log import log_to_stderr

    log_to_stderr(setup)
    findings = asyncio.run(examine(setup, timeout))
    if json:
        print_json(asdict(findings))
    else:
        for line in findings.no_effect:
            print_line(f"no effect: {line}")
        for line in findings.unsupported:
            print_line(f"unsupported: {line}", "red")
        for line in findings.changes:
            print_line(f"changes: {line}", "yellow")
        for line in findings.warnings:
            print_line(f"warning: {line}", "yellow")
        print_line(
            f"{counted(findings.ports, 'port')} on {setup.config.host}: "
            f"{len(findings.unsupported)} unsupported, {counted(len(findings.changes), 'change')}"
        )
    if findings.unsupported:
        raise typer.Exit(1)


def release(
    config_file: _Files = None,
    config_dir: _Folders = None,
    finish: Annotated[
        bool,
        typer.Option("--finish", help="Make the running stock agent open the ports."),
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="How long --finish waits.")
    ] = 900,
) -> None:
    """Prepare this host to go back to neutron-openvswitch-agent.

    Stop Portwright's agent first, and start the stock agent at once afterwards: the host's ports
    pass nothing until its filters are in. It refuses if a port would lose its firewall.
    """
    setup = _setup(config_file, config_dir)
    from portwright.neutron.adoption.release import release as give_back
    from portwright.neutron.adoption.reopen import reopen

    if finish:
        asyncio.run(reopen(setup.config, timeout))
        print_line("No port waits for neutron-openvswitch-agent any longer.")
        return
    verdict = asyncio.run(give_back(setup.config, setup.settings))
    if verdict.objections:
        for line in verdict.objections:
            print_error(line)
        raise Failed("the host is not released, and nothing was changed")
    for line in verdict.warnings:
        print_line(f"warning: {line}", "yellow")
    print_line("Released. Ports pass nothing until you start neutron-openvswitch-agent.")
    print_line("Then run this command again with --finish.")


def _setup(files: list[Path] | None, folders: list[Path] | None) -> "Setup":
    from portwright.neutron.config.files import read_setup

    arguments = [f"--config-file={path}" for path in files or ()]
    return read_setup(arguments + [f"--config-dir={path}" for path in folders or ()])
