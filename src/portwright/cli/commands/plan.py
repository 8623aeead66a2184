"""`portwright plan`. The work is done here, on a snapshot, so the agent is not held up."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from portwright.cli.client import Client
from portwright.cli.files import read_files
from portwright.cli.options import FilesArgument, JsonOption, PruneOption, SocketOption
from portwright.cli.output import counted, print_json, print_line
from portwright.model import NOUNS, Document, Port, key_of, port_warnings
from portwright.model.kinds import CORE

from .apply import submit

_MARKS = {"add": ("+", "green"), "change": ("~", "yellow"), "remove": ("-", "red")}
_SHOWN = 20


def plan(
    files: FilesArgument,
    prune: PruneOption = False,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Show what `apply` would change: objects, flows, and what each port gains or loses."""
    document, client = read_files(files), Client(socket)
    submit(client, document, prune=prune, dry_run=True)
    report = _work_out(client, document, prune)
    if as_json:
        print_json(report)
    elif not report["objects"]:
        print_line("Nothing would change.")
    else:
        _print_objects(report["objects"])
        _print_ports(report["ports"], report["objects"])
        _print_totals(report)


def _work_out(client: Client, document: Document, prune: bool) -> Any:
    from portwright.agent.dataplane.dry_run import compile_snapshot, flow_changes
    from portwright.agent.dataplane.snapshot import Snapshot
    from portwright.audit import object_changes, port_changes

    snapshot = Snapshot.decode(client.get_bytes("/v1/snapshot"))
    before, after = snapshot.policy_index(), snapshot.policy_index()
    change = before.state.change_to(document.objects, prune=prune)
    report: dict[str, Any] = {"objects": [], "ports": [], "flows": [], "warnings": []}
    if change:
        after.apply(change)
        dataplane = compile_snapshot(snapshot)
        was_closed = dict(dataplane.closed_ports())
        report["flows"] = flow_changes(dataplane, change)
        closed = dict(dataplane.closed_ports())
        report["objects"] = object_changes(before.state, change)
        is_local = snapshot.settings.is_local
        report["ports"] = port_changes(before, after, is_local, (was_closed, closed))
        groups = (
            value.id for value in change.put if after.state.security_groups.get(value.id) is value
        )
        report["warnings"] = [warning for id_ in groups for warning in after.warnings(id_)]
        ports = (value for value in change.put if isinstance(value, Port))
        report["warnings"] += [str(w) for port in ports for w in port_warnings(after.state, port)]
        report["warnings"] += dataplane.features.object_warnings(map(key_of, change.put))
        report["warnings"] += [
            f"port {id_} would be closed: {cause}"
            for id_, cause in closed.items()
            if id_ not in was_closed
        ]
    return msgspec.to_builtins(report)


def _print_some(lines: Sequence[str], label: str = "", colour: str | None = None) -> None:
    for line in lines[:_SHOWN]:
        print_line(f"    {label}{line}", colour)
    if len(lines) > _SHOWN:
        print_line(f"    ... and {len(lines) - _SHOWN:,} more, which --json lists", "dim")


def _print_objects(objects: list[dict[str, Any]]) -> None:
    for change in objects:
        mark, colour = _MARKS[change["action"]]
        print_line(f"{mark} {NOUNS[change['kind']]} {change['id']}", colour)
        _print_some(change["details"])


def _print_ports(ports: list[dict[str, Any]], objects: list[dict[str, Any]]) -> None:
    alike: dict[tuple[tuple[str, ...], ...], list[str]] = {}
    for port in ports:
        effect = tuple(tuple(port[key]) for key in ("notes", "gains", "losses"))
        alike.setdefault(effect, []).append(port["port"])
    for (notes, gains, losses), ids in alike.items():
        print_line()
        print_line(f"{'port' if len(ids) == 1 else 'each of ports'} {', '.join(ids)}", "bold")
        _print_some(notes)
        _print_some(gains, "gains ", "green")
        _print_some(losses, "loses ", "red")
    if others := sorted({change["kind"] for change in objects} - CORE.keys()):
        print_line()
        print_line(
            f"Only security groups are compared; {', '.join(others)} may affect traffic too."
        )
    elif not ports:
        print_line()
        print_line("No port of this host gains or loses any traffic.")


def _print_totals(report: dict[str, Any]) -> None:
    print_line()
    for warning in report["warnings"]:
        print_line(f"warning: {warning}", "yellow")
    actions = Counter(change["action"] for change in report["objects"])
    added, changed, removed = (
        sum(function[fate] for function in report["flows"])
        for fate in ("added", "changed", "removed")
    )
    print_line(
        f"Would add {counted(actions['add'], 'object')}, change {actions['change']:,} "
        f"and remove {actions['remove']:,}; "
        f"add {counted(added, 'flow')}, change {changed:,} and remove {removed:,}."
    )
