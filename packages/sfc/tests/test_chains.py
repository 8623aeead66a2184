"""Chains from state files, in the real agent, with real packets on one host and on three.

`client` and `server` are secured. They may send UDP to ports below 9000, and receive it on 1000 to
1999. The appliances `a`, `b` and `c` each have two open ports, such as `a-in` and `a-out`. The
tests play the appliances, and `other` is an open port that must never see a chained packet.
"""

import json
import re
from collections import Counter
from contextlib import ExitStack

import pytest

from portwright.testing import AgentError, Endpoint, Sandbox, frames, wait_until

OPEN, UNCHAINED, REFUSED, UNSENDABLE = 1000, 1999, 2000, 9000
APPLIANCES = "a", "b", "c"
NAMES = "client", "server", "other", *(f"{n}-{end}" for n in APPLIANCES for end in ("in", "out"))
V4 = {name: Endpoint(f"fa:16:3e:00:00:0{n}", f"192.0.2.{n}") for n, name in enumerate(NAMES, 1)}
V6 = {name: V4[name]._replace(ip=f"2001:db8::{n}") for n, name in enumerate(NAMES, 1)}
CLIENT, SERVER = V4["client"], V4["server"]
ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
VXLAN = {"provider:network_type": "vxlan", "provider:segmentation_id": 7}
PLACES = {"client": "h0", "a": "h0", "b": "h1", "other": "h1", "c": "h2", "server": "h2"}


def port(name, spread):
    secured = name in ("client", "server")
    return {
        "id": name,
        "network_id": "net",
        "mac_address": V4[name].mac,
        "fixed_ips": [{"ip_address": ends[name].ip} for ends in (V4, V6)],
        "port_security_enabled": secured,
        "security_groups": ["udp"] * secured,
    } | ({"binding:host_id": PLACES[name.partition("-")[0]]} if spread else {})


def base(spread=False):
    ranges = {"egress": (1, UNSENDABLE - 1), "ingress": (OPEN, REFUSED - 1)}
    rules = [
        {"direction": way, "ethertype": ethertype, "protocol": "udp"}
        | {"port_range_min": low, "port_range_max": high}
        for way, (low, high) in ranges.items()
        for ethertype in ("IPv4", "IPv6")
    ]
    return {
        "networks": [{"id": "net", **(VXLAN if spread else {})}, {"id": "elsewhere"}],
        "security_groups": [{"id": "udp", "security_group_rules": rules}],
        "ports": [port(name, spread) for name in NAMES],
        "port_pairs": [{"id": n, "ingress": f"{n}-in", "egress": f"{n}-out"} for n in APPLIANCES],
    }


def chain(*groups, symmetric=False, spread=False, **classifier):
    """Each group is the letters of its appliances. The classifier takes all UDP to the server."""
    ends = {"logical_source_port": "client", "logical_destination_port": "server"}
    return base(spread) | {
        "port_pair_groups": [{"id": f"g-{each}", "port_pairs": list(each)} for each in groups],
        "flow_classifiers": [{"id": "web", "protocol": "udp"} | ends | classifier],
        "port_chains": [
            {
                "id": "inspect",
                "port_pair_groups": [f"g-{each}" for each in groups],
                "flow_classifiers": ["web"],
                "chain_parameters": {"symmetric": symmetric},
            }
        ],
    }


def changed(state, section, id_, **fields):
    return state | {section: [o | fields if o["id"] == id_ else o for o in state[section]]}


def ports(low, high, end="destination"):
    return {f"{end}_port_range_min": low, f"{end}_port_range_max": high}


def request(number=OPEN, source_port=5000, ends=V4, **options):
    return frames.udp(ends["client"], ends["server"], number, source_port, **options)


def reply(number=OPEN, source_port=5000):
    return frames.udp(SERVER, CLIENT, source_port, number)


def mac(name):
    return bytes.fromhex(V4[name].mac.replace(":", ""))


def other_side(name):
    appliance, _, end = name.partition("-")
    return f"{appliance}-{'out' if end == 'in' else 'in'}"


