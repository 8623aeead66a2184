"""`portwright import`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from portwright.cli.files import read_sources
from portwright.cli.options import JsonOption
from portwright.cli.output import print_error, print_json, print_warning
from portwright.model import Port, encode_document

_SUFFIXES = (".json", ".yaml", ".yml", ".csv")


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="JSON, YAML or CSV; folders of it; or - for standard input."
        ),
    ],
    group: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The group, for a rule listing that does not name it."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make only that host's ports local [default: all]."),
    ] = None,
    names: Annotated[bool, typer.Option("--names", help="Use unique names as ids.")] = False,
    sample_ports: Annotated[
        bool, typer.Option("--sample-ports", help="Add a port for each group that has none.")
    ] = False,
    wide_icmp: Annotated[
        bool, typer.Option("--wide-icmp", help="Read a listing's blank ICMP type or code as any.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Print a state file made from the output of `openstack` or of Neutron's API."""
    from portwright.importing import Options, as_yaml, import_state

    options = Options(group, host, names, sample_ports, wide_icmp)
    imported = import_state(read_sources(files, _SUFFIXES), options)
    if as_json:
        print_json(json.loads(encode_document(imported.objects)))
    else:
        sys.stdout.buffer.write(as_yaml(imported.objects).encode())
    for warning in imported.warnings:
        print_warning(warning)
    if not any(isinstance(value, Port) for value in imported.objects):
        print_error("there are no ports; to try the rules in demo or explain, add --sample-ports")
