"""Groups as the API shows them, with times in seconds."""

from collections.abc import Iterable, Iterator
from functools import cache
from ipaddress import ip_address
from typing import Literal

from pydantic import BaseModel, Field

from controller_apps.fabric.fabric import Fabric
from controller_apps.multicast.grafting import ROUNDING_SECONDS
from controller_apps.multicast.groups import Groups
from controller_apps.multicast.state import Member, Stream
from controller_apps.multicast.statics import STATIC


class MemberView(BaseModel):
    host: str = Field(description="Its name. All IGMPv2 or MLDv1 hosts of a port are one member.")
    port: str
    static: bool
    mode: Literal["include", "exclude"] = Field(description="It takes only `sources`, or all but those.")
    sources: list[str]


class StreamView(BaseModel):
    source: str
    port: str
    state: Literal["tree", "installing", "flooded"]
    solved: bool = Field(False, description="The solver has seen the tree as it is now.")
    packets: int = Field(description="That have entered its trees, as of the switch's last audit.")
    cost: float | None = None
    delay: float | None = Field(None, description="To the farthest member.")
    links: list[tuple[str, str]] = Field([], description="The links of its tree, each from sender to receiver.")
    unreached: list[str] = Field([], description="Switches with members and no path from the source.")
    late: list[str] = Field([], description="Switches with members that no path reaches within `max_delay`.")


class GroupView(BaseModel):
    name: str = Field(description="Its address.")
    static: bool
    max_delay: float | None
    members: list[MemberView]
    streams: list[StreamView]
    links: list[tuple[str, str]] = Field(description="Those of all its streams.")


class UsageView(BaseModel):
    port: str
    joins: int
    max_joins: int
    ignored_joins: int = Field(description="How many reports of a join came while the port was at its limit.")
    streams: int
    max_streams: int


def group_views(fabric: Fabric, groups: Groups, addresses: Iterable[str]) -> Iterator[GroupView]:
    host_name = cache(fabric.hosts.name)

    def member_view(member: Member, name: str) -> MemberView:
        return MemberView(
            host=name,
            port=fabric.network.port_name(member.port),
            static=member.host == STATIC,
            mode="exclude" if member.excludes else "include",
            sources=sorted(member.sources, key=address_order),
        )

    for address in addresses:
        static = groups.statics.by_address.get(address)
        named = [(member, host_name(member.host)) for member in groups.membership.members(address)]
        named += ((router, router.host) for router in groups.routers.members())
        if static:
            names = (end.name if end.mac else fabric.network.port_name(end.port) for end in static.members)
            named += zip(groups.statics.members(address), names, strict=True)
        streams = [_stream_view(fabric, groups, stream) for stream in groups.streams.by_group.get(address, ())]
        yield GroupView(
            name=address,
            static=static is not None,
            max_delay=static.max_delay if static else None,
            members=[member_view(*pair) for pair in sorted(named, key=lambda pair: pair[0][:2])],
            streams=streams,
            links=list(dict.fromkeys(link for stream in streams for link in stream.links)),
        )


def usage_views(fabric: Fabric, groups: Groups) -> list[UsageView]:
    membership, streams = groups.membership, groups.streams.by_port
    return [
        UsageView(
            port=fabric.network.port_name(port),
            joins=membership.used[port],
            max_joins=groups.settings.max_joins_per_port,
            ignored_joins=membership.ignored[port],
            streams=len(streams.get(port, ())),
            max_streams=groups.settings.max_streams_per_port,
        )
        for port in sorted(membership.used.keys() | streams.keys())
    ]


def address_order(address: str) -> tuple[int, int]:
    parsed = ip_address(address)
    return parsed.version, int(parsed)


def _stream_view(fabric: Fabric, groups: Groups, stream: Stream) -> StreamView:
    network, graph = fabric.network, groups.streams.graph
    view = StreamView(
        source=stream.source, port=network.port_name(stream.port), state="flooded", packets=stream.packets
    )
    if stream.tree:
        feeds, (switches, max_delay) = stream.tree.feeds, stream.audience
        delays = graph.delays(stream.root, feeds)
        view.state = "tree" if stream.is_confirmed else "installing"
        view.solved = not groups.improver.is_reviewing(stream)
        view.cost, view.delay = graph.cost(feeds), max(delays.values())
        outwards = [feeds[dpid] for dpid in delays if dpid != stream.root]
        view.links = [(network.port_name(port), network.port_name(graph.edges[port].far)) for port in outwards]
        view.unreached = [network.switch_name(dpid) for dpid in sorted(switches - delays.keys())]
        if max_delay is not None:
            late = (dpid for dpid in sorted(switches) if delays.get(dpid, 0) > max_delay + ROUNDING_SECONDS)
            view.late = list(map(network.switch_name, late))
    return view
