"""Tunnel peers and l2population's forwarding entries."""
