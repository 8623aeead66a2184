"""`portwright check`."""

from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from portwright.cli.files import read_whole_state
from portwright.cli.options import FilesArgument, JsonOption
from portwright.cli.output import counted, print_json, print_line, print_warning
from portwright.model import Change, InvalidState, Problem, port_warnings


class Kind(StrEnum):
    """The kinds of finding, as the command line spells them."""

    shadowed = "shadowed"
    redundant = "redundant"
    world_open = "world-open"
    unenforceable = "unenforceable"


def check(
    files: FilesArgument,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on any finding.")] = False,
    ignore: Annotated[
        list[Kind] | None,
        typer.Option(metavar="KIND", help="Leave out findings of a kind, such as world-open."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Validate state files, and point out shadowed, redundant and world-open rules.

    It needs no agent, so the files must hold every object that they refer to.
    """
    from portwright.audit import lint
    from portwright.policy import PolicyIndex, ports_over_limit

    try:
        document = read_whole_state(files)
        policy_index, change = PolicyIndex(), Change(document.objects)
        over = ports_over_limit(policy_index, change, lambda _: True)
        if problems := list(map(document.locate, over)):
            raise InvalidState(problems)
    except InvalidState as invalid:
        if as_json:
            listed = msgspec.to_builtins(invalid.problems)
            print_json({"valid": False, "problems": listed, "findings": []})
        raise
    policy_index.apply(change)
    for port in policy_index.state.ports.values():
        for warning in port_warnings(policy_index.state, port):
            print_warning(document.locate(warning))
    findings = []
    for finding in (each for each in lint(policy_index) if each.kind not in (ignore or ())):
        field = f"security_group_rules[{finding.index}]"
        place = document.locate(Problem("", "security_groups", finding.group, field))
        findings.append(msgspec.to_builtins(finding) | {"file": place.file, "line": place.line})
    if as_json:
        print_json({"valid": True, "problems": [], "findings": findings})
    else:
        for row in findings:
            line = "{file}:{line}: {kind}: group {group}, rule {rule}: {message}".format(**row)
            print_line(line, "yellow")
        size = (
            counted(len(document.objects), "object"),
            counted(policy_index.state.rule_count, "rule"),
        )
        print_line(f"valid: {', '.join(size)}, {counted(len(findings), 'finding')}")
    if strict and findings:
        raise typer.Exit(1)
