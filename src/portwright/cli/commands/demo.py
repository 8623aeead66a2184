"""`portwright demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="State files to use in place of the example."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Bind ports on a private switch, and show what passes and why.

    Needs no root and no running agent, and leaves nothing behind.
    """
    from portwright.cli.files import read_whole_state
    from portwright.demo import report
    from portwright.demo.example import example
    from portwright.demo.run import run_demo
    from portwright.demo.scenario import scenario_for
    from portwright.testing import SandboxError

    script = scenario_for(read_whole_state(files).objects) if files else example()
    try:
        results = run_demo(script)
    except SandboxError as error:
        report.print_error(str(error))
        raise typer.Exit(1) from None
    (report.print_json if as_json else report.print_tables)(results)
    if results.disagreements:
        raise typer.Exit(1)
