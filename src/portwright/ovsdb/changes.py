"""The fewest operations that make a bridge or a port stand as it should. No I/O.

Others write to the database too (libvirt, os-vif, operators), so nothing is recreated, and a column
or key that we were not asked about is left alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from .jsonrpc import OvsdbError
from .notation import (
    Operation,
    Row,
    as_map,
    as_set,
    insert,
    inserted,
    mutate,
    named,
    optional,
    update,
)

# The name of both the database and its root table.
ROOT = "Open_vSwitch"
_PROTOCOL = "OpenFlow15"
# The switch's defaults, spelt out. `ovs-ctl restart` saves flows in the highest version that a
# bridge names, or else in 1.4, which has no meter action and no selection method for a group.
_ALL_PROTOCOLS = [f"OpenFlow1{minor}" for minor in range(6)]


@dataclass(frozen=True, slots=True)
class Bridge:
    """A bridge's settings. No `protocols` means the switch's defaults."""

    datapath_type: str
    fail_mode: str | None
    protocols: tuple[str, ...]


def new_bridge(name: str, datapath: str) -> list[Operation]:
    bridge = {
        "name": name,
        "datapath_type": datapath,
        "fail_mode": "secure",
        "protocols": as_set(_ALL_PROTOCOLS),
        "other_config": as_map({"disable-in-band": "true"}),
        "ports": inserted("port"),
    }
    return [
        insert("Interface", "interface", {"name": name, "type": "internal"}),
        insert("Port", "port", {"name": name, "interfaces": inserted("interface")}),
        insert("Bridge", "bridge", bridge),
        mutate(ROOT, [], ["bridges", "insert", inserted("bridge")]),
    ]


def adoption(name: str, bridge: Bridge, datapath: str | None) -> list[Operation]:
    if datapath is not None and (datapath or "system") != bridge.datapath_type:
        raise OvsdbError(
            f"bridge {name} has datapath type {bridge.datapath_type}, not {datapath or 'system'}. "
            f"Leave the datapath out of the settings, or, if nothing uses the bridge, remove it "
            f"with `ovs-vsctl del-br {name}`"
        )
    changes = []
    # Any change to the fail mode wipes the flows.
    if bridge.fail_mode != "secure":
        changes.append(update("Bridge", named(name), {"fail_mode": "secure"}))
    if not bridge.protocols:
        changes.append(update("Bridge", named(name), {"protocols": as_set(_ALL_PROTOCOLS)}))
    return changes + protocol_changes(name, bridge)


def protocol_changes(name: str, bridge: Bridge) -> list[Operation]:
    if bridge.protocols and _PROTOCOL not in bridge.protocols:
        return [mutate("Bridge", named(name), ["protocols", "insert", _PROTOCOL])]
    return []


@dataclass(frozen=True, slots=True)
class WantedPort:
    """A port with one interface, as it should stand."""

    name: str
    type: str
    external_ids: Mapping[str, str]
    options: Mapping[str, str]
    numbers: Row

    def creation(self, bridge: str, label: str = "new") -> list[Operation]:
        """`label` tells its rows from those of other new ports in one transaction."""
        interface = {
            "name": self.name,
            "type": self.type,
            "external_ids": as_map(self.external_ids),
            "options": as_map(self.options),
        }
        port = {"name": self.name, "interfaces": inserted(f"{label}_interface")}
        return [
            insert("Interface", f"{label}_interface", interface | self.numbers),
            insert("Port", f"{label}_port", port),
            mutate("Bridge", named(bridge), ["ports", "insert", inserted(f"{label}_port")]),
        ]

    def changes(self, interface: Row) -> list[Operation]:
        where = named(self.name)
        changes = []
        columns = _differing(self.numbers, interface)
        if (interface["type"] or "system") != (self.type or "system"):
            columns["type"] = self.type
        if dict(interface["options"][1]) != dict(self.options):
            columns["options"] = as_map(self.options)
        if columns:
            changes.append(update("Interface", where, columns))
        if not self.external_ids.items() <= dict(interface["external_ids"][1]).items():
            forget = ["external_ids", "delete", as_set(self.external_ids)]
            write = ["external_ids", "insert", as_map(self.external_ids)]
            changes.append(mutate("Interface", where, forget, write))
        return changes


def _differing(wanted: Row, row: Row) -> Row:
    return {column: value for column, value in wanted.items() if optional(row[column]) != value}
