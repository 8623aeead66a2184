"""OpenFlow port numbers that a new device can take without inheriting an old one's flows.

Open vSwitch allots only numbers below 32768, and starts over after a restart. We take those above
in rotation, by a counter on the bridge, so one comes round again only after some 32,000 others.
"""

from portwright.ovsdb import Database
from portwright.ovsdb.notation import as_map, as_set, mutate, named, optional, select
from portwright.plug.errors import PlugError

_NUMBERS = range(32768, 65280)
_COUNTER = "portwright-last-ofport"


async def reserve_ofport(database: Database, bridge: str) -> int | None:
    """A number that no other caller gets, or None if all are in use."""
    high = [["ofport_request", "!=", as_set(())]]
    while True:
        bridges, interfaces = await database.transact(
            select("Bridge", named(bridge), "external_ids"),
            select("Interface", high, "ofport_request"),
        )
        if not bridges["rows"]:
            raise PlugError(f"there is no bridge {bridge}; the agent creates it")
        seen = bridges["rows"][0]["external_ids"]
        used = {optional(row["ofport_request"]) for row in interfaces["rows"]}
        if (number := _next_free(dict(seen[1]).get(_COUNTER, ""), used)) is None:
            return None
        unchanged = [*named(bridge), ["external_ids", "==", seen]]
        forget = ["external_ids", "delete", as_set([_COUNTER])]
        write = ["external_ids", "insert", as_map({_COUNTER: str(number)})]
        (result,) = await database.transact(mutate("Bridge", unchanged, forget, write))
        if result["count"]:
            return number


def _next_free(last: str, used: set[int]) -> int | None:
    start = int(last) + 1 - _NUMBERS.start if last.isdecimal() else 0
    rotation = (_NUMBERS[(start + step) % len(_NUMBERS)] for step in range(len(_NUMBERS)))
    return next((number for number in rotation if number not in used), None)