class Hosts:
    def __init__(self, stack, count):
        self.boxes = [stack.enter_context(Sandbox()) for _ in range(count)]
        self.box, self.wires, settings = self.boxes[0], {}, [None]
        if count > 1:
            addresses = self.box.join(*self.boxes[1:]).addresses
            peers = ", ".join(f'h{n} = "{ip}"' for n, ip in enumerate(addresses))
            settings = [
                f'host = "h{n}"\n[uplinks]\nlocal_ip = "{ip}"\npeers = {{{peers}}}'
                for n, ip in enumerate(addresses)
            ]
        self.agents = [b.start_agent(config=s) for b, s in zip(self.boxes, settings, strict=True)]
        self.agent, self.names = self.agents[0], []
        for n, box in enumerate(self.boxes):
            names = [p for p in NAMES if count == 1 or PLACES[p.partition("-")[0]] == f"h{n}"]
            self.wires |= zip(names, box.add_wires(names), strict=True)
            self.names.append(names)

    def use(self, state):
        for agent in self.agents:
            agent.apply(state, prune=True)
        self.settle()

    def settle(self):
        for box, agent, names in zip(self.boxes, self.agents, self.names, strict=True):
            for name in names:
                agent.wait_for(name, "complete")
            agent.wait()
            # Until the other hosts' ports have loaded, their frames are flooded.
            wait_until(lambda a=agent: not a.status()["queue"]["pending"], "the queue to empty")
            box.settle()

    def exchange(self, sender, sent):
        arrived = self.box.exchange(self.wires[sender], sent)
        return {name: arrived[wire] for name, wire in self.wires.items() if arrived.get(wire)}

    def way(self, frame, sender="client", route_to=None):
        """The ports that get a frame in turn. Appliances pass it on unchanged, or route it."""
        way = []
        while len(way) < 5 and (arrived := self.exchange(sender, frame)):
            ((name, (frame,)),) = arrived.items()
            assert frame[:6] == mac(name)
            way.append(name)
            if "-" not in name:
                break
            sender = other_side(name)
            frame = mac(route_to) + mac(sender) + frame[12:] if route_to else frame
        return way

    def takers(self, sender, sent):
        """The port that gets each frame, by the UDP ports in it, in ascending order."""
        arrived = self.exchange(sender, sent)
        numbers = {
            tuple(sorted((frame[34:36], frame[36:38]))): name.partition("-")[0]
            for name, got in arrived.items()
            for frame in got
        }
        assert len(numbers) == len(sent) == sum(map(len, arrived.values()))
        return numbers

    def problems(self):
        return next(f["problems"] for f in self.agent.status()["features"] if f["name"] == "sfc")

    def explain(self, number=OPEN):
        flags = "--direction", "egress", "--protocol", "udp", "--remote", SERVER.ip, "--json"
        return json.loads(self.agent.cli("explain", "client", *flags, "--port", str(number)).stdout)


@pytest.fixture(scope="module")
def one():
    with ExitStack() as stack:
        yield Hosts(stack, 1)


@pytest.fixture
def host(one):
    yield one
    print(one.agent.log[-3000:])
    assert one.agent.status()["quarantined"] == []


def test_classified_packets_pass_each_group_in_order_and_others_go_straight(host):
    host.use(chain("b", "a", **ports(OPEN, UNCHAINED - 1), **ports(5000, 5010, "source")))
    assert host.way(request()) == ["b-in", "a-in", "server"]
    assert host.way(request(UNCHAINED - 1, 5010), route_to="server") == ["b-in", "a-in", "server"]
    assert host.way(request(UNCHAINED)) == host.way(request(OPEN, 5011)) == ["server"]
    assert host.way(request(ends=V6)) == ["server"]
    assert host.way(frames.udp(CLIENT, V4["other"], OPEN, 5000)) == ["other"]
    assert host.way(reply(), "server") == ["client"]
    host.use(base())
    assert host.way(request()) == ["server"]


