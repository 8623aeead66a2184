"""The built-in functions. They use nothing of the flow manager but its public API."""

from . import headers
from .anti_spoofing import AntiSpoofing
from .arp_responder import ArpResponder
from .firewall import EgressFirewall, IngressFirewall
from .forwarding import Forwarding
from .frame_filter import FrameFilter
from .rules import EgressRules, IngressRules
from .settings import FilterSettings

FILTERS = (AntiSpoofing, EgressFirewall, EgressRules, FrameFilter, IngressFirewall, IngressRules)

__all__ = [
    "FILTERS",
    "AntiSpoofing",
    "ArpResponder",
    "EgressFirewall",
    "EgressRules",
    "FilterSettings",
    "Forwarding",
    "FrameFilter",
    "IngressFirewall",
    "IngressRules",
    "headers",
]
