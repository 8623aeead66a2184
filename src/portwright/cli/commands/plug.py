"""The commands that show a binding, and plug, unplug or render a port."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from portwright.cli.client import Client
from portwright.cli.errors import Failed
from portwright.cli.options import ConfigOption, FilesArgument, JsonOption, SocketOption
from portwright.cli.output import print_error, print_json, print_line, print_table

if TYPE_CHECKING:
    from portwright.plug import Plug

_Port = Annotated[str, typer.Argument(metavar="PORT", help="The port's id, name or address.")]
_Format = Annotated[
    str | None,
    typer.Option(
        "--format", metavar="NAME", help="The VNIC edge: libvirt (the default), qemu or netns."
    ),
]
_Transport = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Another transport than the binding's, such as vhost-net."),
]
_Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="The NIC model: virtio (the default), e1000, ...")
]
_Queues = Annotated[int, typer.Option(metavar="N", help="Queue pairs, for virtio.")]
_Sysfs = Annotated[Path, typer.Option(metavar="DIR", help="Where sysfs is mounted.")]
_Rundir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where db.sock is [env: OVS_RUNDIR].")
]
_StateDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where plugs are recorded [env: PORTWRIGHT_STATE_DIR]."),
]
_SYSFS = Path("/sys")


def binding(port: _Port, socket: SocketOption = None, as_json: JsonOption = False) -> None:
    """Show a port's binding, and why drivers declined it. Exits 1 if it is not bound."""
    import json

    found = Client(socket).post("/v1/binding", {"port": port})["binding"]
    if as_json:
        shown = ("vif_type", "vif_details", "driver", "declined")
        print_json({"port": port, **{key: found[key] for key in shown}})
    elif found["vif_type"]:
        print_line(f"driver: {found['driver'] or 'none; the port brought its own binding'}")
        print_line(f"binding:vif_type: {found['vif_type']}")
        print_line("binding:vif_details:")
        for key, value in found["vif_details"].items():
            print_line(f"  {key}: {json.dumps(value)}")
    if found["declined"] and not as_json:
        if found["vif_type"]:
            print_line()
        reasons = ((each["driver"] or "(none)", each["reason"]) for each in found["declined"])
        print_table(("driver", "declined because"), reasons)
    if not found["vif_type"]:
        raise Failed(f"port '{port}' is not bound")


def render(
    files: FilesArgument,
    vnic_edge: _Format = None,
    port: Annotated[
        str | None, typer.Option(metavar="ID", help="Which port, if there are several.")
    ] = None,
    transport: _Transport = None,
    model: _Model = None,
    queues: _Queues = 1,
    sysfs: _Sysfs = _SYSFS,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the hypervisor's configuration for a port in a state file. Changes nothing."""
    from portwright.agent.config import load_config
    from portwright.cli.vifs import compose_from_files
    from portwright.plug import Options, Sysfs

    options = Options(vnic_edge or "libvirt", transport, model, queues)
    _print_config(
        compose_from_files(files, port, options, load_config(config), Sysfs(sysfs)), None, as_json
    )


def plug(
    port: _Port,
    vnic_edge: _Format = None,
    transport: _Transport = None,
    model: _Model = None,
    queues: _Queues = 1,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who may open the tap; you by default.")
    ] = None,
    netns: Annotated[
        str | None,
        typer.Option(metavar="NAME|PATH", help="Plug into this network namespace, by veth."),
    ] = None,
    interface: Annotated[
        str, typer.Option(metavar="NAME", help="The device's name in that namespace.")
    ] = "eth0",
    sysfs: _Sysfs = _SYSFS,
    config: ConfigOption = None,
    socket: SocketOption = None,
    ovs_rundir: _Rundir = None,
    state_dir: _StateDir = None,
    as_json: JsonOption = False,
) -> None:
    """Make and attach a port's devices, and print the hypervisor's configuration."""
    import asyncio

    from portwright.agent.config import load_config
    from portwright.cli.vifs import compose_from_agent, namespace_path, naming, user_id
    from portwright.plug import Journal, Machine, Options, Sysfs

    settings = load_config(config, socket=socket, ovs_rundir=ovs_rundir, state_dir=state_dir)
    vnic_edge = vnic_edge or ("netns" if netns else "libvirt")
    options = Options(
        vnic_edge, transport, model, queues, user_id(user), namespace_path(netns), interface
    )
    composed = compose_from_agent(port, options, settings, Sysfs(sysfs))
    machine = Machine(settings.ovs_rundir, Sysfs(sysfs))
    with naming(port):
        changes = asyncio.run(Journal(settings.state_dir / "plugs").plug(composed, machine))
    _print_config(composed, changes, as_json)


def unplug(
    port: Annotated[str, typer.Argument(metavar="PORT", help="The port's whole id.")],
    sysfs: _Sysfs = _SYSFS,
    config: ConfigOption = None,
    socket: SocketOption = None,
    ovs_rundir: _Rundir = None,
    state_dir: _StateDir = None,
    as_json: JsonOption = False,
) -> None:
    """Remove what `plug` made for a port, even if the port or the agent is gone."""
    import asyncio

    from portwright.agent.config import load_config
    from portwright.cli.vifs import naming
    from portwright.plug import Journal, Machine, Sysfs

    settings = load_config(config, socket=socket, ovs_rundir=ovs_rundir, state_dir=state_dir)
    machine = Machine(settings.ovs_rundir, Sysfs(sysfs))
    with naming(port):
        changes = asyncio.run(Journal(settings.state_dir / "plugs").unplug(port, machine))
    if as_json:
        print_json({"port": port, "changes": changes or []})
    else:
        for change in changes or [f"port '{port}' is not plugged"]:
            print_line(change)


def parts(
    sysfs: _Sysfs = _SYSFS,
    config: ConfigOption = None,
    ovs_rundir: _Rundir = None,
    as_json: JsonOption = False,
) -> None:
    """List the plugging parts, which of them fit together, and which this host can run."""
    from msgspec import to_builtins

    from portwright.agent.config import load_config
    from portwright.plug import Machine, Sysfs, combinations, survey

    machine = Machine(load_config(config, ovs_rundir=ovs_rundir).ovs_rundir, Sysfs(sysfs))
    installed, fitting = survey(machine), combinations(machine)
    if as_json:
        print_json(to_builtins({"parts": installed, "combinations": fitting}))
        return
    nouns = {"vif_edge": "VIF edge", "transport": "transport", "vnic_edge": "VNIC edge"}
    rows = ((nouns[p.kind], p.name, p.summary, p.lacks or "yes") for p in installed)
    print_table(("kind", "name", "what", "runs here"), rows, {"yes": "green"})
    print_line()
    words = {True: "yes", False: "no"}
    print_table(
        ("VIF edge", "transport", "VNIC edge", "can filter", "runs here"),
        ((c.vif_edge, c.transport, c.vnic_edge, words[c.filters], words[c.runs]) for c in fitting),
        {"yes": "green", "no": "dim"},
    )


def _print_config(composed: "Plug", changes: list[str] | None, as_json: bool) -> None:
    """Only the configuration goes to standard output, so that it can be used as it is."""
    config = composed.config
    if as_json:
        names = {name: getattr(composed, name) for name in ("vif_edge", "transport", "vnic_edge")}
        told = {"text": config.text, "arguments": config.arguments, "files": dict(config.files)}
        done = {} if changes is None else {"changes": changes}
        print_json({"port": composed.vif.port.id, **names, **told, **done})
        return
    if changes is not None:
        for change in changes or ["already plugged"]:
            print_error(change)
    print(config.text)
