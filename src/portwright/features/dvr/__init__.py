"""Neutron's distributed routers (DVR), beside the stock L3 agent and stock hosts."""

from .feature import Dvr

__all__ = ["Dvr"]
