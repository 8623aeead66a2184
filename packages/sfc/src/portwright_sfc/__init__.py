"""Service function chains: a port's traffic passes appliances on its way."""

from .feature import ServiceChains

__all__ = ["ServiceChains"]
