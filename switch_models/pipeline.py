"""The one pipeline that every switch runs: its tables, its tags, and who owns which entries."""

from enum import IntEnum
from typing import NamedTuple

from switch_models.entries import Action, Entry, Group, Meter, PushTag, Resubmit, Rule, SetField, Value


class Table(IntEnum):
    PORT = 0  # What is behind this port: hosts, a link or a UPF? Also catches probes.
    SOURCE = 10  # Is the sender known here? If not, forward the packet and report a copy.
    SLICE = 20  # Does the packet belong to a slice?
    AGENT = 24  # The switch agent's entries, which only count. A packet that has none is copied to the agent.
    STEER = 26  # Is the flow an elephant with a path of its own?
    AGENT_REPORT = 27  # From the agent to the controller.
    DESTINATION = 30  # Which switch has the destination host? If unknown, flood.
    STREAM = 35  # Multicast from hosts: is it a membership report, a link-local group, or a stream with a tree?
    TAG = 40  # Packets from links: go to the table for the tag's lane.
    ROUTE = 50  # Shortest paths to each switch.
    DETOUR = 51  # The way around a link that is down.
    FLOOD = 52  # Along the spanning tree, and to every host port.
    SLICE_PATH = 53  # Each slice's embedded path.
    TREE = 54  # Each multicast tree's branches.
    ELEPHANT_PATH = 57  # The paths that elephants are steered onto.
    DELIVER = 60  # At the last switch: the destination host's port.
    MEMBERS = 65  # Which host ports want this group from this source?
    SNOOP = 66  # IGMP and MLD, rate-limited, to the controller.
    NEW_STREAM = 67  # A rate-limited copy of a stream that has no tree yet.
    REPORT = 70  # A rate-limited copy to the controller.
    RATE = 71  # Hosts' reports of their paced flows, rate-limited, to the controller.


class Stage(IntEnum):
    """The order of installation across switches. What leads packets onto a path comes after the path."""

    METERS_AND_GROUPS = 0
    PORTS = 1
    ROUTES = 2
    PATHS = 3
    STEERING = 4


class Layout(NamedTuple):
    stage: Stage
    fields: frozenset[str]
    successors: frozenset[Table]


def _layout(stage: Stage, fields: str, *successors: Table) -> Layout:
    return Layout(stage, frozenset(fields.split()), frozenset(successors))


_FIVE_TUPLE = "eth_type ipv4_src ipv4_dst ipv6_src ipv6_dst ip_proto tcp_src tcp_dst udp_src udp_dst"

PIPELINE = {
    Table.PORT: _layout(
        Stage.PORTS,
        "in_port eth_type eth_dst vlan_vid vlan_pcp",
        Table.SOURCE,
        Table.TAG,
        Table.SLICE_PATH,
        Table.AGENT_REPORT,
    ),
    Table.SOURCE: _layout(
        Stage.STEERING,
        "in_port eth_src eth_type ip_proto icmpv6_type udp_dst",
        Table.SLICE,
        Table.DESTINATION,
        Table.REPORT,
        Table.RATE,
    ),
    Table.SLICE: _layout(
        Stage.STEERING,
        "in_port eth_src eth_dst eth_type ip_proto tcp_src tcp_dst udp_src udp_dst",
        Table.AGENT,
        Table.STEER,
        Table.DESTINATION,
        Table.SLICE_PATH,
    ),
    Table.AGENT: _layout(Stage.PATHS, _FIVE_TUPLE),
    Table.STEER: _layout(Stage.PATHS, f"eth_dst {_FIVE_TUPLE}", Table.DESTINATION, Table.ELEPHANT_PATH),
    Table.AGENT_REPORT: _layout(Stage.PORTS, "in_port"),
    Table.DESTINATION: _layout(Stage.STEERING, "eth_dst", Table.STREAM, Table.ROUTE, Table.FLOOD),
    Table.STREAM: _layout(
        Stage.STEERING,
        "in_port vlan_vid eth_type ipv4_src ipv4_dst ipv6_src ipv6_dst ip_proto icmpv6_type",
        Table.FLOOD,
        Table.TREE,
        Table.SNOOP,
        Table.NEW_STREAM,
    ),
    Table.TAG: _layout(
        Stage.PORTS,
        "vlan_vid vlan_pcp",
        Table.ROUTE,
        Table.DETOUR,
        Table.FLOOD,
        Table.SLICE_PATH,
        Table.TREE,
        Table.ELEPHANT_PATH,
    ),
    Table.ROUTE: _layout(Stage.ROUTES, "vlan_vid", Table.DELIVER),
    Table.DETOUR: _layout(Stage.PATHS, "vlan_vid vlan_pcp", Table.DELIVER),
    Table.FLOOD: _layout(Stage.PATHS, "vlan_vid", Table.MEMBERS),
    Table.SLICE_PATH: _layout(Stage.PATHS, "vlan_vid eth_dst"),
    Table.TREE: _layout(Stage.PATHS, "vlan_vid eth_type ipv4_dst ipv6_dst", Table.MEMBERS),
    Table.ELEPHANT_PATH: _layout(Stage.ROUTES, "vlan_vid", Table.DELIVER),
    Table.DELIVER: _layout(Stage.PATHS, "eth_dst", Table.MEMBERS),
    Table.MEMBERS: _layout(Stage.PATHS, "eth_type ipv4_src ipv4_dst ipv6_src ipv6_dst"),
    Table.SNOOP: _layout(Stage.PORTS, "in_port"),
    Table.NEW_STREAM: _layout(Stage.PORTS, "in_port"),
    Table.REPORT: _layout(Stage.PORTS, "in_port"),
    Table.RATE: _layout(Stage.PORTS, "in_port"),
}


