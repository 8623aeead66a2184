"""Works out each port's taps from the state."""

from collections.abc import Iterator

from portwright.feature import Feature, StateView, SwitchPort
from portwright.model import Direction, Network, Port
from portwright.pipeline import BoundPort

from .functions import EgressTap, IngressTap, Mirror, Service, Taps
from .mirrors import tunnels_of
from .objects import SIDES, TapFlow, TapMirror, TapService


class Taas(Feature):
    """Tap services, tap flows and tap mirrors.

    A tap is no filter, so one that cannot be honoured leaves its ports working, with a warning.
    """

    name = "taas"
    kinds = (TapService, TapFlow, TapMirror)
    functions = (EgressTap, IngressTap)
    on_by_default = True
    neutron = "portwright.features.taas.neutron:TaasAdapter"

    def port_data(self, port: BoundPort, state: StateView) -> Taps | None:
        key = Port.section, port.id
        services = [pair for f in state.referring_to(key, TapFlow) for pair in _sides(f, state)]
        mirrors = (m for m in state.referring_to(key, TapMirror) if _is_usable(m, state))
        tunnels = [
            (side, Mirror(t.name, m.remote_ip)) for m in mirrors for side, t in tunnels_of(m, state)
        ]
        own = (s for s in state.referring_to(key, TapService) if _is_usable(s, state))
        collects = tuple(_service(service, state) for service in own)
        if not (services or tunnels or collects):
            return None
        # Two tap flows to one service ask for one copy.
        return Taps(tuple(dict.fromkeys(services)), tuple(dict.fromkeys(tunnels)), collects)

    def resources(self, value: object, state: StateView) -> Iterator[SwitchPort]:
        if isinstance(value, TapMirror) and _is_usable(value, state):
            port = state.get(Port, value.port_id)
            if port is not None and state.is_local(port):
                yield from {tunnel.name: tunnel for _, tunnel in tunnels_of(value, state)}.values()
        elif isinstance(value, TapFlow):
            # This makes `apply` and `status` show the flow's warnings under its own name too.
            _sides(value, state)

    def status(self, state: StateView) -> Iterator[str]:
        counts = [len(state.all(kind)) for kind in (TapService, TapFlow, TapMirror)]
        if any(counts):
            yield "tap services: {}, tap flows: {}, tap mirrors: {}".format(*counts)


def _sides(flow: TapFlow, state: StateView) -> list[tuple[Direction, Service]]:
    if not _is_usable(flow, state):
        return []
    service = state.get(TapService, flow.tap_service_id)
    if service is None or not _is_usable(service, state):
        return []
    if service.port_id == flow.source_port:
        state.warn(f"tap flow {flow.id} makes no copies: its port is its own collector")
        return []
    if flow.vlan_filter:
        state.warn(f"tap flow {flow.id} copies every VLAN: vlan_filter is for SR-IOV ports")
    target = _service(service, state)
    return [(side, target) for side in SIDES[flow.direction]]


def _service(service: TapService, state: StateView) -> Service:
    if clash := service.key_clash(state.all(TapService), state.all(Network)):
        state.warn(f"tap service {service.id} gets no copies from other hosts: {clash}")
    return Service(service.id, None if clash else service.key)


def _is_usable(value: TapService | TapFlow | TapMirror, state: StateView) -> bool:
    if value.fault is not None:
        state.warn(f"{value.noun} {value.id} makes no copies: {value.fault}")
    return value.fault is None
