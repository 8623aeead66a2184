"""`portwright trace`."""

from typing import Annotated

import typer

from portwright.cli.client import Client
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import print_json, print_line, print_warning

_COLOURS = {"allow": "green", "deny": "red", "unknown": "yellow"}


def trace(
    sender: Annotated[str, typer.Argument(metavar="FROM", help="A port, or an outside address.")],
    receiver: Annotated[str, typer.Argument(metavar="TO", help="A port, or an outside address.")],
    protocol: Annotated[str, typer.Option(metavar="P", help="Such as tcp, icmp or 112.")],
    dst_port: Annotated[
        int | None,
        typer.Option("--port", metavar="N", min=0, max=65535, help="The destination port."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="IP", help="The source address that the guest uses.")
    ] = None,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Find what stops a connection between two ports.

    It judges the sender's rules and extensions, the way between, and the receiver's rules, also
    if that port is on another host. It pings the other host, and sends nothing to the guests.
    It exits 0 for any verdict.
    """
    question = {"sender": sender, "receiver": receiver, "protocol": protocol}
    answer = Client(socket).post("/v1/trace", question | {"dst_port": dst_port, "source": source})
    if dst_port is None and protocol.lower() in ("tcp", "udp", "sctp"):
        print_warning("without --port, only rules that cover all ports can match")
    if as_json:
        print_json(answer)
        return
    verdict = answer["verdict"]
    print_line(f"{verdict}: {answer['packet']}", _COLOURS[verdict])
    if verdict != "allow":
        first = next(hop for hop in answer["hops"] if hop["verdict"] == verdict)
        lead = "stopped at" if verdict == "deny" else "may stop at"
        print_line(f"  {lead} {first['where']}: {first['reason']}")
    for warning in answer["warnings"]:
        print_line(f"  warning: {warning}", "red")
    if verdict != "deny" and (hosts := answer["other_hosts"]):
        unseen = "which alone can see its own switch, extensions and policy files"
        print_line(
            f"  If this does not explain it, run it on host {' and '.join(hosts)}, {unseen}."
        )
    print_line()
    for hop in answer["hops"]:
        print_line(f"{hop['verdict']:8}{hop['stage']:8} {hop['where']}", _COLOURS[hop["verdict"]])
        for line in (hop["reason"], *hop["details"]):
            print_line(f"{'':17}{line}")
    print_line()
    print_line(f"Not checked: {'; '.join(answer['unchecked'])}.", "dim")
