"""Multicast's entries. Trees carry a stream between switches, and each switch's own rules hand it to members."""

import hashlib
import math
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

from controller_apps.fabric.network import Network, PortId, Role, Switch
from controller_apps.fabric.rules import Placed
from controller_apps.multicast.messages import ICMPV6, IGMP, MLD_TYPES, ip_version
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.state import Member, Stream, Tree, tree_label
from switch_models.entries import (
    CONTROLLER,
    Action,
    Bucket,
    Counted,
    Entry,
    Group,
    Key,
    Meter,
    Output,
    PopTag,
    Resubmit,
    Rule,
    ToGroup,
    Value,
)
from switch_models.pipeline import (
    ANY_TAG,
    BRANCH_GROUP_IDS,
    MULTICAST_METER_IDS,
    TREE_GROUP_IDS,
    GroupBlock,
    Kind,
    Lane,
    Owner,
    Table,
    push_tag,
    set_tag,
    vid,
)

APP = Owner(Kind.MULTICAST, 0)
TREE_NUMBERS = range(1, len(TREE_GROUP_IDS))
SETTINGS_USED = "router_ports", "max_joins_per_port", "robustness"  # By `switch_entries`.

# In a second, from one host port. Reports count by size, because that is what they cost to read.
_REPORT_KBIT, _NEW_STREAM_PACKETS = 500, 250
_JOIN_KBIT = 0.72  # The most that one join takes: an MLDv2 report of its own.
_METERS_PER_USE = len(MULTICAST_METER_IDS) // 2
_MOST_BUCKETS = 1000  # An OpenFlow message has room for no more.
_TO_ALL_HOSTS, _TO_MEMBERS = 1, 2  # Labels in the flood lane.
_GROUP_MACS = ("01:00:5e:00:00:00", "ff:ff:ff:80:00:00"), ("33:33:00:00:00:00", "ff:ff:00:00:00:00")
_ETH_TYPES = {4: 0x0800, 6: 0x86DD}
_ALL_GROUPS = ("224.0.0.0", "240.0.0.0"), ("ff00::", "ff00::")
_LINK_LOCAL_GROUPS = ("224.0.0.0", "255.255.255.0"), ("ff02::", "ff0f::")

# These take multicast out of the fabric's flooding.
ENTRANCES = [APP.rule(Table.DESTINATION, 100, goto=Table.STREAM, eth_dst=macs) for macs in _GROUP_MACS]


def group_owner(group: str) -> Owner:
    if ip_version(group) == 4:
        return Owner(Kind.GROUP, int.from_bytes(socket.inet_aton(group)))
    return Owner(Kind.GROUP, int.from_bytes(hashlib.blake2b(group.encode(), digest_size=6).digest()))


def snoop_rule(port: int) -> Rule:
    return APP.rule(Table.SNOOP, 100, Output(CONTROLLER), meter=_meter_id(0, port), in_port=port)


def reports_matched(found: Iterable[Counted]) -> Iterator[tuple[int, int]]:
    """Each host port of a switch, and how many reports have reached its meter."""
    for entry, packets, _ in found:
        if isinstance(entry, Rule) and entry.table == Table.SNOOP:
            yield from ((port, packets) for name, port in entry.match if name == "in_port" and isinstance(port, int))


def seconds_to_report(joins: int) -> float:
    """How long a port's meter takes for this many, once its burst is spent."""
    return joins * _JOIN_KBIT / _REPORT_KBIT


def member_rules(group: str, members: Iterable[Member]) -> Iterator[Placed]:
    """One rule for all sources, and one for each source that a filter on that switch names."""
    owner, by_switch = group_owner(group), defaultdict(list)
    for member in members:
        by_switch[member.port.dpid].append(member)
    for dpid, here in by_switch.items():
        if ports := {member.port.number for member in here if member.excludes}:
            yield dpid, _member_rule(owner, group, None, frozenset(ports))
        for source in {source for member in here for source in member.sources}:
            ports = {member.port.number for member in here if member.takes(source)}
            yield dpid, _member_rule(owner, group, source, frozenset(ports))


def deliveries(entries: Iterable[Entry]) -> Iterator[tuple[int, str]]:
    """The ports and groups in a switch's member rules."""
    for entry in entries:
        if isinstance(entry, Rule) and entry.table == Table.MEMBERS:
            groups = [value for name, value in entry.match if name.endswith("_dst") and isinstance(value, str)]
            yield from product((action.port for action in entry.actions if isinstance(action, Output)), groups)


def ingress_rule(stream: Stream, tree: Tree) -> Rule:
    """The one rule that decides which tree a packet takes. So it takes exactly one, while trees are replaced."""
    tag, match = push_tag(Lane.MULTICAST, tree_label(tree.number)), _addresses(stream.group, stream.source)
    return tree.owner.rule(Table.STREAM, 200, *tag, goto=Table.TREE, meter=None, in_port=stream.port.number, **match)


def ingress_key(stream: Stream) -> Key:
    """It is the same for each of the stream's trees."""
    return ingress_rule(stream, Tree(1, {}, {})).key


