"""Makes a userspace switch check its cached flows a second time after a large bundle.

After a change, Open vSwitch walks its datapath's cache. In userspace, new flows can move entries
past the walk, and the sweep that follows passes over entries that no walk has seen yet. So when
many ports open at once, one of them can keep a cached drop until the next periodic walk, half a
second later.
"""

import asyncio
from contextlib import suppress

from portwright import openflow
from portwright.openflow import Connection

# Several ports' flows. Fewer do not fill the cache fast enough.
LARGE_BUNDLE = 200
# Long enough for the first walk to end.
_DELAY = 0.02
# Any flow message starts a walk. This deletes a flow that we never write: it would hide table 0.
_NO_CHANGE = openflow.delete_flow(openflow.flow_key(0, 0xFFFF, b""))


def revalidate_again(connection: Connection) -> None:
    def post() -> None:
        with suppress(ConnectionError):
            connection.post(_NO_CHANGE)

    asyncio.get_running_loop().call_later(_DELAY, post)
