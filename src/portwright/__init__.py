"""A port-binding agent for Open vSwitch hypervisors."""
