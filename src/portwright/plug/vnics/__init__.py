"""The built-in VNIC edges: what the guest sees, and how its hypervisor is told."""
