"""Rules, and sets of services and addresses, in words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from portwright.model import NOUNS, Direction, Port, Rule, protocol_name
from portwright.policy import ICMP, Prefix, Remote, describe_rule, format_mac, parse_prefix
from portwright.policy.overlap import ALL_SERVICES, PER_PROTOCOL

from .spans import Span, Spans, minus, union
from .traffic import ADDRESSES, ANYWHERE, Traffic

_LISTED = 8


def rule_in_words(rule: Rule) -> str:
    return f"{rule.action} {rule.direction} {describe_rule(rule)}"


def address_owners(ports: Iterable[Port]) -> dict[Prefix, str]:
    """An address that several ports have is left without a name."""
    owners: dict[Prefix, set[str]] = {}
    for port in ports:
        for fixed in port.fixed_ips:
            owners.setdefault(parse_prefix(fixed.ip_address), set()).add(port.name or port.id)
    return {prefix: names.pop() for prefix, names in owners.items() if len(names) == 1}


def describe_traffic(
    traffic: Traffic,
    direction: Direction,
    version: int,
    remotes: Mapping[Spans, Remote],
    owners: Mapping[Prefix, str],
) -> list[str]:
    """One line for each set of addresses. `remotes` and `owners` give addresses their names."""
    by_addresses: dict[Spans, list[Span]] = defaultdict(list)
    for services, addresses in traffic:
        by_addresses[addresses].append(services)
    lines = []
    for addresses, spans in by_addresses.items():
        who = describe_addresses(addresses, version, owners)
        if (remote := remotes.get(addresses)) is not None:
            who += f", which is {NOUNS[remote.kind]} {remote.id}"
        what = describe_services(union(spans), version)
        lines.append(f"{direction} {what} {'from' if direction == 'ingress' else 'to'} {who}")
    return lines


def describe_services(services: Spans, version: int) -> str:
    rest = minus((ALL_SERVICES,), services)
    if not rest:
        return "everything"
    if _size(rest) < _size(services):
        return f"everything except {_services(rest, version)}"
    return _services(services, version)


def describe_addresses(addresses: Spans, version: int, owners: Mapping[Prefix, str]) -> str:
    rest = minus((ANYWHERE[version],), addresses)
    if not rest:
        return f"any IPv{version} address"
    if _size(rest) < _size(addresses):
        return f"any IPv{version} address except {_listed(_prefixes(rest, version, owners))}"
    return _listed(_prefixes(addresses, version, owners))


def _size(spans: Spans) -> int:
    return sum(end - start for start, end in spans)


def _listed(words: Iterable[str]) -> str:
    rest = iter(words)
    text = ", ".join(islice(rest, _LISTED))
    more = sum(1 for _ in rest)
    return f"{text} and {more:,} more" if more else text


def _services(services: Spans, version: int) -> str:
    by_protocol: dict[int, list[Span]] = defaultdict(list)
    for start, end in services:
        for protocol in range(start // PER_PROTOCOL, (end - 1) // PER_PROTOCOL + 1):
            base = protocol * PER_PROTOCOL
            by_protocol[protocol].append((max(start - base, 0), min(end - base, PER_PROTOCOL)))
    return _listed(_protocol(number, tuple(s), version) for number, s in by_protocol.items())


def _protocol(number: int, spans: Spans, version: int) -> str:
    name = protocol_name(number) if number and str(number) != protocol_name(number) else ""
    name = name or f"protocol {number}"
    rest = minus(((0, PER_PROTOCOL),), spans)
    if not rest:
        return name
    details = _icmp_types if number == ICMP[version] else _ports
    if len(rest) < len(spans):
        return f"{name} (not {details(rest)})"
    return f"{name} {details(spans)}"


def _range(start: int, end: int) -> str:
    return str(start) if end == start + 1 else f"{start}-{end - 1}"


def _ports(spans: Spans) -> str:
    noun = "port" if _size(spans) == 1 else "ports"
    return f"{noun} {_listed(_range(*span) for span in spans)}"


def _icmp_types(spans: Spans) -> str:
    def parts() -> Iterator[str]:
        for start, end in spans:
            while start < end:
                type_, code = divmod(start, 256)
                if code == 0 and end - start >= 256:
                    yield f"type {_range(type_, end // 256)}"
                    start = end // 256 * 256
                else:
                    last = min(end - type_ * 256, 256)
                    yield f"type {type_} code {_range(code, last)}"
                    start = type_ * 256 + last

    return _listed(parts())


def _prefixes(spans: Spans, version: int, owners: Mapping[Prefix, str]) -> Iterator[str]:
    count = ADDRESSES[version]
    for start, end in spans:
        while start < min(end, count):
            size = min(start & -start or count, 1 << (min(end, count) - start).bit_length() - 1)
            prefix = Prefix(version, start, count.bit_length() - size.bit_length())
            text = prefix.host if size == 1 else str(prefix)
            yield f"{text} ({owners[prefix]})" if prefix in owners else text
            start += size
        if end == ANYWHERE[version][1] and start < end:
            yield "any address of other MACs"
        else:
            yield from (f"any address of {format_mac(p - count)}" for p in range(start, end)[:1000])
