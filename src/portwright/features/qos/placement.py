"""The capacities in the agent's state report, from which the server makes Placement's providers.

The providers' ids derive from these names, so each must be just what the stock agent reports.
"""

import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from portwright.neutron.adapter import Adapter, ConfigError

_BANDWIDTHS = "resource_provider_bandwidths"
_DIRECTED = "resource_provider_packet_processing_with_direction"
_UNDIRECTED = "resource_provider_packet_processing_without_direction"
_HYPERVISORS = "resource_provider_hypervisors"
_DEFAULT_HYPERVISOR = "resource_provider_default_hypervisor"
_CAPACITIES = _BANDWIDTHS, _DIRECTED, _UNDIRECTED
_INVENTORIES = (
    "resource_provider_inventory_defaults",
    "resource_provider_packet_processing_inventory_defaults",
)
_TUNNELS = "ml2", "tunnelled_network_rp_name"
_DIRECTIONS = "egress", "ingress"
_USUAL_INVENTORY = {"allocation_ratio": 1.0, "min_unit": 1, "step_size": 1, "reserved": 0}


class PlacementAdapter(Adapter):
    """Reports the host's capacities. As in the stock agent, it needs no `qos` extension."""

    options = (
        *(("ovs", key) for key in (*_CAPACITIES, *_INVENTORIES, _HYPERVISORS, _DEFAULT_HYPERVISOR)),
        _TUNNELS,
    )

    def enabled(self) -> bool:
        return any(self.stock["ovs", key] for key in _CAPACITIES)

    def settings(self) -> Mapping[str, Any]:
        """There are none, but a mistake must stop the start and not just spoil the report."""
        self._capacities()
        return {}

    def report(self) -> Mapping[str, Any]:
        named = self.stock["ovs", _HYPERVISORS]
        usual = self.stock["ovs", _DEFAULT_HYPERVISOR] or _hypervisor_name()
        hypervisors = {device: named.get(device) or usual for device in self._devices()}
        return {**self._capacities(), _HYPERVISORS: hypervisors}

    def _devices(self) -> list[str]:
        bridges = self.stock["ovs", "bridge_mappings"].values()
        return [*bridges, self.stock[_TUNNELS] or "rp_tunnelled"]

    def _capacities(self) -> dict[str, Any]:
        keys: dict[str, Any] = {
            key: _rates(key, self.stock["ovs", key], directions, unnamed)
            for key, directions, unnamed in (
                (_BANDWIDTHS, _DIRECTIONS, ""),
                (_DIRECTED, _DIRECTIONS, self.host),
                (_UNDIRECTED, ("any",), self.host),
            )
        }
        if keys[_DIRECTED] and keys[_UNDIRECTED]:
            raise ConfigError(f"[ovs] {_DIRECTED}: cannot be set together with {_UNDIRECTED}")
        if unmapped := sorted(keys[_BANDWIDTHS].keys() - self._devices()):
            raise ConfigError(f"[ovs] {_BANDWIDTHS}: {unmapped[0]!r} is not in bridge_mappings")
        return keys | {key: _inventory(key, self.stock["ovs", key]) for key in _INVENTORIES}


def _rates(
    key: str, entries: Iterable[str], directions: Sequence[str], unnamed: str
) -> dict[str, dict[str, int | None]]:
    """Reads entries such as `br-ex:10000:`. An empty rate means that there is no such inventory."""
    rates: dict[str, dict[str, int | None]] = {}
    for entry in entries:
        name, *texts = entry.split(":")
        texts = [text.strip() for text in texts] or [""] * len(directions)
        if len(texts) != len(directions) or not all(map(str.isdecimal, filter(None, texts))):
            form = ":".join(("name", *directions))
            raise ConfigError(f"[ovs] {key}: {entry!r} is not {form}, with whole numbers")
        if (name := name or unnamed) in rates:
            raise ConfigError(f"[ovs] {key}: {name!r} is listed twice")
        rates[name] = {way: int(t) if t else None for way, t in zip(directions, texts, strict=True)}
    return rates


def _inventory(key: str, given: Mapping[str, str]) -> dict[str, float]:
    inventory: dict[str, float] = {}
    for name, text in given.items():
        if name not in (known := (*_USUAL_INVENTORY, "max_unit")):
            raise ConfigError(f"[ovs] {key}: {name!r} is not one of {', '.join(known)}")
        with suppress(ValueError):
            inventory[name] = float(text) if name == "allocation_ratio" else int(text)
        if not 0 <= inventory.get(name, -1) < float("inf"):
            raise ConfigError(f"[ovs] {key}: {name} cannot be {text!r}")
    return inventory or dict(_USUAL_INVENTORY)


def _hypervisor_name() -> str:
    """The host's name as libvirt gives it to Nova: the canonical one, if the host's has no dot."""
    name = socket.gethostname()
    if "." not in name and not name.startswith("localhost"):
        with suppress(OSError):
            canonical = socket.getaddrinfo(name, None, flags=socket.AI_CANONNAME)[0][3]
            if canonical and not canonical.startswith("localhost"):
                return canonical
    return name