def tree_entries(stream: Stream, tree: Tree) -> Iterator[Placed]:
    """A switch copies the packet to each branch. If one is down, it sends a copy by unicast to each switch behind."""
    buckets: dict[int, list[Bucket]] = defaultdict(list)
    for dpid, port in sorted(tree.feeds.values()):
        buckets[dpid].append(_branch(port))
    for dpid, label in sorted(tree.served.items()):
        while dpid in tree.feeds:
            dpid, port = tree.feeds[dpid]
            buckets[dpid].append(_backup(port, label))

    group_id = TREE_GROUP_IDS[tree.number]
    match = _addresses(stream.group) | {"vlan_vid": vid(tree_label(tree.number))}
    at_leaf = tree.owner.rule(Table.TREE, 100, PopTag(), goto=Table.MEMBERS, meter=None, **match)
    at_fork = at_leaf._replace(actions=(ToGroup(group_id), PopTag()))
    for dpid in (stream.root, *tree.feeds):
        yield dpid, at_fork if dpid in buckets else at_leaf
    for dpid, here in buckets.items():
        yield dpid, Group(group_id, tuple(here[:_MOST_BUCKETS]), "all")


def switch_entries(switch: Switch, settings: Settings, network: Network) -> Iterator[Entry]:
    """Those that belong to no group."""
    yield APP.rule(Table.TAG, 100, goto=Table.TREE, vlan_vid=ANY_TAG, vlan_pcp=Lane.MULTICAST.value)
    yield from (_output_if_up(number) for number, port in switch.ports.items() if port.peer)
    onward = [Output(number) for number in switch.numbers(Role.LINK) if switch.ports[number].in_tree]
    yield APP.rule(Table.FLOOD, 100, *onward, PopTag(), goto=Table.MEMBERS, vlan_vid=vid(_TO_MEMBERS))
    if to_routers := [
        Output(number)
        for number in switch.numbers(Role.HOST)
        if network.is_listed(PortId(switch.dpid, number), settings.router_ports)
    ]:
        yield APP.rule(Table.MEMBERS, 0, *to_routers)
    if ports := switch.numbers(Role.HOST):
        yield from _edge_rules()
    # A port's hosts may make all the joins that it is allowed at once, and they repeat each.
    burst = max(math.ceil(settings.max_joins_per_port * settings.robustness * _JOIN_KBIT), 2 * _REPORT_KBIT)
    for port in ports:
        yield Meter(_meter_id(0, port), _REPORT_KBIT, burst, "kbit")
        yield Meter(_meter_id(1, port), _NEW_STREAM_PACKETS, 2 * _NEW_STREAM_PACKETS, "packets")
        yield snoop_rule(port)
        yield APP.rule(Table.NEW_STREAM, 100, Output(CONTROLLER), meter=_meter_id(1, port), in_port=port)


@lru_cache(maxsize=1)
def _edge_rules() -> list[Rule]:
    def sort(priority: int, goto: Table, *actions: Action, **match: Value) -> Rule:
        return APP.rule(Table.STREAM, priority, *actions, goto=goto, meter=None, **match)

    to_all, to_members = push_tag(Lane.FLOOD, _TO_ALL_HOSTS), push_tag(Lane.FLOOD, _TO_MEMBERS)
    return [
        *ENTRANCES,
        # Under a host's own tag and the fabric's, the next switch could not read the group.
        sort(500, Table.FLOOD, *to_all, vlan_vid=ANY_TAG),
        sort(400, Table.SNOOP, eth_type=_ETH_TYPES[4], ip_proto=IGMP),
        *(sort(400, Table.SNOOP, eth_type=_ETH_TYPES[6], ip_proto=ICMPV6, icmpv6_type=type_) for type_ in MLD_TYPES),
        *(sort(300, Table.FLOOD, *to_all, **_addresses(groups)) for groups in _LINK_LOCAL_GROUPS),
        # A stream without a tree waits for none. Its copy comes last, because the meter drops whatever follows.
        *(
            sort(100, Table.NEW_STREAM, *to_members, Resubmit(Table.FLOOD), **_addresses(groups))
            for groups in _ALL_GROUPS
        ),
        sort(0, Table.FLOOD, *to_all),
        *(APP.rule(Table.DELIVER, 50, goto=Table.MEMBERS, eth_dst=macs) for macs in _GROUP_MACS),
    ]


def _addresses(group: str | tuple[str, str], source: str | None = None) -> dict[str, Value]:
    version = ip_version(group if isinstance(group, str) else group[0])
    match: dict[str, Value] = {"eth_type": _ETH_TYPES[version], f"ipv{version}_dst": group}
    return match | {f"ipv{version}_src": source} if source else match


def _meter_id(use: int, port: int) -> int:
    return MULTICAST_METER_IDS[use * _METERS_PER_USE + port % _METERS_PER_USE]


@lru_cache(maxsize=2**11)
def _member_rule(owner: Owner, group: str, source: str | None, ports: frozenset[int]) -> Rule:
    outputs, match = map(Output, sorted(ports)), _addresses(group, source)
    return owner.rule(Table.MEMBERS, 200 if source else 100, *outputs, goto=None, meter=None, **match)


def _output_if_up(port: int) -> Group:
    return Group(BRANCH_GROUP_IDS[port % len(BRANCH_GROUP_IDS)], (Bucket((Output(port),), watch_port=port),))


@lru_cache(maxsize=2**12)
def _branch(port: int) -> Bucket:
    """A plain output would work a moment before the switch knows that a link is back, and so double its backup."""
    return Bucket((ToGroup(_output_if_up(port).id),))


@lru_cache(maxsize=2**15)
def _backup(port: int, label: int) -> Bucket:
    return Bucket((*set_tag(Lane.ROUTE, label), ToGroup(GroupBlock.ROUTE_IF_DOWN + port)))
