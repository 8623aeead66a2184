"""The features' part of a chaos run: their objects, events, streams and checks.

The network is carried in VXLAN. Port `remote` is bound to a peer, `sub` and `spare` are subports of
a trunk, and `collector` gets the copies of a tap on `b`.
"""

import socket

from portwright.testing import frames, wait_until
from tests.features.dhcp.messages import packed, reply4
from tests.support import faults
from tests.support.states import NETWORK, B, C, R, endpoint, network, port
from tests.support.underlay import (
    HERE,
    OTHER_PEER,
    PEER,
    add_underlay,
    route_underlay,
    tunnelled,
    untunnelled,
)

_VNI, _SUB_TAG, _SPARE_TAGS = 7, 10, (20, 21)
_NUMBERS = {"remote": 20, "parent": 21, "sub": 22, "spare": 23, "collector": 24}
_REMOTE, _SUB, _SPARE = (endpoint(_NUMBERS[id_]) for id_ in ("remote", "sub", "spare"))
_PEERS = {"peer": PEER, "other": OTHER_PEER}
_RATE = 30
_DNS_SERVERS = 6  # The number of that DHCP option.

CARRIED = network(**{"provider:network_type": "vxlan", "provider:segmentation_id": _VNI})


def _request(sender, payload=b""):
    return frames.udp(sender, B, 5000, payload=payload)


def _port(id_, *groups, **fields):
    return port(id_, *groups, number=_NUMBERS[id_], **fields)


