"""A small OpenStack cloud in namespaces of its own, for tests, the demo and the benchmark.

Neutron's servers and agents, MariaDB, RabbitMQ and each host's Open vSwitch are the real ones. They
run from an environment of their own, so nothing here imports OpenStack. There is no metadata
service, and no way out.
"""

from .api import Api, ApiError
from .cloud import Cloud, Vm, endpoint, tcp, udp
from .host import PORTWRIGHT, STOCK, Host
from .plugins import FWAAS, SFC, TAAS
from .seeding import seed_bindings, seed_ports, seed_rules
from .traffic import Traffic

__all__ = [
    "FWAAS",
    "PORTWRIGHT",
    "SFC",
    "STOCK",
    "TAAS",
    "Api",
    "ApiError",
    "Cloud",
    "Host",
    "Traffic",
    "Vm",
    "endpoint",
    "seed_bindings",
    "seed_ports",
    "seed_rules",
    "tcp",
    "udp",
]
