"""The tunnel ports through which tap mirrors send their copies."""

from collections.abc import Iterator
from hashlib import blake2b

from portwright.feature import StateView, SwitchPort
from portwright.model import Direction, Network

from .objects import SIDES, TapMirror


def tunnels_of(mirror: TapMirror, state: StateView) -> Iterator[tuple[Direction, SwitchPort]]:
    """Leaves out a GRE network's key. If the mirror's address were a peer's, the copies would enter
    that network, and the tunnel port would take the peer's packets away from it."""
    networks = state.all(Network) if mirror.mirror_type == "gre" else ()
    taken = {each.segmentation_id: each.id for each in networks if each.network_type == "gre"}
    for direction, tunnel_id in mirror.directions.given().items():
        if tunnel_id in taken:
            state.warn(
                f"tap mirror {mirror.id} makes no copies with key {tunnel_id}: "
                f"it is also that of network {taken[tunnel_id]}"
            )
        else:
            yield from ((side, _tunnel(mirror, tunnel_id)) for side in SIDES[direction])


def _tunnel(mirror: TapMirror, tunnel_id: int) -> SwitchPort:
    options = {"remote_ip": mirror.remote_ip, "key": str(tunnel_id)}
    kind = "gre"
    if mirror.mirror_type == "erspanv1":
        # OVS reads the index as hexadecimal. The stock agent writes it in decimal all the same,
        # and collectors are set up for what it sends.
        kind, options = "erspan", options | {"erspan_ver": "1", "erspan_idx": str(tunnel_id)}
    if ":" in mirror.remote_ip:
        kind = f"ip6{kind}"
    # OVS refuses a second tunnel with the same ends and key, so such mirrors share one port.
    digest = blake2b(f"{kind} {mirror.remote_ip} {tunnel_id}".encode(), digest_size=6)
    return SwitchPort(f"tm-{digest.hexdigest()}", kind, options=options)
