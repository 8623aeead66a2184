"""`portwright watch` and `portwright capture`."""

import json
import os
import sys
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from portwright.cli import pcap
from portwright.cli.client import Client
from portwright.cli.errors import BadInput
from portwright.cli.options import SocketOption
from portwright.cli.output import counted, print_error, print_line, print_warning

_CountOption = Annotated[
    int | None, typer.Option("--count", "-c", min=1, metavar="N", help="Stop after N packets.")
]


def watch(
    port: Annotated[
        str | None, typer.Argument(metavar="[PORT]", help="Without one, all ports of this host.")
    ] = None,
    drops: Annotated[bool, typer.Option("--drops", help="Show only drops.")] = False,
    count: _CountOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each.")] = False,
    socket: SocketOption = None,
) -> None:
    """Show new connections and drops with their reasons, until interrupted."""
    lines = _packets(Client(socket).stream("/v1/watch", port=port, drops=drops), "watching")
    with suppress(KeyboardInterrupt):
        for line in islice(lines, count):
            if as_json:
                print(json.dumps(line))
            else:
                print_line(_text(line), "red" if line["event"] == "drop" else None)
            sys.stdout.flush()


def capture(
    port: Annotated[str, typer.Argument(metavar="PORT", help="A port of this host.")],
    output: Annotated[
        Path,
        typer.Option("--write", "-w", metavar="FILE", help="The file, or - for standard output."),
    ],
    after_filter: Annotated[
        bool,
        typer.Option(
            "--after-filter/--before-filter",
            help="Leave out the packets that the port's filters drop.",
        ),
    ] = False,
    count: _CountOption = None,
    socket: SocketOption = None,
) -> None:
    """Write a port's packets, in both directions, to a pcap file, until interrupted."""
    if str(output) == "-" and sys.stdout.isatty():
        raise BadInput("a capture is not text; name a file, or pipe it into `tshark -r -`")
    # The agent answers first, so that a mistyped port does not empty an earlier capture.
    asked = Client(socket).stream("/v1/capture", port=port, after_filter=after_filter)
    written = 0
    with _opened(output) as file, suppress(KeyboardInterrupt):
        file.write(pcap.HEADER)
        file.flush()
        for line in islice(_packets(asked, "capturing"), count):
            # Each packet is flushed, so the file can be read even if this command is killed.
            file.write(pcap.record(line["time"], b64decode(line["frame"])))
            file.flush()
            written += 1
    print_error(f"captured {counted(written, 'packet')}")


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    """A new file is for its owner alone, because it holds a tenant's traffic."""
    if str(path) == "-":
        return nullcontext(sys.stdout.buffer)
    try:
        return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _packets(lines: Iterator[dict[str, Any]], doing: str) -> Iterator[dict[str, Any]]:
    """Yields the packets. All other lines go to standard error."""
    for line in lines:
        if line["event"] == "started":
            what = "all ports" if line["port"] is None else f"port {line['port']}"
            print_error(f"{doing} {what}; stop with Ctrl-C")
            if line["warning"]:
                print_warning(line["warning"])
        elif line["event"] == "missed":
            print_warning(f"missed {counted(line['packets'], 'packet')} over the rate limit")
        else:
            yield line


def _text(line: dict[str, Any]) -> str:
    clock = time.strftime("%H:%M:%S", time.localtime(line["time"]))
    source = _end(line["source"], line["src_port"])
    destination = _end(line["destination"], line["dst_port"])
    return (
        f"{clock}.{int(line['time'] % 1 * 1000):03}  {line['event']:6}  "
        f"{line['name'] or line['port']}  {line['direction']:7}  "
        f"{line['protocol']} {source} > {destination}  {line['reason']}"
    )


def _end(address: str, port: int | None) -> str:
    if port is None:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
