"""`portwright doctor`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from portwright.cli.client import Client, NoAgent
from portwright.cli.errors import CommandError
from portwright.cli.options import ConfigOption, JsonOption, RundirOption, SocketOption
from portwright.cli.outages import outages
from portwright.cli.output import print_json, print_line

if TYPE_CHECKING:
    from portwright.agent.config import Config
    from portwright.cli.host_checks import Check

_COLOURS = {"ok": None, "warning": "yellow", "failed": "red"}
_LISTED = 3


def doctor(
    config: ConfigOption = None,
    ovs_rundir: RundirOption = None,
    as_json: JsonOption = False,
    socket: SocketOption = None,
) -> None:
    """Check this host, and give the remedy for each fault. It changes nothing.

    It exits 1 if a check fails.
    """
    import asyncio

    import msgspec

    from portwright.agent.config import load_config
    from portwright.agent.errors import ConfigError
    from portwright.cli.host_checks import Check, check_host

    try:
        settings = load_config(config, ovs_rundir=ovs_rundir, socket=socket)
    except ConfigError as error:
        checks = [Check("settings", "failed", str(error), "correct the file, and check again")]
    else:
        settings = msgspec.structs.replace(settings, bridge=_bridge(settings))
        checks = [_check_settings(settings), *asyncio.run(check_host(settings))]
        checks.append(_check_agent(settings.socket))
    if as_json:
        print_json({"checks": msgspec.to_builtins(checks)})
    else:
        for check in checks:
            print_line(f"{check.result:8} {check.name}: {check.found}", _COLOURS[check.result])
            if check.remedy:
                print_line(f"{'':8} remedy: {check.remedy}")
    if any(check.result == "failed" for check in checks):
        raise typer.Exit(1)


def _bridge(settings: "Config") -> str:
    """Unless the settings name another, the running agent's, which a flag may have chosen."""
    if settings.bridge == type(settings)().bridge:
        with suppress(CommandError):
            return str(Client(settings.socket).get("/v1/status")["switch"]["bridge"])
    return settings.bridge


def _check_settings(settings: "Config") -> "Check":
    from portwright.agent.dataplane.dry_run import compile_state
    from portwright.agent.errors import ConfigError
    from portwright.agent.features.loading import idle_sections, load_features
    from portwright.binding import Binder, Host
    from portwright.cli.host_checks import Check
    from portwright.pipeline import PipelineError

    try:
        loaded = load_features(settings)
        functions = compile_state(settings, loaded, ()).manager.layout.functions
    except (ConfigError, PipelineError) as error:
        return Check("settings", "failed", str(error), "install, correct or disable the extension")
    if missing := Binder(Host(settings.binding, settings.bridge)).missing_drivers():
        remedy = "install it, or correct `drivers` under [binding]"
        return Check("settings", "failed", "; ".join(missing), remedy)
    if loaded.broken:
        return Check("settings", "warning", "; ".join(loaded.broken.values()), "mend or remove it")
    if idle := idle_sections(settings):
        return Check(
            "settings", "warning", "; ".join(idle), "add it to `extensions`, or remove its settings"
        )
    return Check("settings", "ok", f"they make a pipeline of {len(functions)} functions")


def _check_agent(path: Path) -> "Check":
    from portwright.cli.host_checks import Check

    try:
        status = Client(path).get("/v1/status")
    except NoAgent:
        return Check("agent", "warning", f"none answers at {path}", "systemctl start portwright")
    except CommandError as error:
        return Check("agent", "failed", str(error), "see `journalctl -u portwright`")
    if lost := outages(status):
        return Check(
            "agent", "failed", "; ".join(lost), "restore that service; changes wait until then"
        )
    faults = [f"port {p['id']} is closed: {p['error']}" for p in status["ports"] if p["error"]]
    faults += [
        f"function {q['function']} is quarantined for {q['scope']}: {q['cause']}"
        for q in status["quarantined"]
    ]
    if faults:
        more = [f"and {len(faults) - _LISTED} more"] if len(faults) > _LISTED else []
        remedy = "fix these causes; `portwright status` lists them all"
        return Check("agent", "warning", "; ".join(faults[:_LISTED] + more), remedy)
    return Check("agent", "ok", f"it answers at {path}")
