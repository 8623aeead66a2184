"""Neutron's QoS policies: DSCP marks, bandwidth limits and packet rate limits."""

from .feature import Qos

__all__ = ["Qos"]