def test_replies_take_a_symmetric_chain_backwards(host):
    host.use(chain("a", "b", symmetric=True, **ports(OPEN, OPEN)))
    assert host.way(request()) == ["a-in", "b-in", "server"]
    assert host.way(reply(), "server") == ["b-out", "a-out", "client"]
    assert host.way(request(UNCHAINED)) == ["server"]
    assert host.way(reply(UNCHAINED), "server") == ["client"]
    assert host.agent.cli("pipeline", "--check").returncode == 0


def test_both_ends_keep_their_filters(host):
    host.use(chain("a", source_ip_prefix="192.0.2.0/24"))
    assert host.way(request()) == ["a-in", "server"]
    assert host.way(request(UNSENDABLE)) == []
    assert host.way(frames.udp(CLIENT._replace(ip="192.0.2.77"), SERVER, OPEN)) == []
    assert host.way(request(REFUSED)) == host.way(request(REFUSED), route_to="server") == ["a-in"]


def test_an_appliances_ports_keep_their_filters(host):
    secured = {"port_security_enabled": True, "security_groups": ["udp"]}
    state = changed(changed(chain("a"), "ports", "a-in", **secured), "ports", "a-out", **secured)
    host.use(state)
    assert host.way(request(REFUSED)) == []
    assert host.way(request(), route_to="server") == ["a-in"]
    assert "turn port security off" in host.agent.port("a-out")["warnings"][0]
    host.use(changed(state, "ports", "a-out", allowed_address_pairs=[{"ip_address": CLIENT.ip}]))
    assert host.way(request(), route_to="server") == ["a-in", "server"]


def test_an_appliance_may_have_one_port(host):
    host.use(changed(chain("a", symmetric=True), "port_pairs", "a", egress="a-in"))
    for sender, sent, receiver in (("client", request(), "server"), ("server", reply(), "client")):
        (frame,) = host.exchange(sender, sent)["a-in"]
        assert set(host.exchange("a-in", frame)) == {receiver}


def test_an_unchanged_frame_with_no_known_receiver_does_not_return_to_the_appliance(host):
    host.use(chain("a", logical_destination_port=None))
    assert host.way(request()) == ["a-in"]
    assert host.way(request(), route_to="server") == ["a-in", "server"]


def test_ipv6_is_chained_but_neighbour_discovery_is_not(host):
    host.use(chain("a", ethertype="IPv6", protocol=None, logical_destination_port=None))
    assert host.way(request(ends=V6), route_to="server") == ["a-in", "server"]
    question = frames.neighbour_solicitation(V6["client"], V6["server"].ip)
    assert host.exchange("client", question)["server"] == [question]


@pytest.mark.parametrize(
    ("ends", "classifier"),
    [
        (V4, ports(OPEN, OPEN)),
        (V6, {"ethertype": "IPv6", **ports(OPEN, OPEN)}),
        (V6, {"ethertype": "IPv6"}),
        (V6, {"ethertype": "IPv6", "protocol": None}),
    ],
    ids=["IPv4", "IPv6 by port", "IPv6 by protocol", "all of IPv6"],
)
def test_every_fragment_of_a_datagram_goes_one_way(host, ends, classifier):
    host.use(chain("ab", destination_ip_prefix=ANYWHERE[ends["client"].version], **classifier))
    for number in range(8):
        # A fragment is hashed without its ports, so only another address gives another hash.
        server = ends["server"]._replace(ip=f"{ends['server'].ip}{number}")
        whole = frames.udp(ends["client"], server, OPEN, 6000 + number, payload=bytes(3000))
        arrived = host.exchange("client", frames.fragments(whole, identification=number + 1))
        assert {name: len(got) for name, got in arrived.items()} in ({"a-in": 3}, {"b-in": 3})


def test_a_group_shares_connections_by_weight_and_a_leaver_moves_only_its_own(host):
    sent = [request(OPEN, 20_000 + n) for n in range(120)]
    state = changed(chain("abc"), "port_pairs", "c", service_function_parameters={"weight": 4})
    host.use(state)
    before = host.takers("client", sent)
    shares = Counter(before.values())
    assert shares["c"] > shares["a"] + shares["b"] and shares["a"] > 5 and shares["b"] > 5
    host.use(changed(state, "port_pair_groups", "g-abc", port_pairs=["c", "b"]))
    after = host.takers("client", sent)
    assert {before[key] for key in before if before[key] != after[key]} == {"a"}

    by_address = {"port_pair_group_parameters": {"lb_fields": ["ip_src", "ip_dst"]}}
    host.use(changed(chain("abc"), "port_pair_groups", "g-abc", **by_address))
    assert len(set(host.takers("client", sent).values())) == 1


