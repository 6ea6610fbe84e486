"""Tests that show an edge to be in some best tree, or in none, and so make a graph smaller."""

import time
from typing import NamedTuple, Self

import numpy as np

from controller_apps.multicast.steiner.compiling import helper, kernel
from controller_apps.multicast.steiner.graph import Graph, Regions, arcs, build, regions_of
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints
from controller_apps.multicast.steiner.shrinking import DROPPED, FIXED, OPEN, shrink
from controller_apps.multicast.steiner.structures import NONE, flags, floats, nones, zeros

_WORTH_ANOTHER_ROUND = 0.99  # Of the edges left.
_SETTLED = np.array([FIXED, DROPPED], np.int32)  # At the end of an array, each is its own index.


class Reduction(NamedTuple):
    """A smaller graph, and the way back to the one that it came from."""

    graph: Graph
    fate: Ints  # Of each original edge.
    fixed_cost: float

    @classmethod
    def of(cls, graph: Graph, deadline: float, dropped: Flags | bool = False, fixed: Flags | bool = False) -> Self:
        """Drops and fixes some edges, and applies the tests for as long as they pay."""
        reduction = cls.by(
            graph, np.where(dropped, DROPPED, np.where(fixed | (graph.costs == 0), FIXED, OPEN)).astype(np.int32)
        )
        while (edges := len(reduction.graph.costs)) and time.perf_counter() < deadline:
            reduction = reduction.then(cls.by(reduction.graph, _judge(reduction.graph)))
            if len(reduction.graph.costs) > _WORTH_ANOTHER_ROUND * edges:
                break
        return reduction

    @classmethod
    def by(cls, graph: Graph, fate: Ints) -> Self:
        smaller = build(*shrink(graph, fate))
        return cls(smaller, fate, graph.costs[fate == FIXED].sum())

    def then(self, further: Self) -> Self:
        """This reduction, followed by one of its smaller graph."""
        fate = np.concatenate([further.fate, _SETTLED]).take(self.fate)
        return type(self)(further.graph, fate, self.fixed_cost + further.fixed_cost)

    def lift(self, edges: Ints) -> Ints:
        """The original edges behind a tree of the smaller graph."""
        is_taken = np.zeros(len(self.graph.costs) + 2, np.bool_)
        is_taken[edges] = is_taken[FIXED] = True
        return np.flatnonzero(is_taken.take(self.fate)).astype(np.int32)

    def remains(self, edges: Ints) -> Ints:
        """The edges of the smaller graph that some of these original ones are part of."""
        fates = self.fate.take(edges)
        return fates[fates >= 0]


def _judge(graph: Graph) -> Ints:
    regions = regions_of(graph, graph.is_terminal)
    a, b = graph.ends.T
    links = regions.distance.take(a) + graph.costs + regions.distance.take(b)
    borders = np.flatnonzero(regions.base.take(a) != regions.base.take(b)).astype(np.int32)
    borders = borders.take(np.argsort(links.take(borders)))
    fate = _drop_long_edges(graph, regions, borders, links)
    _fix_short_edges(graph, regions, borders, links, fate)
    return fate


@helper
def _top(above: Ints, terminal: int) -> int:
    while above[terminal] != NONE:
        terminal = above[terminal]
    return terminal


@kernel
def _drop_long_edges(graph: Graph, regions: Regions, borders: Ints, links: Floats) -> Ints:
    """Duin's bottleneck test: no best tree has an edge whose ends are also joined by shorter hops between terminals.

    `links` are the lengths of the paths between terminals through each edge, and `borders` are sorted by them.
    Kruskal's sets, left uncompressed, remember at what length any two terminals were first joined.
    """
    nodes, base = len(graph.is_terminal), regions.base
    above, rank, joined_at, fate = nones(nodes), zeros(nodes), floats(nodes, np.inf), zeros(len(links))
    for edge in borders:
        a, b = _top(above, base[graph.ends[edge, 0]]), _top(above, base[graph.ends[edge, 1]])
        if a != b:
            if rank[a] > rank[b]:
                a, b = b, a
            above[a], joined_at[a], rank[b] = b, links[edge], max(rank[b], rank[a] + 1)
    for edge in range(len(links)):
        a, b, cost = graph.ends[edge, 0], graph.ends[edge, 1], graph.costs[edge]
        if base[a] == NONE:
            fate[edge] = DROPPED
        elif max(regions.distance[a], regions.distance[b]) < cost:
            a, b = base[a], base[b]
            while a != b and min(joined_at[a], joined_at[b]) < cost:
                if joined_at[a] < joined_at[b] or (joined_at[a] == joined_at[b] and rank[a] < rank[b]):
                    a = above[a]
                else:
                    b = above[b]
            if a == b:
                fate[edge] = DROPPED
    return fate


@kernel
def _fix_short_edges(graph: Graph, regions: Regions, borders: Ints, links: Floats, fate: Ints) -> None:
    """Polzin and Daneshmand's nearest-vertex and short-link tests.

    A tree must leave each terminal, and its region, by some edge. The cheapest one is safe if any other costs as much
    as the whole way through it to another terminal. A region that one such edge has touched waits for the next round.
    """
    nodes, base = len(graph.is_terminal), regions.base
    nearest, way_out, next_way_out = floats(nodes, np.inf), nones(nodes), floats(nodes, np.inf)
    for edge in borders:
        for side in range(2):
            terminal = base[graph.ends[edge, side]]
            nearest[terminal] = min(nearest[terminal], links[edge])
            loser = edge
            if way_out[terminal] == NONE or graph.costs[edge] < graph.costs[way_out[terminal]]:
                way_out[terminal], loser = edge, way_out[terminal]
            if loser != NONE:
                next_way_out[terminal] = min(next_way_out[terminal], graph.costs[loser])
    is_touched = flags(nodes)
    for terminal in range(nodes):
        if way_out[terminal] == NONE or is_touched[terminal]:
            continue
        cheapest, second = graph.first[terminal], np.inf
        for arc in arcs(graph, terminal):
            if graph.lengths[arc] < graph.lengths[cheapest]:
                cheapest, second = arc, graph.lengths[cheapest]
            elif arc != cheapest:
                second = min(second, graph.lengths[arc])
        edge = graph.edges[cheapest]
        if not (nearest[terminal] < second or (base[graph.heads[cheapest]] != terminal and links[edge] <= second)):
            edge = way_out[terminal]
            if links[edge] > next_way_out[terminal]:
                continue
        fate[edge] = FIXED
        is_touched[base[graph.ends[edge, 0]]] = is_touched[base[graph.ends[edge, 1]]] = True
