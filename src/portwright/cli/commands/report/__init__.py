"""`portwright report`: one HTML page that needs nothing else to be read."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from portwright.cli.client import Client
from portwright.cli.errors import Failed
from portwright.cli.options import JsonOption, SocketOption
from portwright.cli.output import print_json, print_line

__all__ = ["report"]

# The work grows with this times the number of local ports.
_MOST_OTHER_PORTS = 200


def report(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The file, or - for standard output."),
    ] = Path("portwright-report.html"),
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Write a page with the pipeline's graph, the ports' timelines, and who can reach whom.

    With --json, print the page's data instead.
    """
    from .page import page

    data = _gather(Client(socket))
    if as_json:
        print_json(data)
    elif str(output) == "-":
        print(page(data))
    else:
        try:
            output.write_text(page(data), encoding="ascii")
        except OSError as error:
            raise Failed(f"cannot write {output}: {error.strerror}") from None
        print_line(f"wrote {output}")


def _gather(client: Client) -> dict[str, Any]:
    import msgspec

    from portwright.agent.dataplane.snapshot import Snapshot
    from portwright.audit import reach

    policy_index = Snapshot.decode(client.get_bytes("/v1/snapshot")).policy_index()
    status, known = client.get("/v1/status"), policy_index.state.ports
    # A port may have come between the two requests.
    status["ports"] = [port for port in status["ports"] if port["id"] in known]
    ports = [known[port["id"]] for port in status["ports"]]
    closed = [port["id"] for port in status["ports"] if port["phase"] == "error"]
    networks, local = {port.network_id for port in ports}, {port.id for port in ports}
    elsewhere = [
        p for id_, p in sorted(known.items()) if p.network_id in networks and id_ not in local
    ]
    others = elsewhere[:_MOST_OTHER_PORTS]
    # From Neutron, the agent has the addresses of other hosts' ports but not their rules.
    found = reach(policy_index, ports, closed, others, others_rules_known="source" not in status)
    return {
        "time": time.time(),
        "status": status,
        "functions": client.get("/v1/pipeline")["functions"],
        "reach": msgspec.to_builtins(found),
        "other_ports": [
            {"id": p.id, "name": p.name, "network": p.network_id, "host": p.host_id} for p in others
        ],
        "other_ports_left_out": len(elsewhere) - len(others),
    }
