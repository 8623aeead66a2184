"""The limits on what one agent holds, however many changes brought it there."""

from collections.abc import Callable, Collection, Iterator

from portwright.model import AddressGroup, Change, Port, Problem, State, key_of
from portwright.model.limits import MAX_ADDRESSES

# There are 32,768 conntrack zones for ports; tunnel peers and physical networks take the rest.
MAX_LOCAL_PORTS = 30_000


def exceeded(
    state: State, change: Change, local: Collection[str], is_local: Callable[[Port], bool]
) -> Iterator[Problem]:
    """`local` has the ids of this host's ports, and may have more."""
    keys = {*change.remove, *map(key_of, change.put)}
    old = [state.get(key) for key in keys]

    def ports(values: Collection[object]) -> int:
        return sum(isinstance(value, Port) and is_local(value) for value in values)

    more = ports(change.put) - ports(old)
    may_pass = more > 0 and len(local) + more > MAX_LOCAL_PORTS
    if may_pass and ports(state.ports.values()) + more > MAX_LOCAL_PORTS:
        yield Problem(
            f"this host would have more than the limit of {MAX_LOCAL_PORTS:,} ports; "
            "a port with no binding:host_id belongs to it"
        )
    more = _addresses(change.put) - _addresses(old)
    if more > 0 and _addresses(state.address_groups.values()) + more > MAX_ADDRESSES:
        yield Problem(f"the state would have more than the limit of {MAX_ADDRESSES:,} addresses")


def _addresses(values: Collection[object]) -> int:
    return sum(len(value.addresses) for value in values if isinstance(value, AddressGroup))
