"""Which binding each local port holds. No I/O: the caller stores the rows.

A binding is made once, and again only when what the port asks for changes. New settings therefore
never alter a running guest. A port that nothing binds has no row. Nor has one that came with a
binding that filters, as Neutron's ports do: the port itself is the record of that.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from portwright.binding import (
    BadBinding,
    Binder,
    Binding,
    BindingSettings,
    Host,
    Refusal,
    Unbound,
    UnknownVifType,
    has_groups,
    read_details,
)
from portwright.binding.binder import own_binding
from portwright.model import Change, InvalidState, Network, Port, Problem, SecurityGroup, State
from portwright.registry import Unavailable

Rows = dict[str, bytes | None]


class _Inputs(Struct, frozen=True):
    """All that a binding is made from, but for the host's settings."""

    vnic_type: str
    profile: dict[str, Any]
    vif_type: str | None
    vif_details: dict[str, Any]
    segment: tuple[str, str | None, int | None]


class _Row(Struct, frozen=True, omit_defaults=True):
    """A stored binding, what it was made from, and the drivers that were passed over for it."""

    request: _Inputs
    binding: Binding
    declined: tuple[Refusal, ...] = ()


_decode = msgspec.json.Decoder(_Row).decode


class Bindings:
    """The bindings of this host's ports, as they are stored."""

    def __init__(
        self, settings: BindingSettings, bridge: str, datapath: str, stored: Mapping[str, bytes]
    ) -> None:
        self._host = Host(settings, bridge, datapath)
        self._binder = Binder(self._host)
        self._rows = {port_id: _decode(row) for port_id, row in stored.items()}

    def prepare(self, state: State, change: Change, is_local: Callable[[Port], bool]) -> Rows:
        """The rows to write (None: to delete) along with a change that `state` does not have yet.

        An empty change gives the ports that have no binding another try, as after new settings.
        """
        rows: Rows = {
            id_: None for kind, id_ in change.remove if kind == "ports" and id_ in self._rows
        }
        networks = {value.id: value for value in change.put if isinstance(value, Network)}
        problems = []
        for port in self._affected(state, change):
            network = networks.get(port.network_id) or state.networks.get(port.network_id)
            try:
                local = network and is_local(port)
                row = self._row(port, network, state, change) if network and local else None
            except BadBinding as error:
                # A port is not to blame for a change to something else.
                if port is not state.ports.get(port.id):
                    problems.append(Problem(error.cause, "ports", port.id, error.field))
                continue
            if row != self._rows.get(port.id):
                rows[port.id] = None if row is None else msgspec.json.encode(row)
        if problems:
            raise InvalidState(problems)
        return rows

    def commit(self, rows: Mapping[str, bytes | None]) -> None:
        """Takes over rows that have been stored."""
        for port_id, row in rows.items():
            if row is None:
                self._rows.pop(port_id, None)
            else:
                self._rows[port_id] = _decode(row)

    def describe(self, port: Port, state: State, *, local: bool = True) -> dict[str, Any]:
        """A port's binding, and why drivers declined it. An unbound port has no `vif_type`."""
        if local:
            binding, declined = self._find(port, state)
        else:
            advice = "remove its binding:host_id to let it run on any host"
            reason = f"the port belongs to host {port.host_id}; {advice}"
            binding, declined = None, (Refusal(None, reason),)
        description: dict[str, Any] = {
            "vif_type": None,
            "vif_details": {},
            "driver": None,
            "has_groups": has_groups(port, state.security_groups.values()),
            "host": msgspec.to_builtins(self._host),
        }
        if binding:
            description |= msgspec.structs.asdict(binding)
        reasons = [{"driver": each.driver, "reason": each.reason} for each in declined]
        return description | {"declined": reasons}

    def warnings(self, port_id: str) -> list[str]:
        """The drivers that a port's binding would have come from, had they worked."""
        if (row := self._rows.get(port_id)) is None:
            return []
        return [
            f"it is bound by driver {row.binding.driver}, not by {refusal}"
            for refusal in row.declined
            if refusal.unexpected
        ]

    def is_external(self, port_id: str) -> bool:
        """Whether a port is bound to something that bypasses the switch, such as a macvtap."""
        if (row := self._rows.get(port_id)) is None:
            return False
        with suppress(BadBinding, Unavailable):
            details = read_details(row.binding.vif_type, row.binding.vif_details)
            if details.filtered and details.vif_edge:
                from portwright.plug.parts import VIF_EDGES

                return not VIF_EDGES.load(details.vif_edge).filters
            return not details.filtered
        return False

    def _find(self, port: Port, state: State) -> tuple[Binding | None, tuple[Refusal, ...]]:
        if row := self._rows.get(port.id):
            return row.binding, row.declined
        if (network := state.networks.get(port.network_id)) is None:
            return None, (Refusal(None, f"network {port.network_id} is not known"),)
        try:
            return self._binder.choose(port, network, state.security_groups.values())
        except Unbound as unbound:
            return None, unbound.refusals
        except BadBinding as error:
            return None, (Refusal(None, str(error)),)

    def _affected(self, state: State, change: Change) -> Iterator[Port]:
        ports = {value.id: value for value in change.put if isinstance(value, Port)}
        others: list[str] = []
        for value in change.put:
            if isinstance(value, Network) and value.id in state.networks:
                others += (
                    i for kind, i in state.users_of(("networks", value.id)) if kind == "ports"
                )
        if not change or _touches_scoped_group(state, change):
            others += state.ports.keys() - self._rows.keys()
        removed = {id_ for kind, id_ in change.remove if kind == "ports"}
        yield from ports.values()
        yield from (state.ports[id_] for id_ in sorted(set(others) - removed - ports.keys()))

    def _row(self, port: Port, network: Network, state: State, change: Change) -> _Row | None:
        if _is_bound_and_filtered(port):
            return None
        segment = network.network_type, network.physical_network, network.segmentation_id
        request = _Inputs(port.vnic_type, port.profile, port.vif_type, port.vif_details, segment)
        row = self._rows.get(port.id)
        # As JSON, because in Python 1 == True, and only one of them is a valid flag.
        if row and _canonical(row.request) == _canonical(request):
            self._refuse_idle_groups(row.binding, state.ports.get(port.id), port)
            return row
        try:
            return _Row(request, *self._binder.choose(port, network, _groups_after(state, change)))
        except Unbound:
            return None

    def _refuse_idle_groups(self, binding: Binding, old: Port | None, new: Port) -> None:
        """A guest may be running on the binding, and its first group would only seem to work."""
        gains = old is not None and has_groups(new, ()) and not has_groups(old, ())
        if gains and not self._binder.may_carry_groups(binding):
            raise BadBinding("security_groups", self._binder.why_not_groups(binding))


def _is_bound_and_filtered(port: Port) -> bool:
    """No setting and no group can change such a binding. Raises BadBinding for a mistyped key."""
    if (binding := own_binding(port)) is None:
        return False
    with suppress(UnknownVifType):
        details = read_details(binding.vif_type, binding.vif_details)
        return details.filtered and details.vif_edge is None
    return False


def _canonical(request: _Inputs) -> bytes:
    return msgspec.json.encode(request, order="sorted")


def _changed_groups(change: Change) -> set[str]:
    put = {value.id for value in change.put if isinstance(value, SecurityGroup)}
    return put | {id_ for kind, id_ in change.remove if kind == "security_groups"}


def _touches_scoped_group(state: State, change: Change) -> bool:
    groups = (state.security_groups.get(id_) for id_ in _changed_groups(change))
    return any(group and group.apply_to for group in groups)


def _groups_after(state: State, change: Change) -> Iterator[SecurityGroup]:
    changed = _changed_groups(change)
    yield from (value for value in change.put if isinstance(value, SecurityGroup))
    yield from (group for group in state.security_groups.values() if group.id not in changed)
