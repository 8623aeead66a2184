"""Reads the operator's policy files: groups that Neutron's API cannot express."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from portwright.model import (
    AddressGroup,
    InvalidState,
    Problem,
    SecurityGroup,
    StateObject,
    key_of,
    read_documents,
)

_SUFFIXES = (".yaml", ".yml", ".json")


def read_policy(paths: Iterable[Path]) -> tuple[StateObject, ...]:
    """The operator's groups. A folder stands for the state files in it. Raises `InvalidState`."""
    try:
        files = [file for path in paths for file in _expand(path)]
        objects = read_documents([(str(file), file.read_bytes()) for file in files]).objects
    except OSError as error:
        raise InvalidState([Problem(f"cannot read {error.filename}: {error.strerror}")]) from None
    defined = set(map(key_of, objects))
    problems = [
        Problem(cause, *key_of(value))
        for value in objects
        if (cause := _objection(value, defined)) is not None
    ]
    if problems:
        raise InvalidState(problems)
    return objects


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES and p.name[0] != ".")


def _objection(value: StateObject, defined: set[Any]) -> str | None:
    """A deny must not depend on the server, which could otherwise lift it by being away."""
    if isinstance(value, AddressGroup):
        return None
    if not isinstance(value, SecurityGroup):
        return "comes from Neutron; a policy file holds only security groups and address groups"
    if value.apply_to is None:
        return "needs apply_to, since no port of Neutron's can list it"
    for rule in value.rules:
        if rule.remote_group_id is not None:
            return "cannot use remote_group_id in a policy file; use an address group"
        remote = rule.remote_address_group_id
        if remote is not None and ("address_groups", remote) not in defined:
            return f"names address group '{remote}', which no policy file defines"
    return None
