"""Keeping Open vSwitch equal to the dataplane: connections, bundles and drift repair."""