class Lane(IntEnum):
    """Between switches a packet has one VLAN tag. Its priority bits are the lane, and its id a label."""

    ROUTE = 0  # The label is the destination switch, here and in the next two.
    DETOUR = 1  # Turned back by a dead link.
    REJOIN = 2  # Past the dead link. Never turned back again, so it cannot loop.
    FLOOD = 3
    MULTICAST = 4  # The label tells apart the trees of one group.
    SLICE = 5  # The label is one leg of a slice, here and in the next.
    URGENT = 6
    ELEPHANT = 7  # The label is a path. An odd one has the bulk queue.


MAX_LABEL = 4094
TAG_PRESENT = 0x1000
ANY_TAG = (TAG_PRESENT, TAG_PRESENT)
PROBE_ETH_TYPE = 0x88B5  # IEEE 802's first local experimental type.
AGENT_ETH_TYPE = 0x88B6  # The second.
AGENT_PORT_SUFFIX = "-agent"


def vid(label: int) -> int:
    return TAG_PRESENT | label


def set_tag(lane: Lane, label: int) -> tuple[Action, ...]:
    return SetField("vlan_vid", vid(label)), SetField("vlan_pcp", int(lane))


def push_tag(lane: Lane, label: int) -> tuple[Action, ...]:
    return PushTag(), *set_tag(lane, label)


# Groups and meters have no cookie, so Flowhelm's are those with ids in these ranges.
GROUP_IDS = range(100_000, 300_000)
METER_IDS = range(20_000, 60_000)
TREE_GROUP_IDS = range(170_000, 200_000)  # Above the highest port number in that block.
BRANCH_GROUP_IDS = range(270_000, 300_000)
MULTICAST_METER_IDS = range(58_500, 59_500)  # Above the slices', of which each label has two.
RATE_METER_IDS = range(59_500, 60_000)


class GroupBlock(IntEnum):
    """Each link port has a group in each block, whose id is the block's plus the port's number."""

    OUTPUT_OR_DETOUR = 100_000
    ROUTE_IF_DOWN = 200_000


class MeterBlock(IntEnum):
    """The first id of each block of 10,000 meters. That one is for the whole switch."""

    PROBES = 20_000
    REPORTS = 30_000
    BROADCASTS = 40_000
    SLICES = 50_000

    def id(self, number: int) -> int:
        return self + 1 + (number - 1) % 9_999


class Kind(IntEnum):
    SWITCH = 0x01
    ROUTE = 0x02
    HOST = 0x03
    SLICE = 0x10
    MULTICAST = 0x20
    GROUP = 0x21
    TREE = 0x22
    AGENT = 0x30
    ELEPHANT = 0x31
    ELEPHANT_PATH = 0x32
    RATE = 0x40
    USER = 0x80


COOKIE_MARK = 0xF1 << 56
COOKIE_MARK_MASK = 0xFF << 56
AGENT_COOKIE_MARK = 0xF2 << 56  # On the agent's own entries, which the reconciler neither reads nor changes.


class Owner(NamedTuple):
    """What an entry is there for. A cookie is f1, then the kind in one byte, then the number in six."""

    kind: int
    number: int

    @classmethod
    def of(cls, cookie: int) -> "Owner | None":
        is_marked = cookie & COOKIE_MARK_MASK in (COOKIE_MARK, AGENT_COOKIE_MARK)
        return cls(cookie >> 48 & 0xFF, cookie & (2**48 - 1)) if is_marked else None

    def rule(
        self,
        table: Table,
        priority: int,
        *actions: Action,
        goto: Table | None = None,
        meter: int | None = None,
        **match: Value,
    ) -> Rule:
        layout = PIPELINE[table]
        successors = {goto, *(action.table for action in actions if isinstance(action, Resubmit))} - {None}
        if not (match.keys() <= layout.fields and successors <= layout.successors):
            raise ValueError(f"table {table.name} does not allow matching {[*match]} or going to {successors}")
        cookie = COOKIE_MARK | self.kind << 48 | self.number
        return Rule(table, priority, tuple(sorted(match.items())), actions, goto, meter, cookie)


def is_ours(entry: Entry) -> bool:
    match entry:
        case Group():
            return entry.id in GROUP_IDS
        case Meter():
            return entry.id in METER_IDS
    return entry.cookie & COOKIE_MARK_MASK == COOKIE_MARK


def is_shared(entry: Entry | None) -> bool:
    """A port's groups are used by the rules of slices, trees and elephants too."""
    return isinstance(entry, Group) and entry.id not in TREE_GROUP_IDS


def stage_of(entry: Entry) -> Stage:
    if not isinstance(entry, Rule):
        return Stage.METERS_AND_GROUPS
    return _STAGES.get(entry.table, Stage.STEERING)


_STAGES: dict[int, Stage] = {table: layout.stage for table, layout in PIPELINE.items()}
