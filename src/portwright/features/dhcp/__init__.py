"""Answers each local port's DHCP requests and router solicitations from the desired state."""

from .feature import Dhcp

__all__ = ["Dhcp"]
