"""Gathers what plugging needs to know of a port, from state files or from the agent."""

import pwd
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from portwright.agent.config import Config
from portwright.binding import BadBinding, Binder, Binding, Host, Unbound, has_groups
from portwright.model import InvalidState, Network, Port, Problem, State
from portwright.plug import Misfit, Options, Plug, PlugError, Sysfs, Vif, compose

from .client import Client
from .errors import BadInput, Failed
from .files import read_files

_NAMED_NAMESPACES = Path("/run/netns")


@contextmanager
def naming(port_id: str) -> Iterator[None]:
    """Turns the errors of binding and plugging into the command's, with the port's name."""
    try:
        yield
    except (BadBinding, Misfit) as error:
        raise BadInput(f"port '{port_id}': {error}") from None
    except Unbound as error:
        raise BadInput(f"port '{port_id}' cannot be bound: {error}") from None
    except PlugError as error:
        raise Failed(f"port '{port_id}': {error}") from None


def compose_from_files(
    files: Iterable[Path], port_id: str | None, options: Options, config: Config, sysfs: Sysfs
) -> Plug:
    """A port without a binding of its own gets the one that the agent would give it now."""
    document = read_files(files)
    state = State(document.objects)
    port = _choose(state, port_id)
    if (network := state.networks.get(port.network_id)) is None:
        problem = Problem(
            f"no network '{port.network_id}' is given", "ports", port.id, "network_id"
        )
        raise InvalidState([document.locate(problem)])
    host, groups = _host(config), state.security_groups.values()
    with naming(port.id):
        try:
            binding = Binder(host).bind(port, network, groups)
            guarded = has_groups(port, groups)
            return compose(Vif(port, network, binding, options, host, guarded, sysfs))
        except BadBinding as error:
            problem = Problem(error.cause, "ports", port.id, error.field)
            raise InvalidState([document.locate(problem)]) from None


def compose_from_agent(port_id: str, options: Options, config: Config, sysfs: Sysfs) -> Plug:
    answer = Client(config.socket).post("/v1/binding", {"port": port_id})
    return compose_from_answer(answer, options, sysfs)


def compose_from_answer(answer: dict[str, Any], options: Options, sysfs: Sysfs) -> Plug:
    """`answer` is what the agent says of a port's binding."""
    found, port_id = answer["binding"], answer["port"]["id"]
    if found["vif_type"] is None:
        reasons = (": ".join(filter(None, (r["driver"], r["reason"]))) for r in found["declined"])
        raise BadInput(f"port '{port_id}' is not bound: {'; '.join(reasons)}")
    port = msgspec.convert(answer["port"], Port)
    network = msgspec.convert(answer["network"], Network)
    binding = msgspec.convert(found, Binding)
    # The agent may have been started with flags, or another file, that this command was not given.
    host = msgspec.convert(found["host"], Host)
    with naming(port_id):
        return compose(Vif(port, network, binding, options, host, found["has_groups"], sysfs))


def user_id(user: str | None) -> int | None:
    if user is None or (user.isdecimal() and int(user) < 2**32 - 1):
        return None if user is None else int(user)
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        raise BadInput(f"--user: there is no user '{user}'") from None


def namespace_path(given: str | None) -> str | None:
    """A name is one that `ip netns` knows."""
    if given is None:
        return None
    return str(Path(given).absolute() if "/" in given else _NAMED_NAMESPACES / given)


def _host(config: Config) -> Host:
    return Host(config.binding, config.bridge, config.datapath or "system")


def _choose(state: State, port_id: str | None) -> Port:
    if port_id is not None:
        if port_id not in state.ports:
            raise BadInput(f"there is no port '{port_id}' in the files")
        return state.ports[port_id]
    bound = [p for p in state.ports.values() if p.vif_type not in (None, "unbound")]
    candidates = bound or list(state.ports.values())
    if len(candidates) != 1:
        some = ", ".join(port.id for port in candidates[:5])
        raise BadInput(f"name one port with --port, such as {some}" if some else "there is no port")
    return candidates[0]
