"""The fabric's entries, computed from what it knows. docs/pipeline.md shows them on a real switch."""

from collections.abc import Iterator
from functools import cache, lru_cache

from controller_apps.fabric.network import PortId, Role, Switch
from controller_apps.fabric.probes import CONTROLLER_MAC, ProbeKind
from switch_models.entries import (
    CONTROLLER,
    IN_PORT,
    Action,
    Bucket,
    ClearInPort,
    Entry,
    Group,
    Meter,
    Output,
    PopTag,
    Resubmit,
    Rule,
    SetField,
    Spread,
    ToGroup,
)
from switch_models.pipeline import (
    ANY_TAG,
    GROUP_IDS,
    PROBE_ETH_TYPE,
    GroupBlock,
    Kind,
    Lane,
    MeterBlock,
    Owner,
    Table,
    push_tag,
    vid,
)

# Packets a second from one host port. Each meter allows a burst of one second.
PORT_LIMITS = {MeterBlock.PROBES: 20, MeterBlock.REPORTS: 100, MeterBlock.BROADCASTS: 1000}
_PROBES_FROM_UNSORTED_PORTS = 2000
_BROADCAST = "ff:ff:ff:ff:ff:ff"
_BRIDGE_LOCAL = ("01:80:c2:00:00:00", "ff:ff:ff:ff:ff:f0")  # IEEE 802.1D: never forwarded.
_ADDRESS_RESOLUTION = (
    {"eth_type": 0x0806},
    {"eth_type": 0x86DD, "ip_proto": 58, "icmpv6_type": 135},
    {"eth_type": 0x86DD, "ip_proto": 58, "icmpv6_type": 136},
)
_LANE_TABLES = {
    Lane.ROUTE: Table.ROUTE,
    Lane.DETOUR: Table.DETOUR,
    Lane.REJOIN: Table.DETOUR,
    Lane.FLOOD: Table.FLOOD,
    Lane.SLICE: Table.SLICE_PATH,
    Lane.URGENT: Table.SLICE_PATH,
}
_DETOUR_LANES = Lane.DETOUR, Lane.REJOIN
# Each failover bucket has to watch something. The controller's port will not do: it dies with the controller.
_ALWAYS_LIVE = Group(GROUP_IDS.start, (Bucket(),), "indirect")

Placed = tuple[int, Entry]


def switch_owner(switch: Switch) -> Owner:
    return Owner(Kind.SWITCH, switch.label)


def route_owner(label: int) -> Owner:
    return Owner(Kind.ROUTE, label)


def host_owner(mac: str) -> Owner:
    return Owner(Kind.HOST, int(mac.replace(":", ""), 16))


def host_mac(owner: Owner) -> str:
    return owner.number.to_bytes(6).hex(":")


@lru_cache(maxsize=2**12)
def probe_rule(owner: Owner) -> Rule:
    """A switch that holds this rule can take part in discovery."""
    return owner.rule(Table.PORT, 400, Output(CONTROLLER), meter=MeterBlock.PROBES.value, eth_type=PROBE_ETH_TYPE)


def switch_entries(switch: Switch) -> Iterator[Entry]:
    owner = switch_owner(switch)
    yield from _fixed_entries(owner)
    for number in switch.numbers(Role.HOST):
        yield from _host_port_entries(owner, number)
    for number, port in switch.ports.items():
        if port.peer:  # Also while a link that has come back is being probed.
            yield from _link_port_groups(number)
        if port.role is Role.LINK:
            yield from _link_port_rules(owner, number, port.in_tree)
    for number in switch.numbers(Role.UPF):
        yield owner.rule(Table.PORT, 300, goto=Table.SLICE_PATH, in_port=number)
    tree = [Output(number) for number in switch.numbers(Role.LINK) if switch.ports[number].in_tree]
    yield owner.rule(Table.FLOOD, 0, *tree, PopTag(), *map(Output, switch.numbers(Role.HOST)), vlan_vid=ANY_TAG)


def arrival_rules(label: int) -> Iterator[Rule]:
    """Where the routes to a switch end."""
    owner, tag = route_owner(label), vid(label)
    yield owner.rule(Table.ROUTE, 100, PopTag(), goto=Table.DELIVER, vlan_vid=tag)
    yield owner.rule(Table.DETOUR, 100, PopTag(), goto=Table.DELIVER, vlan_vid=tag, vlan_pcp=Lane.REJOIN.value)


class RouteRules:
    """The rules that lead to one switch. A large network has millions, so they share all that they can."""

    def __init__(self, label: int) -> None:
        owner, tag = route_owner(label), vid(label)
        detours = (owner.rule(Table.DETOUR, 100, vlan_vid=tag, vlan_pcp=lane.value) for lane in _DETOUR_LANES)
        blanks = owner.rule(Table.ROUTE, 100, vlan_vid=tag), *detours
        self.keys = [blank.key for blank in blanks]  # Of a route, a detour and a way to rejoin.
        self._route, self._detour, self._rejoin = (blank[:3] for blank in blanks)
        self._cookie = blanks[0].cookie

    def route(self, label: int, ports: tuple[int, ...]) -> Rule:
        """For the switch with this label."""
        return Rule(*self._route, _route_actions(label, ports), None, None, self._cookie)

    def detour(self, port: int, rejoins: bool) -> Rule:
        return Rule(*self._detour, _detour_actions(port, rejoins), None, None, self._cookie)

    def rejoin(self, port: int) -> Rule:
        return Rule(*self._rejoin, _detour_actions(port, False), None, None, self._cookie)