def test_packets_for_an_appliance_that_is_down_reach_nobody(host):
    host.use(chain("a"))
    assert host.way(request()) == ["a-in", "server"]
    host.agent.apply(changed(chain("a"), "ports", "a-in", admin_state_up=False))
    host.box.settle()
    assert host.exchange("client", request()) == {}
    assert "sfc-forwarding finds port a-in down" in host.explain()["extensions"]


@pytest.mark.parametrize(
    ("section", "id_", "fields", "cause"),
    [
        ("port_pair_groups", "g-b", {"port_pairs": []}, "group g-b has no port pair"),
        ("port_pair_groups", "g-b", {"port_pairs": ["a"]}, "port a-in is in the chain twice"),
        ("ports", "b-in", {"network_id": "elsewhere"}, "a-out and b-in must be on one network"),
        ("ports", "a-in", {"network_id": "elsewhere"}, "client and a-in must be on one network"),
        ("port_pairs", "b", {"egress": "client"}, "port client is both an end of the chain"),
        ("flow_classifiers", "web", {"logical_destination_port": None}, "symmetric chain needs"),
    ],
)
def test_a_broken_chain_drops_only_its_own_packets_and_says_why(host, section, id_, fields, cause):
    host.use(changed(chain("a", "b", symmetric=True, **ports(OPEN, OPEN)), section, id_, **fields))
    assert host.way(request()) == host.way(request(REFUSED)) == []
    assert host.way(request(UNCHAINED)) == ["server"]
    assert cause in host.problems()[0] and cause in host.agent.port("client")["warnings"][0]


@pytest.mark.parametrize(
    ("section", "id_", "fields", "named"),
    [
        ("port_pairs", "a", {"service_function_parameters": {"correlation": "nsh"}}, "correlation"),
        ("port_pairs", "a", {"ingress": "nowhere"}, "ingress"),
        ("port_pair_groups", "g-a", {"tap_enabled": True}, "tap_enabled"),
        ("port_pair_groups", "g-a", {"port_pairs": ["a", "a"]}, "lists a twice"),
        (
            *("port_pair_groups", "g-a"),
            {"port_pair_group_parameters": {"lb_fields": ["eth_src"]}},
            "lb_fields",
        ),
        (
            *("port_pair_groups", "g-a"),
            {"port_pair_group_parameters": {"ppg_n_tuple_mapping": {"ingress_n_tuple": {"a": 1}}}},
            "ppg_n_tuple_mapping",
        ),
        ("flow_classifiers", "web", {"l7_parameters": {"url": "/"}}, "l7_parameters"),
        ("flow_classifiers", "web", {"protocol": "icmp", **ports(1, 2)}, "must be tcp, udp"),
        ("flow_classifiers", "web", ports(2, 1), "destination_port_range_min"),
        ("flow_classifiers", "web", {"source_ip_prefix": "::/0"}, "source_ip_prefix"),
        ("port_chains", "inspect", {"port_pair_groups": []}, "is empty"),
    ],
)
def test_what_is_left_out_or_wrong_is_refused_by_name(host, section, id_, fields, named):
    with pytest.raises(AgentError, match=named):
        host.agent.apply(changed(chain("a"), section, id_, **fields))


