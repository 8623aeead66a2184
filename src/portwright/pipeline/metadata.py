"""The register fields that the manager keeps for every packet."""

from .declarations import Label, Register

MANAGER = "pipeline"
PORT_POOL = "port"

# The port whose functions are running: the sender in egress, the receiver in ingress. Its number
# is the port's conntrack zone too.
PORT = Label(16, public=True, pool=PORT_POOL).bound(MANAGER, "port")
SOURCE = Label(16, public=True, pool=PORT_POOL).bound(MANAGER, "source")
# Set by forwarding functions. A packet that has none is flooded.
DESTINATION = Label(16, public=True, pool=PORT_POOL).bound(MANAGER, "destination")
NETWORK = Label(16, public=True, pool="network").bound(MANAGER, "network")
COPIED = Register(public=True).bound(MANAGER, "copied")
REDIRECTED = Register(public=True).bound(MANAGER, "redirected")
READDRESS = Register().bound(MANAGER, "readdress")
DROPPED_IN = Register(8).bound(MANAGER, "dropped_in")

FIXED_REGISTERS = (PORT, SOURCE, DESTINATION, NETWORK, COPIED, REDIRECTED, READDRESS, DROPPED_IN)
