"""Finds a port, a group or a network by whatever a ticket says of it. No I/O."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from ipaddress import ip_address
from typing import Any, TypeVar

from portwright.agent.errors import NotFound
from portwright.model import NOUNS, Kind, Port, State, StateObject
from portwright.ovsdb import Interface

_Object = TypeVar("_Object", bound=StateObject)

_MAC = re.compile(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", re.IGNORECASE)
# Nova and Neutron name a device by three or four characters and the start of its port's id.
_DEVICE = re.compile(r"(?:tap|qvo|qvb|qbr|vhu|qr-|qg-|sg-|fg-|ha-)([0-9a-f]{8}-[0-9a-f]{2})")
_START_OF_UUID = re.compile(r"[0-9a-f]{8}[0-9a-f-]*")
_LISTED = 10


class Ambiguous(NotFound):
    """A word fits several objects. The message lists them."""


def as_address(word: str) -> str | None:
    """The canonical form of an IP address, or `None` if the word is none."""
    try:
        return str(ip_address(word))
    except ValueError:
        return None


def as_mac(word: str) -> str | None:
    return word.lower().replace("-", ":") if _MAC.fullmatch(word) else None


def matching_ports(
    state: State, interfaces: Mapping[str, Interface], word: str, *, careful: bool = False
) -> list[Port]:
    """The ports that a word fits best: an id outranks a name, and that outranks the rest.

    With `careful`, for a command that deletes, only a UUID may be cut short. Otherwise deleting
    `web-1` twice would delete `web-10`.
    """
    device = interfaces.get(word)
    for id_ in (word, device.iface_id if device else None):
        if id_ in state.ports:
            return [state.ports[id_]]
    address, mac, named = as_address(word), as_mac(word), _DEVICE.fullmatch(word)
    start = named[1] if named else word
    tests: list[Callable[[Port], bool]] = [
        lambda port: port.name == word,
        lambda port: port.mac_address == mac or port.device_id == word,
        lambda port: any(fixed.ip_address == address for fixed in port.fixed_ips),
        lambda port: any(
            pair.ip_address in (f"{address}/32", f"{address}/128")
            or (mac and pair.mac_address == mac)
            for pair in port.allowed_address_pairs
        ),
        lambda port: _starts(port, start, careful),
    ]
    return _first_fit(state.ports.values(), tests) if word else []


def find_port(
    state: State, interfaces: Mapping[str, Interface], word: str, *, careful: bool = False
) -> Port:
    return only(matching_ports(state, interfaces, word, careful=careful), "ports", word)


def find_named(state: State, kind: Kind, word: str, *, careful: bool = False) -> Any:
    """An object of any kind by its id, its name or the start of its id."""
    objects = state.of_kind(kind)
    if word in objects:
        return objects[word]
    tests = [lambda value: value.name == word, lambda value: _starts(value, word, careful)]
    return only(_first_fit(objects.values(), tests) if word else [], kind, word)


def only(found: Sequence[_Object], kind: Kind, word: str) -> _Object:
    """Raises `NotFound` unless there is exactly one."""
    if not found:
        raise NotFound(f"there is no {NOUNS.get(kind, kind)} '{word}'")
    if len(found) > 1:
        lines = [f"'{word}' fits {len(found)} {kind.replace('_', ' ')}; give an id"]
        lines += [summary(value) for value in found[:_LISTED]]
        raise Ambiguous("; ".join(lines + ["and more"] * (len(found) > _LISTED)))
    return found[0]


def label(value: StateObject) -> str:
    """An object's id, and its name if it has another."""
    return f"{value.id} ({value.name})" if value.name not in ("", value.id) else value.id


def elsewhere(port: Port, here: str) -> str:
    """Says that a port is not this host's, and whose it is."""
    name = f" ({port.name})" if port.name not in ("", port.id) else ""
    where = f"belongs to host {port.host_id}" if port.host_id else "is bound to no host"
    return f"port '{port.id}'{name} {where}, not {here}"


def summary(value: StateObject) -> str:
    if not isinstance(value, Port):
        return label(value)
    addresses = "".join(f" {fixed.ip_address}" for fixed in value.fixed_ips[:2])
    host = f" at host {value.host_id}" if value.host_id else ""
    return f"{label(value)}{addresses} on network {value.network_id}{host}"


def _starts(value: StateObject, word: str, careful: bool) -> bool:
    return value.id.startswith(word) and not (careful and not _START_OF_UUID.fullmatch(word))


def _first_fit(
    objects: Iterable[_Object], tests: Sequence[Callable[[_Object], object]]
) -> list[_Object]:
    for test in tests:
        if found := sorted(filter(test, objects), key=lambda value: value.id):
            return found
    return []
