"""Reads a row of `openstack security group rule list`, which is made for people and loses facts.

It prints 0.0.0.0/0 for a rule that has a remote group, and leaves out an ICMP type or code of 0.
Old clients print no direction unless asked, and no address group at all.
"""

import re
from typing import Any, NamedTuple

from portwright.model import parse_protocol
from portwright.model.errors import quote
from portwright.policy import ICMP

from .entries import Entry

_COLUMNS = {
    "ID": "id",
    "IP Protocol": "protocol",
    "Ethertype": "ethertype",
    "IP Range": "remote_ip_prefix",
    "Port Range": "ports",
    "Direction": "direction",
    "Remote Security Group": "remote_group_id",
    "Remote Address Group": "remote_address_group_id",
    "Security Group": "security_group_id",
}
_OPTIONAL = ("ID", "Ethertype", "Remote Address Group", "Security Group")
_PORTS = re.compile(r"([0-9]{1,5})(?: *[:-] *([0-9]{1,5}))?")
_ICMP_DETAIL = re.compile(r"(?:type=([0-9]{1,3}))?(?::code=([0-9]{1,3}))?", re.IGNORECASE)
_EXACT = "`openstack security group show GROUP -f json` prints all of a rule"


class Listed(NamedTuple):
    """A rule that was read from a row of a listing.

    `fields` are the API's. `caveat` says what the row does not tell, and how it was read.
    """

    fields: dict[str, Any]
    caveat: str | None


def _plain(heading: str) -> str:
    return re.sub(r"[\s_]+", " ", heading).strip().lower()


_HEADINGS = {_plain(heading): heading for heading in _COLUMNS}


def is_listing(entry: Entry) -> bool:
    return any(_plain(key) in ("ip protocol", "ip range", "port range") for key in entry.fields)


def read_row(entry: Entry, *, wide_icmp: bool) -> Listed:
    """Raises `InvalidState` for a row from which no rule can be told."""
    cells = {_HEADINGS[_plain(k)]: v for k, v in entry.fields.items() if _plain(k) in _HEADINGS}
    for heading in _COLUMNS:
        if heading not in cells and heading not in _OPTIONAL:
            remedy = "list them again with --long" if heading == "Direction" else _EXACT
            raise entry.refuse(f"the rules have no '{heading}' column; {remedy}")
    fields = {_COLUMNS[key]: cell for key, cell in cells.items() if cell not in (None, "", "None")}
    if "ethertype" not in fields and "remote_ip_prefix" not in fields:
        raise entry.refuse(f"the rule has no 'Ethertype', so it could be IPv4 or IPv6; {_EXACT}")
    ports, caveat = str(fields.pop("ports", "")).strip(), None
    if _is_icmp(fields.get("protocol")):
        caveat = _read_icmp(entry, ports, fields, wide_icmp)
    elif found := _PORTS.fullmatch(ports):
        fields |= {"port_range_min": found[1], "port_range_max": found[2] or found[1]}
    elif ports:
        raise entry.refuse(f"the 'Port Range' {quote(ports)} is not like 80:90")
    everywhere = str(fields.get("remote_ip_prefix", "/0")).endswith("/0")
    if "Remote Address Group" not in cells and everywhere and "remote_group_id" not in fields:
        unseen = "may name an address group, for which the listing has no column; read as anywhere"
        caveat = f"{caveat}; they also {unseen}" if caveat else unseen
    return Listed(fields, caveat)


def _is_icmp(protocol: object) -> bool:
    try:
        return parse_protocol(str(protocol), "IPv6") == ICMP[6]
    except ValueError:
        return False


def _read_icmp(entry: Entry, text: str, fields: dict[str, Any], wide: bool) -> str | None:
    if (found := _ICMP_DETAIL.fullmatch(text)) is None:
        raise entry.refuse(f"the 'Port Range' {quote(text)} is not like type=3:code=4")
    type_, code = found.groups()
    if code is not None:  # Neutron allows a code only with a type, so one that is missing is 0.
        fields |= {"port_range_min": type_ or 0, "port_range_max": code}
        return None
    unsaid = "code" if type_ else "type"
    if wide:
        fields["port_range_min"] = type_
        return f"are for ICMP {unsaid} 0 or for any, which a listing prints alike; read as any"
    fields |= {"port_range_min": type_ or 0, "port_range_max": 0}
    return (
        f"are for ICMP {unsaid} 0 or for any, which a listing prints alike; read as 0, the "
        "narrower (--wide-icmp reads them as any)"
    )