class Features:
    """Each feature's present settings, which events change and `check` compares with packets."""

    def __init__(self, box, chance):
        self.box, self.chance = box, chance
        self.log = box.directory / "connections.log"
        self.underlay = add_underlay(box)
        box.vsctl(
            "add-br", "tbr-t", "--", "set", "Bridge", "tbr-t", f"datapath_type={box.datapath}"
        )
        self.guest = box.add_wire(None, bridge="tbr-t")
        self.watching = None

    @property
    def config(self):
        peers = ", ".join(f'{name} = "{peer.ip}"' for name, peer in _PEERS.items())
        return (
            f'[uplinks]\nlocal_ip = "{HERE.ip}"\npeers = {{{peers}}}\nl2_population = true\n'
            f'[extension.security-group-log]\nfile = "{self.log}"\nrate = 10\nburst = 10\n'
        )

    def objects(self):
        return [
            *(_port(id_, "clients") for id_ in ("parent", "sub", "spare")),
            _port("collector"),
            ("tap_services", {"id": "ids", "port_id": "collector"}),
            *(change() for change in self.changes),
        ]

    def switch_restarted(self):
        """Does what a host's own network configuration would."""
        route_underlay(self.box)

    # The events. Each of these returns the object that it has changed.

    @property
    def changes(self):
        return (
            self.change_subnet,
            self.change_tap,
            self.change_trunk,
            self.change_log,
            self.move_remote_port,
        )

    def change_subnet(self):
        self.dns = f"10.0.9.{self.chance.randrange(1, 255)}"
        fields = {"cidr": "10.0.0.0/16", "gateway_ip": R.ip, "dns_nameservers": [self.dns]}
        return "subnets", {"id": "v4", "network_id": NETWORK, **fields}

    def change_tap(self):
        self.tapped = self.chance.choice(("IN", "OUT", "BOTH"))
        fields = {"tap_service_id": "ids", "source_port": "b", "direction": self.tapped}
        return "tap_flows", {"id": "tap", **fields}

    def change_trunk(self):
        self.spare_tag = self.chance.choice((None, *_SPARE_TAGS))
        tags = {"sub": _SUB_TAG, "spare": self.spare_tag}
        subports = [{"port_id": id_, "segmentation_id": tag} for id_, tag in tags.items() if tag]
        return "trunks", {"id": "t", "port_id": "parent", "sub_ports": subports}

    def change_log(self):
        """Every choice covers what is dropped at `b`."""
        scope = self.chance.choice(({}, {"target_id": "b"}, {"resource_id": "servers"}))
        return "logs", {"id": "log", "event": self.chance.choice(("DROP", "ALL")), **scope}

    def move_remote_port(self):
        self.peer = self.chance.choice(list(_PEERS))
        return _port("remote", "clients", **{"binding:host_id": self.peer})

    def watch_anew(self):
        """The watch stays open through the events that follow, until one ends it."""
        self.stop_watching()
        wait_until(self._start_watching, "a watch to show a drop")

    def _start_watching(self):
        self.watching = socket.socket(socket.AF_UNIX)
        self.watching.connect(self.box.env["PORTWRIGHT_SOCKET"])
        self.watching.settimeout(60)
        self.watching.sendall(b"GET /v1/watch HTTP/1.0\r\n\r\n")
        with self.watching.makefile("rb") as lines:
            if any(b'"event":"drop"' in line for line in lines):
                return True
        return self.stop_watching()

    def stop_watching(self):
        if self.watching:
            self.watching.close()

    # The traffic

    def allowed(self, wires):
        """(sender, receiver, builder, rate) for each stream, as in `denied`.

        None comes from a peer, because a userspace switch loses some of those at any plug.
        """
        return {
            "from a subport": (
                self.guest,
                wires["b"],
                lambda x: frames.vlan(_request(_SUB, x), _SUB_TAG),
                _RATE,
            ),
        }

    def denied(self, wires):
        return {
            "in another VNI": (
                self.underlay,
                wires["b"],
                lambda x: tunnelled(_request(_REMOTE, x), _VNI + 1),
                _RATE,
            ),
            "as a subport, untagged": (self.guest, wires["b"], lambda x: _request(_SUB, x), _RATE),
            "dropped, to the tap": (wires["c"], wires["collector"], faults.intrusion, _RATE),
        }

    def check(self, host):
        self._check_dhcp(host.wires["c"])
        self._check_tap(host.wires)
        self._check_trunk(host.wires["b"])
        self._check_tunnel(host.wires["c"], host.wires["b"])
        start = self.log.stat().st_size
        wait_until(lambda: b"action=DROP" in self.log.read_bytes()[start:], "a drop in the log")

    def _check_dhcp(self, wire):
        def offer():
            wire.drain()
            wire.send(frames.dhcp_discover(C))
            arrivals = iter(lambda: wire.receive(0.5), None)
            return next((reply4(f) for f in arrivals if f[34:38] == bytes([0, 67, 0, 68])), None)

        found = wait_until(offer, "an offer")
        assert (found.address, found.options[_DNS_SERVERS]) == (C.ip, packed(self.dns))

    def _check_tap(self, wires):
        probes = (wires["a"], faults.request(b"tapped")), (wires["b"], faults.reply(b"tapped"))
        copied = [bool(found) for found in self.box.delivered_each(probes, [wires["collector"]])]
        assert copied == [self.tapped != "OUT", self.tapped != "IN"], self.tapped

    def _check_trunk(self, receiver):
        def passing():
            probes = ((self.guest, frames.vlan(_request(_SPARE), tag)) for tag in _SPARE_TAGS)
            found = self.box.delivered_each(probes, [receiver])
            return [tag for tag, wires in zip(_SPARE_TAGS, found, strict=True) if wires]

        # The agent makes a subport's patch ports in its own time, after it has answered.
        wanted = [self.spare_tag] if self.spare_tag else []
        wait_until(lambda: passing() == wanted, f"the spare subport to have the tags {wanted}")

    def _check_tunnel(self, sender, receiver):
        leaving, coming = frames.udp(C, _REMOTE, 9), _request(_REMOTE)

        def destinations():
            sent = self.box.exchange(sender, leaving, [self.underlay]).get(self.underlay, [])
            return [(peer, vni) for peer, vni, inner in untunnelled(sent) if inner == leaving]

        def arrives():
            packet = tunnelled(coming, _VNI, _PEERS[self.peer])
            return coming in self.box.exchange(self.underlay, packet, [receiver]).get(receiver, [])

        assert wait_until(destinations, "a frame to leave") == [(_PEERS[self.peer].ip, _VNI)]
        wait_until(arrives, "a frame from the peer")
