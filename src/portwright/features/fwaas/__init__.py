"""Firewall-as-a-service, version 2: a second filter on ports, with ordered rules."""

from .feature import FirewallGroups

__all__ = ["FirewallGroups"]