route_rules = cache(RouteRules)


def host_entries(mac: str, port: PortId) -> Iterator[Placed]:
    owner = host_owner(mac)
    yield port.dpid, owner.rule(Table.SOURCE, 200, goto=Table.SLICE, in_port=port.number, eth_src=mac)
    yield port.dpid, owner.rule(Table.DELIVER, 100, Output(port.number), eth_dst=mac)


def local_host_rule(mac: str, port: int) -> Rule:
    return host_owner(mac).rule(Table.DESTINATION, 200, Output(port), eth_dst=mac)


def remote_host_rule(mac: str, label: int) -> Rule:
    """It has the same key. The label is that of the host's switch."""
    return host_owner(mac).rule(Table.DESTINATION, 200, *push_tag(Lane.ROUTE, label), goto=Table.ROUTE, eth_dst=mac)


def _fixed_entries(owner: Owner) -> Iterator[Entry]:
    pong = SetField("eth_dst", ProbeKind.PONG.value), Output(IN_PORT)
    yield owner.rule(Table.PORT, 500, *pong, eth_type=PROBE_ETH_TYPE, eth_dst=ProbeKind.PING.value)
    yield Meter(MeterBlock.PROBES.value, _PROBES_FROM_UNSORTED_PORTS, _PROBES_FROM_UNSORTED_PORTS, "packets")
    yield probe_rule(owner)
    yield _ALWAYS_LIVE
    # The report comes after the forwarding, because its meter drops whatever follows it.
    for match in _ADDRESS_RESOLUTION:
        yield owner.rule(Table.SOURCE, 300, Resubmit(Table.DESTINATION), goto=Table.REPORT, meter=None, **match)
    yield owner.rule(Table.SOURCE, 0, Resubmit(Table.SLICE), goto=Table.REPORT)
    yield owner.rule(Table.SLICE, 0, goto=Table.DESTINATION)
    yield owner.rule(Table.DESTINATION, 300, eth_dst=_BRIDGE_LOCAL)
    yield owner.rule(Table.DESTINATION, 300, eth_dst=CONTROLLER_MAC)
    yield owner.rule(Table.DESTINATION, 0, *push_tag(Lane.FLOOD, 1), goto=Table.FLOOD)
    for lane, table in _LANE_TABLES.items():
        yield owner.rule(Table.TAG, 100, goto=table, vlan_vid=ANY_TAG, vlan_pcp=lane.value)


def _host_port_entries(owner: Owner, port: int) -> Iterator[Entry]:
    for block, limit in PORT_LIMITS.items():
        yield Meter(block.id(port), limit, limit, "packets")
    to_controller = Output(CONTROLLER)
    yield owner.rule(
        Table.PORT, 410, to_controller, meter=MeterBlock.PROBES.id(port), in_port=port, eth_type=PROBE_ETH_TYPE
    )
    yield owner.rule(
        Table.PORT, 210, goto=Table.SOURCE, meter=MeterBlock.BROADCASTS.id(port), in_port=port, eth_dst=_BROADCAST
    )
    yield owner.rule(Table.PORT, 200, goto=Table.SOURCE, in_port=port)
    yield owner.rule(Table.REPORT, 100, to_controller, meter=MeterBlock.REPORTS.id(port), in_port=port)


def _link_port_groups(port: int) -> Iterator[Group]:
    turn_back = ClearInPort(), SetField("vlan_pcp", Lane.DETOUR.value), Resubmit(Table.DETOUR)
    for block, if_up, if_down in (
        (GroupBlock.OUTPUT_OR_DETOUR, (Output(port),), turn_back),
        (GroupBlock.ROUTE_IF_DOWN, (), (ClearInPort(), Resubmit(Table.ROUTE))),
    ):
        yield Group(block + port, (Bucket(if_up, watch_port=port), Bucket(if_down, watch_group=_ALWAYS_LIVE.id)))


def _link_port_rules(owner: Owner, port: int, in_tree: bool) -> Iterator[Rule]:
    yield owner.rule(Table.PORT, 410, Output(CONTROLLER), in_port=port, eth_type=PROBE_ETH_TYPE)
    yield owner.rule(Table.PORT, 300, goto=Table.TAG, in_port=port)
    if not in_tree:
        # Installed first and deleted last, so a link leaves the tree before another joins it.
        yield owner.rule(Table.PORT, 310, in_port=port, vlan_vid=ANY_TAG, vlan_pcp=Lane.FLOOD.value)


@lru_cache(maxsize=2**16)
def _route_actions(label: int, ports: tuple[int, ...]) -> tuple[Action, ...]:
    # Each switch hashes with its own basis, or all would repeat the first one's choice.
    return (Spread(label, ports) if len(ports) > 1 else ToGroup(GroupBlock.OUTPUT_OR_DETOUR + ports[0]),)


@lru_cache(maxsize=2**12)
def _detour_actions(port: int, rejoins: bool) -> tuple[Action, ...]:
    return (SetField("vlan_pcp", Lane.REJOIN.value), Output(port)) if rejoins else (Output(port),)
