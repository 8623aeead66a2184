"""`portwright explain`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from portwright.cli.client import Client
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import print_json, print_line, print_table, print_warning


class Direction(StrEnum):
    """The values of `--direction`."""

    ingress = "ingress"
    egress = "egress"


def _number(name: str, largest: int, help_: str) -> Any:
    return typer.Option(name, metavar="N", min=0, max=largest, help=help_)


def explain(
    port_id: Annotated[str, typer.Argument(metavar="PORT")],
    direction: Annotated[Direction, typer.Option(case_sensitive=False, help="As the VM sees it.")],
    protocol: Annotated[str, typer.Option(metavar="P", help="Such as tcp, icmp or 112.")],
    remote: Annotated[str, typer.Option(metavar="IP", help="The other end's address.")],
    dst_port: Annotated[int | None, _number("--port", 65535, "The destination port.")] = None,
    icmp_type: Annotated[
        int | None, _number("--icmp-type", 255, "The ICMP type [default: echo request].")
    ] = None,
    icmp_code: Annotated[
        int | None, _number("--icmp-code", 255, "The ICMP code [default: 0].")
    ] = None,
    src_port: Annotated[
        int | None, _number("--source-port", 65535, "The source port, which matters for DHCP.")
    ] = None,
    local: Annotated[
        str | None,
        typer.Option(metavar="IP", help="The VM's address [default: one of the port's]."),
    ] = None,
    local_mac: Annotated[str | None, typer.Option(metavar="MAC", help="The VM's MAC.")] = None,
    remote_mac: Annotated[
        str | None, typer.Option(metavar="MAC", help="The other end's MAC.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Ask the live switch too.")] = False,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Say whether one port passes a packet, and why.

    It judges only this port; `portwright trace` judges both ends and the way between. It exits 0
    for either verdict. No packet is sent.
    """
    question = {
        "port": port_id,
        "direction": direction.value,
        "protocol": protocol,
        "remote": remote,
        "dst_port": dst_port,
        "src_port": src_port,
        "icmp_type": icmp_type,
        "icmp_code": icmp_code,
        "local": local,
        "local_mac": local_mac,
        "remote_mac": remote_mac,
        "trace": trace,
    }
    answer = Client(socket).post("/v1/explain", question)
    if dst_port is None and answer["packet"].split()[0] in ("tcp", "udp", "sctp"):
        print_warning("without --port, only rules that cover all ports can match")
    if as_json:
        print_json(answer)
        return
    switch, allowed = answer.get("switch"), answer["verdict"] == "allow"
    stopped = allowed and switch and switch["outcome"] in ("dropped", "taken")
    heading = f"{answer['verdict']}: {answer['direction']} {answer['packet']}"
    if stopped:
        print_line(f"{heading}, but in the switch, {switch['summary']}", "yellow")
    else:
        print_line(heading, "green" if allowed else "red")
    print_line(f"  {answer['reason']}")
    if answer["note"]:
        print_line(f"  {answer['note']}")
    if answer["phase"] in ("waiting", "provider"):
        print_line(f"  this is the port's whole policy; its phase is still {answer['phase']}")
    for effect in answer.get("extensions", ()):
        print_line(f"  {effect}")
    if trace:
        _print_trace(answer["trace"], switch)


def _print_trace(trace: dict[str, Any], switch: dict[str, str] | None) -> None:
    print_line()
    if trace["path"]:
        rows = (
            (step["function"], step["table_name"], step["table"], step["match"] or "no match")
            for step in trace["path"]
        )
        print_table(("function", "table", "number", "matched"), rows, {"no match": "dim"})
        print_line()
    if switch and switch["outcome"] in ("redirected", "taken"):
        print_line(f"In the switch, {switch['summary']}.")
    elif trace["agrees"]:
        print_line(f"The switch agrees: {trace['verdict']}.")
    else:
        why = trace["note"] or (switch and switch["summary"])
        print_line(f"The switch disagrees, and says {trace['verdict']}: {why}.", "red")
