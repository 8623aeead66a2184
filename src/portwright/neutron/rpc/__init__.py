"""Talking to the Neutron server through oslo.messaging."""
