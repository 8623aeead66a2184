"""The register fields that the manager keeps for every packet."""

from .tables import Label, Register

MANAGER = "pipeline"

# The port whose functions are running: the sender in egress, the receiver in ingress. Its number
# is the port's conntrack zone too.
PORT = Label(16, public=True, pool="port").bound(MANAGER, "port")
SOURCE = Label(16, public=True, pool="port").bound(MANAGER, "source")
# Set by forwarding functions. A packet that has none is flooded.
DESTINATION = Label(16, public=True, pool="port").bound(MANAGER, "destination")
NETWORK = Label(16, public=True, pool="network").bound(MANAGER, "network")
# The packet comes from another host. It skips egress up to the forwarding slot, and has no `PORT`.
FROM_UPLINK = Register(public=True).bound(MANAGER, "from_uplink")
COPIED = Register(public=True).bound(MANAGER, "copied")
REDIRECTED = Register(public=True).bound(MANAGER, "redirected")
READDRESS = Register().bound(MANAGER, "readdress")
# The table that dropped the packet. A flow matches it with that `Table` as the value.
DROPPED_IN = Register(8, public=True).bound(MANAGER, "dropped_in")

PORT_POOL = PORT.pool
FIXED_REGISTERS = (
    PORT,
    SOURCE,
    DESTINATION,
    NETWORK,
    FROM_UPLINK,
    COPIED,
    REDIRECTED,
    READDRESS,
    DROPPED_IN,
)
