"""`portwright apply` and `portwright delete`."""

import sys
from collections import Counter
from contextlib import nullcontext
from typing import Annotated, Any

import msgspec
import typer

from portwright.cli.client import Client, Refused
from portwright.cli.errors import BadInput
from portwright.cli.files import read_files
from portwright.cli.options import FilesArgument, JsonOption, PruneOption, SocketOption
from portwright.cli.output import counted, print_json, print_line, print_warning
from portwright.cli.progress import queue_progress
from portwright.model import NOUNS, TYPES, Document, InvalidState, Kind, Problem, encode_document

WaitOption = Annotated[bool, typer.Option("--wait", help="Wait until the switch has the change.")]
_KIND_HELP = "Such as network, address-group, security-group or port."


def apply(
    files: FilesArgument,
    prune: PruneOption = False,
    wait: WaitOption = False,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Add or replace the objects of state files, all or nothing."""
    document, client = read_files(files), Client(socket)
    with queue_progress(client) if wait and sys.stderr.isatty() else nullcontext():
        answer = submit(client, document, prune=prune, wait=wait)
    _report(answer, as_json)


def submit(client: Client, document: Document, **flags: bool) -> Any:
    """Raises `InvalidState` with the file and line of each problem that the agent finds."""
    try:
        return client.post("/v1/apply", encode_document(document.objects), **flags)
    except Refused as refused:
        if not refused.problems:
            raise
        problems = msgspec.convert(refused.problems, list[Problem])
        raise InvalidState(map(document.locate, problems)) from None


def delete(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=_KIND_HELP)],
    ids: Annotated[list[str], typer.Argument(metavar="ID...")],
    wait: WaitOption = False,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Remove objects. One that is still in use is refused."""
    try:
        answer = Client(socket).post(
            "/v1/delete", {"kind": kind_named(kind), "ids": ids}, wait=wait, lookup=True
        )
    except Refused as refused:
        if not refused.problems:
            raise
        raise InvalidState(msgspec.convert(refused.problems, list[Problem])) from None
    _report(answer, as_json)


def kind_named(word: str) -> Kind:
    spelling = word.lower().replace("_", "-")
    kinds = {cls.noun.lower().replace(" ", "-"): k for k, cls in TYPES.items() if cls.in_files}
    for name, kind in kinds.items():
        if spelling in (name, kind.replace("_", "-")):
            return kind
    raise BadInput(f"'{word}' is not a kind of object; the kinds are {', '.join(kinds)}")


def _report(answer: dict[str, Any], as_json: bool) -> None:
    for warning in answer["warnings"]:
        print_warning(warning)
    if as_json:
        print_json(answer)
        return
    parts = []
    for verb, keys in (("applied", answer["changed"]), ("removed", answer["removed"])):
        if counts := Counter(kind for kind, _ in keys):
            parts.append(f"{verb} {', '.join(counted(n, NOUNS[k]) for k, n in counts.items())}")
    if answer["unchanged"] or not parts:
        parts.append(f"{counted(answer['unchanged'], 'object')} unchanged")
    print_line("; ".join(parts))
