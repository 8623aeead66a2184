"""The role of a function that declares none, as far as its flows show it.

The order must not change with the state, or one port's flows could reorder another port's
functions. So the function is asked once, about example ports, before anything is compiled.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias

import msgspec

from portwright.model import FixedIp, Network, Port, State
from portwright.openflow.fields import Field
from portwright.pipeline.events import BoundPort
from portwright.pipeline.function import Function
from portwright.pipeline.tables import Flow, Role, Slot, Table
from portwright.policy.ports import policy_of

from .action_types import flattened, type_of

RoleOrigin: TypeAlias = Literal["declared", "slot", "flows", "default"]

_MAX_FLOWS = 1000
_MAX_EXAMPLES = 16
# No example is made up for these, so a function that has one may do more than its flows show.
_OTHER_HOOKS = ("group_flows", "clause_flows", "member_flows", "item_flows", "remote_flows")


def role_of(function: Function) -> tuple[Role, RoleOrigin]:
    # A function written before roles existed may use the name for something else.
    if isinstance(function.role, Role):
        return function.role, "declared"
    if function.slot in (Slot.FILTER, Slot.FORWARDING):
        # These decide a packet's effect. Moving one ahead of the firewall would show it, or let it
        # rewrite, packets that have not been judged.
        return Role.TAKE, "slot"
    misses = [table.miss for table in function.declared(Table)]
    shown = max(_roles([*misses, *_example_actions(function)]), default=None)
    unasked = any(getattr(type(function), h) is not getattr(Function, h) for h in _OTHER_HOOKS)
    if shown is None or (shown is Role.WATCH and unasked):
        return Role.CHANGE, "default"
    return shown, "flows"


def _roles(actions: Iterable[object]) -> Iterator[Role]:
    for action in actions:
        kind = type_of(action)
        if kind.takes(action):
            yield Role.TAKE
        elif kind.stops or any(isinstance(place, Field) for place in kind.writes(action)):
            yield Role.CHANGE
        elif kind.watches:
            yield Role.WATCH


def _example_actions(function: Function) -> list[object]:
    network = Network("example")
    hooks: list[Callable[[], Iterable[Flow]]] = [
        function.flows,
        partial(function.network_flows, network),
    ]
    # Many functions act only on the ports that their settings name.
    for id_ in dict.fromkeys(("example", *islice(_texts(function.settings), _MAX_EXAMPLES))):
        port = Port(id_, network.id, "02:00:00:00:00:01", fixed_ips=(FixedIp("192.0.2.1"),))
        bound = BoundPort(port, network, policy_of(port, State(), ()))
        hooks.append(partial(function.port_flows, bound))
    actions: list[object] = []
    for hook in hooks:
        # A hook that fails here is reported when it fails for a real port.
        with suppress(Exception):
            for flow in islice(hook(), _MAX_FLOWS):
                actions += flattened(flow.actions)
    return actions


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _texts(msgspec.structs.astuple(value))
    elif isinstance(value, dict):
        yield from _texts(list(value.items()))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)
