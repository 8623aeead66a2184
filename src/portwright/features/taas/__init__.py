"""Tap-as-a-service: copies a port's traffic to a collector, here or on another host."""

from .feature import Taas

__all__ = ["Taas"]
