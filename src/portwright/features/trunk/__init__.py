"""Trunks: one device of a guest that carries other ports as VLANs."""

from .feature import Trunks

__all__ = ["Trunks"]
