"""Which binding each local port holds. No I/O: the caller stores the rows.

A binding is made once, and again only when what the port asks for changes. New settings therefore
never alter a running guest. A port that nothing binds has no row.
"""

from collections.abc import Callable, Iterator, Mapping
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
    has_groups,
)
from portwright.model import Change, InvalidState, Network, Port, Problem, SecurityGroup, State

Rows = dict[str, bytes | None]


class _Request(Struct, frozen=True):
    """All that a binding is made from, but for the host's settings."""

    vnic_type: str
    profile: dict[str, Any]
    vif_type: str | None
    vif_details: dict[str, Any]
    segment: tuple[str, str | None, int | None]


class _Row(Struct, frozen=True):
    request: _Request
    binding: Binding


_decode = msgspec.json.Decoder(_Row).decode


class Bindings:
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

    def describe(self, port: Port, state: State) -> dict[str, Any]:
        """The stored binding, or with a `vif_type` of None, each driver's reason for declining."""
        description: dict[str, Any] = {
            "vif_type": None,
            "vif_details": {},
            "driver": None,
            "has_groups": has_groups(port, state.security_groups.values()),
            "declined": [],
            "host": msgspec.to_builtins(self._host),
        }
        if row := self._rows.get(port.id):
            return description | msgspec.structs.asdict(row.binding)
        return description | {"declined": msgspec.to_builtins(list(self._refusals(port, state)))}

    def _refusals(self, port: Port, state: State) -> tuple[Refusal, ...]:
        if (network := state.networks.get(port.network_id)) is None:
            return (Refusal(None, f"network {port.network_id} is not known"),)
        try:
            self._binder.bind(port, network, state.security_groups.values())
        except Unbound as unbound:
            return unbound.refusals
        except BadBinding as error:
            return (Refusal(None, str(error)),)
        if port.host_id:
            return (Refusal(None, f"the port belongs to host {port.host_id}"),)
        return (Refusal(None, "a driver would bind the port now; apply it again"),)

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
        segment = network.network_type, network.physical_network, network.segmentation_id
        request = _Request(port.vnic_type, port.profile, port.vif_type, port.vif_details, segment)
        row = self._rows.get(port.id)
        # As JSON, because in Python 1 == True, and only one of them is a valid flag.
        if row and _canonical(row.request) == _canonical(request):
            self._refuse_idle_groups(row.binding, state.ports.get(port.id), port)
            return row
        try:
            return _Row(request, self._binder.bind(port, network, _groups_after(state, change)))
        except Unbound:
            return None

    def _refuse_idle_groups(self, binding: Binding, old: Port | None, new: Port) -> None:
        """A guest may be running on the binding, and its first group would only seem to work."""
        gains = old is not None and has_groups(new, ()) and not has_groups(old, ())
        if gains and not self._binder.may_carry_groups(binding):
            raise BadBinding("security_groups", self._binder.why_not_groups(binding))


def _canonical(request: _Request) -> bytes:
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
