"""Where things are by default, and the environment variables that say otherwise."""

from pathlib import Path

CONFIG_FILE = Path("/etc/portwright/portwright.toml")
SOCKET = "/run/portwright/agent.sock"
STATE_DIR = "/var/lib/portwright"
OVS_RUNDIR = "/var/run/openvswitch"

VARIABLES = {
    "socket": "PORTWRIGHT_SOCKET",
    "state_dir": "PORTWRIGHT_STATE_DIR",
    "ovs_rundir": "OVS_RUNDIR",
}
