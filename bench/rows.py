"""The rows of the benchmark, with their sizes and their targets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bench.contenders import CONTENDERS, Contender, Floor, LateFloor, Normal, Ovn, Portwright
from bench.contenders.portwright import PortwrightWithPeers
from bench.row import Row, Side, labelled
from bench.scenarios import binding, changes, neutron_restart, queue, restart, traffic
from bench.scenarios.remote_ports import remote_ports_row
from bench.scenarios.status import status_row
from bench.scenarios.watching import watching_row
from bench.targets import Target, Value, percentile_99
from bench.trial import DHCP, RULES, Figures
from bench.workload import Workload
from lab.host import PORTWRIGHT, STOCK

_OURS, _OVN, _FLOOR, _STOCK = Portwright.name, Ovn.name, Floor.name, "Stock agent"
_AGENTS = (Portwright, Ovn)


def rows(scale: float = 1) -> Iterator[Row]:
    """Every row. `scale` multiplies the numbers of ports, rules and members, and the durations."""

    def size(full: int, least: int = 2) -> int:
        return max(least, round(full * scale))

    ports, rules = size(50), size(1_000)
    shared, distinct = Workload(ports, rules), Workload(ports, rules, own_groups=True)
    yield from one_port_rows([10, 1_000, 10_000], size)
    yield _at_once(shared)
    yield _launch("apply-15", Workload(size(15), rules, own_groups=True))
    yield _launch("apply-50", distinct, idle_seconds=4 * scale)
    yield _busy(distinct, idle_count=size(40))
    yield from _large_changes(Workload(1, size(40_000)), size(10_000), idle_count=size(40))
    yield _commands(distinct, idle_count=size(40))
    yield _crowd([size(5), size(500, least=3)], count=size(20))
    yield _plug_growth([10, size(10_000, least=11)])
    yield _one_rule(shared)
    yield _one_member(Workload(ports, 10), members=size(10_000, least=11))
    yield _queue(distinct)
    for full in (50, 400):
        yield _restart(f"restart-{full}", Workload(size(full), rules, ranges=True))
    yield _neutron_restart(Workload(ports, rules, ranges=True))
    yield _traffic(Workload(2, rules), seconds=1.5 * scale, count=size(2_000))
    yield _groups([1, size(10), size(100, least=3)], count=size(2_000))
    yield _arp(Workload(size(200, least=3), 10), count=size(400))
    yield _growth(distinct)
    yield remote_ports_row(size)
    yield status_row()
    yield watching_row(size(40))


def one_port_rows(counts: Sequence[int], size: Callable[[int], int] = int) -> Iterator[Row]:
    near_floor = [_at_most(figure, 2, _FLOOR) for figure in (DHCP, RULES)]
    with_late_floor: Sequence[type[Contender]] = *CONTENDERS, LateFloor
    for order, scenario, contenders, targets in (
        ("State", binding.state_first, with_late_floor, near_floor),
        ("Plug", binding.plug_first, CONTENDERS, []),
    ):
        for count in counts:
            key, title = f"{order.lower()}-{count}", f"{order} first, {size(count):,} rules"
            sides = _sides(scenario, contenders, Workload(1, size(count)))
            beside_ovn = [_at_most(DHCP, 1, _OVN)] if key == "state-10" else []
            yield Row(key, title, sides, [*targets, *beside_ovn], trials=5 if targets else 3)


def _at_once(workload: Workload) -> Row:
    title = f"{workload.port_count} ports at once, one group of {workload.rule_count:,} rules"
    targets = [_ahead(DHCP, 15), _ahead(RULES, 15), _ahead(binding.FLOWS, 20)]
    targets.append(_at_most(DHCP, 2, _FLOOR))
    return Row("at-once", title, _sides(binding.state_first, CONTENDERS, workload), targets)


def _launch(key: str, workload: Workload, idle_seconds: float = 0) -> Row:
    targets = [_ahead(DHCP, 8), _ahead(RULES, 5)]
    if idle_seconds:
        idle = Target("Idle CPU, % of a core", Value(binding.IDLE, _OURS), None, 0.5)
        targets += [_at_most(binding.MEMORY, 0.5, _OVN), idle]
    sides = _sides(binding.launch, _AGENTS, workload, idle_seconds)
    return Row(key, f"Launching apply, {_size(workload)} each", sides, targets)


def _busy(load: Workload, idle_count: int) -> Row:
    title = f"New port while {load.port_count * load.rule_count:,} rules load"
    worst, usual = Value(queue.LOADING, _OURS, percentile_99), Value(queue.IDLE, _OURS)
    target = Target("DHCP offer, 99th percentile ÷ idle median", worst, usual, 5)
    return Row("busy", title, _sides(queue.newcomers, [Portwright], load, idle_count), [target])


def _large_changes(load: Workload, remote_ports: int, idle_count: int) -> Iterator[Row]:
    usual, rules = Value(queue.IDLE, _OURS), f"{load.rule_count:,}"
    targets = [
        Target(f"{text}, 99th percentile ÷ idle median", Value(f, _OURS, percentile_99), usual, 5)
        for text, f in (("Until stored", queue.STORING), ("While loading", queue.LOADING))
    ]
    for key, title, scenario in (
        ("busy-swap", f"another swaps {rules} rules", queue.during_swap),
        ("busy-loss", f"another loses a member with {rules} rules queued", queue.during_loss),
    ):
        sides = _sides(scenario, [Portwright], load, idle_count)
        yield Row(key, f"New port while {title}", sides, targets)
    sides = _sides(queue.during_remote_ports, [PortwrightWithPeers], remote_ports, idle_count)
    title = f"New port while another loads {remote_ports:,} remote ports"
    yield Row("busy-remote", title, sides, targets)


def _commands(load: Workload, idle_count: int) -> Row:
    usual, targets = Value(queue.IDLE, _OURS), []
    for name in queue.COMMANDS:
        worst = Value(queue.DURING.format(name), _OURS, percentile_99)
        targets.append(Target(f"During {name}, 99th percentile ÷ idle median", worst, usual, 5))
    sides = _sides(queue.during_commands, [Portwright], load, idle_count)
    title = f"New port while commands read {load.port_count * load.rule_count:,} rules"
    return Row("busy-read", title, sides, targets)


def _crowd(sizes: Sequence[int], count: int) -> Row:
    sides = [
        Side(_OURS, partial(queue.among_others, Portwright, Workload(n, 10), count), f"{n} ports")
        for n in sizes
    ]
    return Row("crowd", "New port on a large network", sides, [_grows(queue.IDLE, 3, sides)])


def _plug_growth(sizes: Sequence[int]) -> Row:
    sides = [
        Side(_OURS, partial(binding.plug_first, Portwright, Workload(1, n)), f"{n:,} rules")
        for n in sizes
    ]
    return Row("plug-growth", "Plug first, few rules and many", sides, [_grows(DHCP, 3, sides)], 5)


def _groups(counts: Sequence[int], count: int) -> Row:
    sides: list[Side] = []
    targets = []
    for groups in counts:
        label, workload = (
            f"{groups} group{'s' * (groups > 1)}",
            Workload(2, 10, shared_groups=groups),
        )
        own = _sides(traffic.connections, _AGENTS, workload, count)
        sides += (side._replace(label=label) for side in own)
        targets.append(
            _compare(labelled(label, traffic.CONNECTIONS), _OURS, _OVN, 0.9, at_least=True)
        )
    return Row("groups", "New connections, with more groups on the port", sides, targets)


def _arp(workload: Workload, count: int) -> Row:
    sides = _sides(traffic.arp_requests, [Portwright, Normal], workload, count)
    title = f"{count} ARP requests among {workload.port_count} ports"
    return Row("arp", title, sides, [_at_most(traffic.UPCALLS, 1.5, Normal.name)])


def _one_rule(workload: Workload) -> Row:
    targets = [_at_most(figure, 1, _OVN) for figure in (changes.ADDED, changes.REMOVED)]
    sides = _sides(changes.one_rule, _AGENTS, workload)
    return Row("rule", f"One rule, {workload.port_count} ports bound", sides, targets)


def _one_member(workload: Workload, members: int) -> Row:
    labels = {f"{count:,} members": count for count in (10, members)}
    sides = [
        Side(_OURS, partial(changes.one_member, Portwright, workload, count), label)
        for label, count in labels.items()
    ]
    targets = [_grows(figure, 2, sides) for figure in (changes.JOINS, changes.LEAVES)]
    return Row("member", "One member of a remote group", sides, targets)


def _queue(workload: Workload) -> Row:
    sides = _sides(queue.drain, [Portwright], workload)
    sides += _sides(queue.ready_made, [Floor], workload)
    target = _compare(queue.RATE, _OURS, _FLOOR, 0.7, at_least=True)
    return Row("queue", f"Deferred queue, {_size(workload)} each", sides, [target])


def _restart(key: str, workload: Workload) -> Row:
    title = f"Restart, {workload.port_count} ports, {workload.rule_count:,} range rules"
    return Row(key, title, _sides(restart.restart, [Portwright], workload))


def _neutron_restart(workload: Workload) -> Row:
    title = f"Restart under Neutron, {workload.port_count} ports"
    sides = [
        Side(name, partial(neutron_restart.restart, program, workload))
        for name, program in ((_OURS, PORTWRIGHT), (_STOCK, STOCK))
    ]
    targets = [_ahead(restart.IN_SYNC, 20, _STOCK)]
    return Row("neutron-restart", title, sides, targets, on_request=True)


def _traffic(workload: Workload, seconds: float, count: int) -> Row:
    rates = (traffic.THROUGHPUT, traffic.CONNECTIONS)
    targets = [_compare(figure, _OURS, _OVN, 0.9, at_least=True) for figure in rates]
    targets.append(_at_most(traffic.SCAN, 1.1, _OVN))
    sides = _sides(traffic.traffic, _AGENTS, workload, seconds, count)
    return Row("traffic", f"Traffic, {workload.rule_count:,} rules", sides, targets)


def _growth(small: Workload) -> Row:
    large = Workload(10 * small.port_count, small.rule_count, own_groups=True)
    sides = [
        Side(_OURS, partial(binding.growth, Portwright, workload), f"{workload.port_count} ports")
        for workload in (small, large)
    ]
    targets = [_grows(figure, 12, sides) for figure in (RULES, binding.MEMORY)]
    return Row("growth", f"Ten times the size, {small.rule_count:,} rules a port", sides, targets)


def _sides(
    scenario: Callable[..., Figures], contenders: Sequence[type[Contender]], *arguments: object
) -> list[Side]:
    return [Side(each.name, partial(scenario, each, *arguments)) for each in contenders]


def _size(workload: Workload) -> str:
    return f"{workload.port_count} ports, {workload.rule_count:,} rules"


def _ahead(figure: str, times: float, of: str = _OVN) -> Target:
    return _compare(figure, of, _OURS, times, at_least=True)


def _at_most(figure: str, times: float, of: str) -> Target:
    return _compare(figure, _OURS, of, times, at_least=False)


def _compare(figure: str, top: str, bottom: str, bound: float, *, at_least: bool) -> Target:
    text = f"{figure.partition(',')[0]}, {top} ÷ {bottom}"
    return Target(text, Value(figure, top), Value(figure, bottom), bound, at_least)


def _grows(figure: str, times: float, sides: Sequence[Side]) -> Target:
    small, large = (Value(labelled(side.label, figure), _OURS) for side in sides)
    text = f"{figure.partition(',')[0]}, {sides[1].label} ÷ {sides[0].label}"
    return Target(text, large, small, times)
