"""`portwright get` and `portwright digest`: what an agent has stored."""

import json
import sys
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from msgspec.structs import replace

from portwright.cli.client import Client
from portwright.cli.errors import CommandError
from portwright.cli.files import read_whole_state
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import print_json, print_line, print_warning
from portwright.model import NOUNS, Kind, Network, Port, State, StateObject, encode_document

from .apply import kind_named


def get(
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help="Such as port, subnet or security-group; or all.")
    ],
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID...]", help="Ids or names [default: all].")
    ] = None,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Print stored objects as a state file, which `apply` takes."""
    from portwright.importing import as_yaml

    section = None if kind == "all" and not ids else kind_named(kind)
    objects = [value for value in _stored(Client(socket)) if section in (None, value.section)]
    if section and ids:
        objects = [_find(section, word, objects) for word in ids]
    objects = [
        replace(value, warning=None) if isinstance(value, Port | Network) else value
        for value in State(objects)
    ]
    if as_json:
        print_json(json.loads(encode_document(objects)) or ({section: []} if section else {}))
    else:
        sys.stdout.buffer.write(as_yaml(objects).encode())
    for value in objects:
        if value.fault is not None:
            print_warning(f"`apply` will refuse {value.noun} {value.id}: {value.fault}")


def digest(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="State files to digest in place of the agent's."),
    ] = None,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Print a checksum of the stored state. Hosts that hold the same state print the same."""
    objects = read_whole_state(files).objects if files else _stored(Client(socket))
    sections: dict[Kind, list[StateObject]] = {}
    for value in sorted(objects, key=lambda value: (value.section, value.id)):
        sections.setdefault(value.section, []).append(value)
    digests = {kind: _checksum(values) for kind, values in sections.items()}
    if as_json:
        kinds = {kind: {"count": len(sections[kind]), "digest": digests[kind]} for kind in sections}
        print_json({"digest": _checksum(digests), "kinds": kinds})
    else:
        print_line(_checksum(digests))


def _stored(client: Client) -> list[StateObject]:
    """By id, and without what a feature keeps for itself, which may differ from host to host."""
    from portwright.agent.dataplane.snapshot import Snapshot

    objects = Snapshot.decode(client.get_bytes("/v1/snapshot")).objects
    return sorted((value for value in objects if value.in_files), key=lambda value: value.id)


def _find(kind: Kind, word: str, objects: Iterable[StateObject]) -> StateObject:
    found = [value for value in objects if word and word in (value.id, value.name)]
    found = [value for value in found if value.id == word] or found
    if not found:
        raise CommandError(f"there is no {NOUNS[kind]} '{word}'")
    if len(found) > 1:
        ids = ", ".join(value.id for value in found[:5])
        raise CommandError(f"more than one {NOUNS[kind]} is named '{word}'; give an id: {ids}")
    return found[0]


def _checksum(value: object) -> str:
    """The keys of mappings are sorted, so that their order in a file does not count."""
    return sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()
