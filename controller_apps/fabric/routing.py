"""Shortest paths, the detours that protect them, and the tree for broadcasts."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from networkx.utils import UnionFind

from controller_apps.fabric.network import Link

_COST_THROUGH_AVOIDED = 1000


class Hop(NamedTuple):
    port: int
    switch: int


class Detour(NamedTuple):
    port: int
    rejoins: bool  # The next switch has a path that avoids the dead link.


class Routes(NamedTuple):
    """How every switch that can reach one destination gets there."""

    next_hops: dict[int, list[Hop]]
    hops_left: dict[int, int]
    detours: dict[int, Detour]
    rejoin_ports: dict[int, int]


Adjacency = Mapping[int, list[Hop]]


def adjacency(links: Iterable[Link]) -> Adjacency:
    neighbours = defaultdict(list)
    for a, b in links:
        neighbours[a.dpid].append(Hop(a.number, b.dpid))
        neighbours[b.dpid].append(Hop(b.number, a.dpid))
    for hops in neighbours.values():
        hops.sort()
    return neighbours


def routes_to(destination: int, neighbours: Adjacency, avoided: Container[int] = ()) -> Routes:
    """Paths lead through an avoided switch only where there is no other."""
    # The cost to the destination for a packet that is about to be sent to each switch.
    cost: dict[int, int] = {}
    next_hops: dict[int, list[Hop]] = {}
    hops_left = {destination: 0}
    queue = [(0, destination)]
    while queue:
        reached, switch = heapq.heappop(queue)
        if switch in cost:
            continue
        if switch != destination:
            best = min(cost[hop.switch] for hop in neighbours[switch] if hop.switch in cost)
            next_hops[switch] = [hop for hop in neighbours[switch] if cost.get(hop.switch) == best]
            hops_left[switch] = 1 + max(hops_left[hop.switch] for hop in next_hops[switch])
        cost[switch] = reached
        for _, other in neighbours[switch]:
            if other not in cost:
                heapq.heappush(queue, (reached + (_COST_THROUGH_AVOIDED if other in avoided else 1), other))
    routes = Routes(next_hops, hops_left, {}, {})
    _add_detours(routes, neighbours)
    return routes


def _add_detours(routes: Routes, neighbours: Adjacency) -> None:
    """Protects each switch that has a single next hop. One with several needs only the others.

    The first next hops form a tree. When a switch loses its link up that tree, the packet descends inside the
    switch's subtree to the best link that leaves it, and from there climbs the tree, clear of the dead link.
    A way out of a subtree also leads out of each smaller one that it passes, so, working from the root down,
    every switch needs just one detour for each destination.
    """
    parents = {switch: hops[0] for switch, hops in routes.next_hops.items()}
    children = defaultdict(list)
    for switch, parent in parents.items():
        children[parent.switch].append(switch)

    for top, hops in routes.next_hops.items():  # Nearest the destination first.
        if len(hops) > 1 or top in routes.detours:
            continue
        subtree = [top]
        for switch in subtree:
            subtree += children[switch]
        inside = set(subtree)
        exits = [
            (routes.hops_left[switch] + routes.hops_left[hop.switch], switch, hop)
            for switch in subtree
            for hop in neighbours[switch]
            if hop.switch not in inside and hop != parents[switch]
        ]
        if not exits:
            continue
        _, switch, way_out = min(exits)
        routes.detours[switch] = Detour(way_out.port, rejoins=True)
        while switch != top:
            child, switch = switch, parents[switch].switch
            down = next(hop.port for hop in neighbours[switch] if hop.switch == child)
            routes.detours[switch] = Detour(down, rejoins=False)
        switch = way_out.switch
        while switch in parents and switch not in routes.rejoin_ports:
            routes.rejoin_ports[switch], switch = parents[switch]


def spanning_forest(links: Iterable[Link], current: Container[Link]) -> tuple[set[Link], dict[int, int]]:
    """The links for broadcasts, and for each switch on a link, one switch that stands for its island.

    Every current link that still works is kept, so a change only ever joins trees, and cannot close a loop.
    """
    islands: UnionFind[int] = UnionFind()
    forest = set()
    for link in sorted(links, key=lambda link: link not in current):
        if islands[link.a.dpid] != islands[link.b.dpid]:
            islands.union(link.a.dpid, link.b.dpid)
            forest.add(link)
    return forest, {switch: islands[switch] for switch in list(islands)}
