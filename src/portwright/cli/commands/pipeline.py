"""`portwright pipeline` and `portwright flows`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from portwright.cli.client import Client
from portwright.cli.errors import BadInput
from portwright.cli.graph import as_dot
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import counted, print_json, print_line, print_table, print_warning

_ROLE_NOTES = {"declared": "", "slot": "", "flows": " (by its flows)", "default": " (assumed)"}


def pipeline(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="State files to compile, with no agent."),
    ] = None,
    as_json: JsonOption = False,
    dot: Annotated[bool, typer.Option("--dot", help="Print a Graphviz graph.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Report conflicts between functions.")
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Show these settings' pipeline, with no agent."),
    ] = None,
    socket: SocketOption = None,
) -> None:
    """Show the functions in their order, with their tables, their roles and why each is there.

    With --config or state files it asks no agent, and takes every local port to be plugged.
    """
    if dot and (as_json or check):
        raise BadInput("--dot goes with neither --json nor --check")
    if config or files:
        report = _offline(config, files or [], check)
    else:
        report = Client(socket).get("/v1/pipeline", check=check)
    if as_json:
        print_json(report)
    elif dot:
        print(as_dot(report["functions"]))
    elif check:
        _print_contention(report)
    else:
        _print_functions(report["functions"])
    failed = any(function["quarantined"] for function in report["functions"])
    undeclared = any(not found["declared"] for found in report.get("contention", ()))
    if check and (failed or undeclared or report.get("undeliverable")):
        raise typer.Exit(1)


def flows(
    port: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the flows of this port and its groups.")
    ] = None,
    function: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this function's flows.")
    ] = None,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Show the switch's flows, with names in place of numbers, and their counters."""
    report = Client(socket).get("/v1/flows", port=port, function=function)
    if as_json:
        print_json(report)
        return
    table = None
    for flow in report["flows"]:
        if table != (flow["function"], flow["table"]):
            table = flow["function"], flow["table"]
            name = f"{flow['function']}.{flow['table_name']}" if flow["function"] else "no owner"
            print_line(f"{name} (table {flow['table']})", "bold")
        counters = f"{counted(flow['packets'], 'packet')}, {counted(flow['bytes'], 'byte')}"
        print_line(f"  {flow['priority']:>5}  {flow['match']} -> {flow['actions']}  [{counters}]")


def _offline(config: Path | None, files: list[Path], check: bool) -> Any:
    import msgspec

    from portwright.agent.api.flows import describe_pipeline
    from portwright.agent.config import load_config
    from portwright.agent.dataplane.dry_run import compile_state
    from portwright.agent.features.loading import idle_sections, load_features
    from portwright.cli.files import read_files
    from portwright.model import InvalidState
    from portwright.pipeline import PipelineError

    settings, document = load_config(config), read_files(files)
    for warning in idle_sections(settings):
        print_warning(warning)
    try:
        manager = compile_state(settings, load_features(settings), document.objects).manager
    except InvalidState as invalid:
        raise InvalidState(map(document.locate, invalid.problems)) from None
    except PipelineError as error:
        raise BadInput(str(error)) from None
    return msgspec.to_builtins(describe_pipeline(manager, check=check))


def _print_functions(functions: list[dict[str, Any]]) -> None:
    rows = (
        (f["direction"], f["slot"], f["name"], _runs(f["tables"]), f["flows"], f["summary"])
        for f in functions
    )
    print_table(("direction", "slot", "function", "tables", "flows", "job"), rows, {"stage": "dim"})
    print_line("")
    placed = [f for f in functions if f.get("role") and f["in_chain"]]
    reasons = ((f["name"], f["role"] + _ROLE_NOTES[f["role_from"]], _why(f)) for f in placed)
    print_table(("function", "role", "why it stands there"), reasons, {})
    _print_quarantine(functions)


def _why(function: dict[str, Any]) -> str:
    return "; ".join([function["why"], *(f"overruled: {each}" for each in function["overruled"])])


def _print_contention(report: dict[str, Any]) -> None:
    for found in report["contention"]:
        order = "order declared" if found["declared"] else "no order declared"
        colour = "dim" if found["declared"] else "yellow"
        print_line(f"{found['first']} and {found['second']} ({order}): {found['detail']}", colour)
    if not report["contention"]:
        print_line("no contention between the functions, for the present state")
    for found in report.get("undeliverable", ()):
        print_line(found["detail"], "yellow")
    _print_quarantine(report["functions"])


def _print_quarantine(functions: list[dict[str, Any]]) -> None:
    for function in functions:
        for failure in function["quarantined"]:
            print_line(failure, "red")


def _runs(numbers: list[int]) -> str:
    """Such as `3-6,9`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(map(str, run)) for run in runs)
