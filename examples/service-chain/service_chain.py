"""Sends a port's traffic for a prefix through an appliance."""

from collections.abc import Iterator

from portwright.pipeline import (
    EGRESS,
    NEXT,
    BoundPort,
    Flow,
    Function,
    Redirect,
    Settings,
    Slot,
    Table,
    on_port,
    parse_prefix,
    to_prefix,
)


class Chain(Settings, frozen=True):
    """What `port` sends to the prefix `destination` goes to the port `via`."""

    port: str
    destination: str
    via: str

    def __post_init__(self) -> None:
        parse_prefix(self.destination)
        if self.port == self.via:
            raise ValueError(f"port {self.port} cannot be its own appliance")


class ChainSettings(Settings, frozen=True):
    chains: tuple[Chain, ...] = ()


class ServiceChain(Function):
    """Hands a port's packets to an appliance, which passes on those that it approves."""

    name = "service-chain"
    direction = EGRESS
    slot = Slot.POSTFILTER
    after = ("dscp", "egress-bandwidth", "egress-log", "egress-mirror")
    settings_type = ChainSettings
    settings: ChainSettings

    steer = Table(miss=NEXT)

    def port_flows(self, port: BoundPort) -> Iterator[Flow]:
        for chain in self.settings.chains:
            if chain.port == port.id:
                prefix = parse_prefix(chain.destination)
                match = [on_port(port), *to_prefix(prefix)]
                yield self.steer.flow(match, Redirect(chain.via), priority=100 + prefix.length)
