"""The transport in which the kernel, not the hypervisor, serves a tap's virtio queues."""

from dataclasses import replace

from portwright.plug import Machine, TapDevice, Vif

from .tap import Tap


class VhostNet(Tap):
    """A tap device whose queues the kernel serves."""

    models = ("virtio",)

    def lacks(self, machine: Machine) -> str | None:
        return super().lacks(machine) or machine.lacks_node("/dev/vhost-net")

    def offer_host(self, vif: Vif) -> TapDevice:
        return replace(super().offer_host(vif), vhost=True)
