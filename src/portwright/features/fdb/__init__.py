"""Lets SR-IOV guests reach the switch's ports through a NIC that both share."""

from .feature import Fdb

__all__ = ["Fdb"]
