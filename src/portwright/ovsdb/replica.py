"""A copy of one bridge's interfaces, kept from `update2` notifications. No I/O.

The work for an update is proportional to the update, not to the size of the bridge.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .notation import EMPTY, Row, named, optional, uuids


@dataclass(frozen=True, slots=True)
class Interface:
    """An interface on a bridge. It has no `ofport` until the switch has opened its device.

    `ifindex` is the kernel's number for that device, or 0 if the kernel has none.
    """

    uuid: str
    name: str
    type: str
    ofport: int | None
    iface_id: str | None
    error: str | None
    external_ids: Mapping[str, str] = field(hash=False)
    ifindex: int | None = None


_BLANK = Interface("", "", "", None, None, None, {})


def monitored_tables(bridge: str) -> dict[str, Any]:
    return {
        "Bridge": [{"columns": ["ports"], "where": named(bridge)}],
        "Port": [{"columns": ["interfaces"]}],
        "Interface": [{"columns": ["name", "type", "ofport", "error", "external_ids", "ifindex"]}],
    }


class Replica:
    """Turns updates to `monitored_tables` into changes to the bridge's interfaces."""

    def __init__(self) -> None:
        self._bridge_ports: dict[str, set[str]] = {}
        self._port_interfaces: dict[str, set[str]] = {}
        self._interface_ports: dict[str, set[str]] = {}
        self._interfaces: dict[str, Interface] = {}
        self._reported: dict[str, Interface] = {}

    def apply(self, update: Mapping[str, Mapping[str, Row]]) -> dict[str, Interface | None]:
        """The interfaces that this update changes, by name; None for one that is gone."""
        touched = set(update.get("Interface", ()))
        for uuid, change in update.get("Interface", {}).items():
            if (row := _columns(change)) is None:
                del self._interfaces[uuid]
            else:
                self._interfaces[uuid] = _patched(uuid, self._interfaces.get(uuid, _BLANK), row)
        for port, change in update.get("Port", {}).items():
            for uuid in _toggle(self._port_interfaces, port, change, "interfaces"):
                touched.add(uuid)
                self._interface_ports.setdefault(uuid, set()).symmetric_difference_update({port})
                if not self._interface_ports[uuid]:
                    del self._interface_ports[uuid]
        for bridge, change in update.get("Bridge", {}).items():
            for port in _toggle(self._bridge_ports, bridge, change, "ports"):
                touched.update(self._port_interfaces.get(port, ()))
        return self._report(touched)

    def _report(self, touched: set[str]) -> dict[str, Interface | None]:
        changes: dict[str, Interface | None] = {}
        for uuid in touched:
            old = self._reported.pop(uuid, None)
            new = self._interfaces.get(uuid) if self._on_bridge(uuid) else None
            if new is not None:
                self._reported[uuid] = new
                if new != old:
                    changes[new.name] = new
            elif old is not None:
                # Another row may have taken the name in the same transaction.
                changes.setdefault(old.name, None)
        return changes

    def _on_bridge(self, interface: str) -> bool:
        ports = self._interface_ports.get(interface, ())
        return any(port in bridge for port in ports for bridge in self._bridge_ports.values())


def _columns(change: Row) -> Row | None:
    """The columns that a change gives, or None if it deletes the row."""
    ((kind, row),) = change.items()
    return None if kind == "delete" else dict(row)


def _toggle(sets: dict[str, set[str]], uuid: str, change: Row, column: str) -> set[str]:
    """Applies a change to a row's set of references, and returns those that came or went."""
    if (row := _columns(change)) is None:
        return sets.pop(uuid)
    toggled = uuids(row.get(column, EMPTY))
    sets.setdefault(uuid, set()).symmetric_difference_update(toggled)
    return toggled


def _patched(uuid: str, old: Interface, row: Row) -> Interface:
    external_ids = dict(old.external_ids)
    for key, value in row.get("external_ids", EMPTY)[1]:
        # In a difference, a pair that is already there stands for its removal.
        if external_ids.pop(key, None) != value:
            external_ids[key] = value
    ofport = optional(row["ofport"]) if "ofport" in row else old.ofport
    return Interface(
        uuid=uuid,
        name=row.get("name", old.name),
        type=row.get("type", old.type),
        ofport=None if ofport == -1 else ofport,
        iface_id=external_ids.get("iface-id"),
        error=optional(row["error"]) if "error" in row else old.error,
        external_ids=external_ids,
        ifindex=optional(row["ifindex"]) if "ifindex" in row else old.ifindex,
    )
