"""Private switches, wires and guests, for tests, the demo and extension authors.

Everything is real (Open vSwitch, the agent, the packets), lives in namespaces that a `Sandbox`
made, and is gone when the sandbox or the process that owns it ends.
"""

from portwright.testing import frames
from portwright.testing.agent import Agent, AgentError
from portwright.testing.frames import Endpoint
from portwright.testing.guest import Guest, Lease
from portwright.testing.initramfs import Kernel
from portwright.testing.sandbox import Sandbox
from portwright.testing.stream import Stream
from portwright.testing.tools import SandboxError, wait_until
from portwright.testing.underlay import Underlay
from portwright.testing.vm import Report, VirtualMachine
from portwright.testing.wire import Wire

__all__ = [
    "Agent",
    "AgentError",
    "Endpoint",
    "Guest",
    "Kernel",
    "Lease",
    "Report",
    "Sandbox",
    "SandboxError",
    "Stream",
    "Underlay",
    "VirtualMachine",
    "Wire",
    "frames",
    "wait_until",
]
