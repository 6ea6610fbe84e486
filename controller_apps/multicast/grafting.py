"""Fits a tree to its audience with as little change as it can. This is quick, and runs on the fabric's thread."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from itertools import chain
from typing import NamedTuple

from controller_apps.fabric.ledger import RESERVABLE_PERCENT, Ledger
from controller_apps.fabric.network import Link, Network, PortId
from controller_apps.multicast.state import Audience, Feeds

ROUNDING_SECONDS = 1e-9
_COST_AT_ABSENT_SWITCH = 1000


class Edge(NamedTuple):
    far: PortId
    cost: float
    delay: float


class Graph:
    """The live links, each under both of its ends."""

    def __init__(self, edges: Mapping[PortId, Edge], widest: int = 0, reserved: Mapping[Link, int] = {}) -> None:
        self.edges, self._widest, self._reserved = edges, widest, reserved
        self._leaving: dict[int, list[tuple[PortId, Edge]]] = defaultdict(list)
        for port, edge in edges.items():
            self._leaving[port.dpid].append((port, edge))
        self._fastest: dict[int, tuple[Feeds, dict[int, float]]] = {}

    def reweighed(self, network: Network, ledger: Ledger, touched: Set[int]) -> "Graph":
        """After a change of these switches or of any reservations. It is this graph if no edge has changed.

        The widest link costs 1, and one with half as much capacity left unreserved costs 2.
        """
        reserved = ledger.reservations()
        widest = max(ledger.figures.values()).capacity if touched and ledger.figures else self._widest
        links = {link for link, _ in reserved.items() ^ self._reserved.items()}
        links.update(ledger.figures if widest != self._widest else (), *map(network.links_of, touched))
        self._widest, self._reserved = widest, reserved
        if not (links or touched):
            return self
        edges = dict(self.edges)
        for port, _ in chain.from_iterable(self._leaving[dpid] for dpid in touched):
            del edges[port]
        for link in links:
            if network.is_live(link) and link.a.dpid != link.b.dpid:
                capacity, delay, _ = ledger.figures[link]
                cost = widest / (capacity - min(ledger.reserved(link), capacity * RESERVABLE_PERCENT // 100))
                if link.a.dpid in network.absent or link.b.dpid in network.absent:
                    cost *= _COST_AT_ABSENT_SWITCH
                edges[link.a], edges[link.b] = Edge(link.b, cost, delay), Edge(link.a, cost, delay)
        return self if edges == self.edges else Graph(edges, widest, reserved)

    def fit(self, root: int, feeds: Feeds, audience: Audience) -> Feeds:
        """Drops dead and idle branches, grafts each switch that can be reached, and speeds up those that are late."""
        feeds = _pruned(self._fed(root, feeds), audience.switches)
        self._graft(root, feeds, audience.switches - feeds.keys() - {root})
        if audience.max_delay is not None:
            self._hasten(root, feeds, audience.switches & feeds.keys(), audience.max_delay)
            feeds = _pruned(feeds, audience.switches)
        return feeds

    def orient(self, root: int, links: Iterable[PortId]) -> Feeds:
        """Feeds the switches from the root over these links, each named by either end. Dead ones are left out."""
        ports = {end for port in links if port in self.edges for end in (port, self.edges[port].far)}
        feeds: Feeds = {}
        reached = [root]
        for switch in reached:
            for port, edge in self._leaving[switch]:
                if port in ports and edge.far.dpid not in feeds and edge.far.dpid != root:
                    feeds[edge.far.dpid] = port
                    reached.append(edge.far.dpid)
        return feeds

    def is_tree(self, root: int, feeds: Feeds) -> bool:
        """Whether each switch is fed from the root, over live links and in no circle."""
        return len(self._fed(root, feeds)) == len(feeds)

    def cost(self, feeds: Feeds) -> float:
        return sum(self.edges[port].cost for port in feeds.values())

    def delays(self, root: int, feeds: Feeds) -> dict[int, float]:
        delays = {root: 0.0}
        for switch, port in self._fed(root, feeds).items():
            delays[switch] = delays[port.dpid] + self.edges[port].delay
        return delays

    def fastest(self, root: int) -> tuple[Feeds, dict[int, float]]:
        """The tree of least delays to all switches, and those delays."""
        if root not in self._fastest:
            feeds: Feeds = {}
            delays, queue = {root: 0.0}, [(0.0, root)]
            while queue:
                delay, switch = heapq.heappop(queue)
                for port, edge in self._leaving[switch] if delay == delays[switch] else ():
                    if delay + edge.delay < delays.get(far := edge.far.dpid, math.inf):
                        feeds[far], delays[far] = port, delay + edge.delay
                        heapq.heappush(queue, (delays[far], far))
            self._fastest[root] = feeds, delays
        return self._fastest[root]

    def _fed(self, root: int, feeds: Feeds) -> Feeds:
        """The part that the root reaches, each switch after the one that feeds it."""
        children = defaultdict(list)
        for switch, port in feeds.items():
            if switch != root and port in self.edges and self.edges[port].far.dpid == switch:
                children[port.dpid].append(switch)
        reached = children[root]
        for switch in reached:
            reached += children[switch]
        return {switch: feeds[switch] for switch in reached}

    def _graft(self, root: int, feeds: Feeds, missing: Set[int]) -> None:
        """Nearest first, in one search that takes each new branch as a further start."""
        waiting = set(missing)
        costs = dict.fromkeys([root, *feeds], 0.0)
        queue = sorted((0.0, switch) for switch in costs)
        ways: Feeds = {}
        while waiting and queue:
            cost, switch = heapq.heappop(queue)
            if cost > costs[switch]:
                continue
            if switch in waiting:
                while costs[switch]:
                    waiting.discard(switch)
                    feeds[switch], costs[switch] = ways[switch], 0.0
                    heapq.heappush(queue, (0.0, switch))
                    switch = ways[switch].dpid
                continue
            for port, edge in self._leaving[switch]:
                if cost + edge.cost < costs.get(far := edge.far.dpid, math.inf):
                    ways[far], costs[far] = port, cost + edge.cost
                    heapq.heappush(queue, (costs[far], far))

    def _hasten(self, root: int, feeds: Feeds, switches: Iterable[int], max_delay: float) -> None:
        """A late switch takes its fastest path, back to where the tree is early enough. That delays no other."""
        fastest, least = self.fastest(root)
        delays = self.delays(root, feeds)
        for switch in sorted(switches, key=lambda switch: -least[switch]):
            slack = max(max_delay - least[switch], 0) + ROUNDING_SECONDS
            if delays[switch] - least[switch] > slack:
                while delays.get(switch, math.inf) - least[switch] > slack:
                    feeds[switch] = fastest[switch]
                    switch = fastest[switch].dpid
                delays = self.delays(root, feeds)


def _pruned(feeds: Feeds, switches: Iterable[int]) -> Feeds:
    kept: Feeds = {}
    for switch in switches:
        while switch in feeds and switch not in kept:
            kept[switch] = feeds[switch]
            switch = feeds[switch].dpid
    return kept