def test_objects_are_taken_as_the_api_shows_them(host):
    common = {"name": "", "description": "", "tenant_id": "p", "project_id": "p"}
    mapping = {"ingress_n_tuple": {}, "egress_n_tuple": {}}
    group = {"lb_fields": [], "ppg_n_tuple_mapping": mapping}
    state = chain("a", l7_parameters={}, source_ip_prefix=None, **ports(None, None), **common)
    for section, id_, fields in (
        ("port_pairs", "a", {"service_function_parameters": {"correlation": None, "weight": 1}}),
        ("port_pair_groups", "g-a", {"port_pair_group_parameters": group, "group_id": 1}),
        ("port_chains", "inspect", {"chain_id": 1, "chain_parameters": {"correlation": "mpls"}}),
    ):
        state = changed(state, section, id_, **fields, **common)
    host.use(state)
    assert host.way(request()) == ["a-in", "server"]


def test_chains_share_an_appliance_and_the_first_takes_what_both_match(host):
    state = chain("a", "b", **ports(OPEN, OPEN + 1))
    state["port_pair_groups"].append({"id": "g-c", "port_pairs": ["c"]})
    (classifier,) = state["flow_classifiers"]
    state["flow_classifiers"].append(classifier | {"id": "mail", **ports(OPEN + 1, OPEN + 2)})
    second = {"id": "scan", "port_pair_groups": ["g-a", "g-c"], "flow_classifiers": ["mail"]}
    state["port_chains"].append(second)
    host.use(state)
    assert host.way(request(OPEN)) == host.way(request(OPEN + 1)) == ["a-in", "b-in", "server"]
    assert host.way(request(OPEN + 2)) == ["a-in", "c-in", "server"]
    warning = "port chain inspect takes packets that port chain scan matches too"
    assert host.agent.port("client")["warnings"] == [warning]


def test_classifiers_with_too_many_flows_steer_more_and_not_less(host):
    state = chain("a", **ports(1, 65534), **ports(1, 65534, "source"))
    (classifier,) = state["flow_classifiers"]
    state["flow_classifiers"] = [classifier | {"id": f"web-{n}"} for n in range(3)]
    host.use(changed(state, "port_chains", "inspect", flow_classifiers=["web-0", "web-1", "web-2"]))
    assert "more than 2,000 flows" in host.agent.port("client")["warnings"][0]
    assert host.way(request(OPEN, 65535)) == ["a-in", "server"]


def test_explain_and_pipeline_show_the_chain(host):
    host.use(chain("ab", **ports(OPEN, OPEN)))
    (taker,) = host.exchange("client", request(OPEN, 49152))
    effects = ["sfc steers it along port chain inspect", f"sfc sends it to port {taker}"]
    assert host.explain()["extensions"][:2] == effects
    assert host.explain(UNCHAINED)["extensions"] == []
    shown = host.agent.cli("pipeline").stdout
    assert shown.index("egress-firewall") < shown.index("sfc ") < shown.index("sfc-forwarding")


def test_a_chain_outlasts_the_agent_and_the_switch(host):
    host.use(chain("ab", "c", symmetric=True))
    way = host.way(request())
    assert way[1:] == ["c-in", "server"]
    host.agent.kill()
    assert host.way(request()) == way
    host.agent.start()
    host.settle()
    assert re.findall(r"after (\d+) changes", host.agent.log)[-1] == "0"
    host.box.restart_vswitchd()
    wait_until(lambda: host.agent.cli("verify").returncode == 0, "the flows to come back")
    host.settle()
    assert host.way(request()) == way


def test_across_hosts_both_directions_of_a_connection_pass_one_appliance():
    with ExitStack() as stack:
        hosts = Hosts(stack, 3)
        hosts.use(chain("c", "b", "a", symmetric=True, spread=True))
        wait_until(lambda: hosts.exchange("client", request()), "the tunnels")
        assert hosts.way(request()) == ["c-in", "b-in", "a-in", "server"]
        assert hosts.way(reply(), "server") == ["a-out", "b-out", "c-out", "client"]
        assert hosts.way(request(REFUSED)) == ["c-in", "b-in", "a-in"]
        assert hosts.way(request(UNSENDABLE)) == []

        hosts.use(chain("abc", symmetric=True, spread=True))
        numbers = range(1500, 1540)
        there = hosts.takers("client", [request(OPEN, n) for n in numbers])
        assert hosts.takers("server", [reply(OPEN, n) for n in numbers]) == there
        assert set(there.values()) == set(APPLIANCES)
