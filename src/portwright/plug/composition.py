"""Fits three parts together for one port. Every refusal comes before anything is touched."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from portwright.binding import BadBinding, has_groups
from portwright.registry import Unavailable

from .defaults import choose_parts
from .endpoints import Endpoint
from .errors import Misfit, PlugError
from .parts import TRANSPORTS, VIF_EDGES, VNIC_EDGES, GuestConfig, Transport, VifEdge, VnicEdge
from .transaction import Step
from .vif import Vif

_MOST_QUEUES = 256  # of a Linux tap
_NOUNS = ("VIF edge", "transport", "VNIC edge")


@dataclass(frozen=True)
class Plug:
    """One port's parts by name, what they will do, and what to tell the hypervisor."""

    vif: Vif
    vif_edge: str
    transport: str
    vnic_edge: str
    host_end: Endpoint
    steps: tuple[Step, ...]
    config: GuestConfig


def compose(vif: Vif) -> Plug:
    """Chooses and fits the parts for a port, and changes nothing.

    Raises BadBinding or Misfit, or PlugError if a part fails or sysfs lacks a device.
    """
    names = (*choose_parts(vif), vif.options.vnic_edge)
    try:
        types = VIF_EDGES.load(names[0]), TRANSPORTS.load(names[1]), VNIC_EDGES.load(names[2])
    except Unavailable as error:
        raise Misfit(str(error)) from error
    if reason := why_unfit(names, *types):
        raise Misfit(reason)
    _check_options(vif, names[1], types[1])
    _check_filtering(vif, names[0], types[0])

    in_edge, in_transport, in_vnic = map("{} {}".format, _NOUNS, names)
    with blaming(in_transport):
        transport = types[1]()
        host_end = transport.offer_host(vif)
    with blaming(in_edge):
        edge = types[0]()
        host_end = edge.place(vif, host_end)
    with blaming(in_transport):
        guest_end = transport.offer_guest(vif, host_end)
    with blaming(in_vnic):
        vnic = types[2]()
        if vnic.makes(guest_end):
            host_end = replace(host_end, maker="hypervisor")
            guest_end = replace(guest_end, maker="hypervisor")
        config = vnic.render(vif, guest_end)
        hand_over = as_steps(vnic.hand_over(vif, guest_end))
    with blaming(in_edge):
        prepare = as_steps(edge.prepare(vif, host_end))
        attach = as_steps(edge.attach(vif, host_end))
        is_ours = host_end.maker == "transport"
    with blaming(in_transport):
        make = as_steps(transport.make(vif, host_end)) if is_ours else ()
    return Plug(vif, *names, host_end, (*prepare, *make, *attach, *hand_over), config)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turns a bug in a part into a PlugError that names the part."""
    try:
        yield
    except (BadBinding, Misfit, PlugError):
        raise
    except Exception as error:
        raise PlugError(f"{part} failed: {error!r}") from error


def as_steps(returned: Iterable[Step]) -> tuple[Step, ...]:
    """What a part's method returned, run to its end and checked."""
    steps = tuple(returned)
    for step in steps:
        if not isinstance(step, Step):
            raise TypeError(f"{step!r} is not a Step")
    return steps


def why_unfit(
    names: tuple[str, str, str],
    edge: type[VifEdge],
    transport: type[Transport],
    vnic: type[VnicEdge],
) -> str | None:
    sides = (
        (f"VIF edge {names[0]}", edge.takes, transport.host_end),
        (f"VNIC edge {names[2]}", vnic.takes, transport.guest_end),
    )
    for part, takes, offered in sides:
        if offered not in takes:
            wanted = " or ".join(endpoint.noun for endpoint in takes)
            return (
                f"{part} does not fit transport {names[1]}: "
                f"it takes {wanted}, and is offered {offered.noun}"
            )
    return None


def _check_options(vif: Vif, name: str, transport: type[Transport]) -> None:
    model, queues = vif.options.model, vif.options.queues
    if model and transport.models is not None and model not in transport.models:
        only = " or ".join(transport.models) or "no emulated model"
        raise Misfit(f"model {model} does not fit transport {name}, which carries {only}")
    if not 1 <= queues <= _MOST_QUEUES:
        raise Misfit(f"queues must be between 1 and {_MOST_QUEUES}, not {queues}")
    if queues > 1 and transport.models == ():
        raise Misfit(f"{queues} queues do not fit transport {name}, which has no such setting")


def _check_filtering(vif: Vif, name: str, edge: type[VifEdge]) -> None:
    if vif.host.settings.allow_unfiltered or (edge.filters and vif.details.filtered):
        return
    if vif.has_groups or has_groups(vif.port, ()):
        why = "port_filter is false" if edge.filters else f"VIF edge {name} cannot filter"
        raise Misfit(
            f"the port has security groups, and {why}; "
            "remove them, or set allow_unfiltered under [binding]"
        )
