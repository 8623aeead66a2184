"""Neutron's QoS policies: DSCP marks, limits and guarantees."""

from .feature import Placement, Qos

__all__ = ["Placement", "Qos"]
