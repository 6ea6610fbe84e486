"""Every switch's shortest paths to a destination, and the detours that protect them. numba can compile all of it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Places = NDArray[np.int32]
Indices = NDArray[np.uint32]  # numba need not test these for a minus sign.

# The rows of a destination's table, which has a column for each label. Zero means none, except in the last row.
NEXT_HOPS = 0  # The marks of the ports on shortest paths, XORed: enough to tell when they change.
DETOUR = 1  # The port for a packet that a dead link turned back. Negative if that link is behind it from there on.
REJOIN = 2  # The port for a packet that is past the dead link.
COST = 3  # For a packet that is about to be sent to this switch. The destination's is 1.
HOPS_LEFT = 4
ROWS = 5

_ARC_BITS, _NO_EXIT = 24, 2**62


class Graph(NamedTuple):
    """Switches by label. A switch's arcs run from `first[label]` to `first[label + 1]`, in the order of their ports."""

    first: Indices
    port: Ints
    far: Indices
    mark: Ints
    toll: Ints  # What it costs to pass through each switch: 1, or one higher figure for all that are avoided.
    is_lifeline: Ints  # Each search marks the arcs that it finds no way round, which spares the later ones.


def search(graph: Graph, destinations: Ints) -> Ints:
    """A table for each."""
    tables = np.zeros((len(destinations), ROWS, len(graph.toll)), np.int64)
    parent = np.zeros(len(graph.toll), np.uint32)  # The arc to each switch's last next hop.
    for index, destination in enumerate(destinations):
        order = _find_paths(graph, destination, tables[index], parent)
        _add_detours(graph, order, tables[index], parent)
    return tables


def _find_paths(graph: Graph, destination: int, table: Ints, parent: Indices) -> Indices:
    """Dijkstra's search, with a plain queue for each of the two tolls. Returns the switches, nearest first."""
    first, far, mark, toll = graph.first, graph.far, graph.mark, graph.toll
    cost, hops_left = table[COST], table[HOPS_LEFT]
    order, cheap, dear = np.empty_like(parent), np.empty_like(parent), np.empty_like(parent)
    cheap[0], cost[destination] = destination, 1
    cheap_head, cheap_tail, dear_head, dear_tail = 0, 1, 0, 0
    while cheap_head < cheap_tail or dear_head < dear_tail:
        if dear_head == dear_tail or (cheap_head < cheap_tail and cost[cheap[cheap_head]] <= cost[dear[dear_head]]):
            switch, cheap_head = cheap[cheap_head], cheap_head + 1
        else:
            switch, dear_head = dear[dear_head], dear_head + 1
        order[cheap_head + dear_head - 1] = switch
        here, marks, farthest = cost[switch], 0, -1
        nearer = here - toll[switch]
        for arc in range(first[switch], first[switch + 1]):
            other = far[arc]
            if not cost[other]:
                cost[other] = here + toll[other]
                if toll[other] == 1:
                    cheap[cheap_tail], cheap_tail = other, cheap_tail + 1
                else:
                    dear[dear_tail], dear_tail = other, dear_tail + 1
            elif cost[other] == nearer:
                parent[switch], marks, farthest = arc, marks ^ mark[arc], max(farthest, hops_left[other])
        table[NEXT_HOPS, switch], hops_left[switch] = marks, farthest + 1
    return order[: cheap_tail + dear_tail]


def _add_detours(graph: Graph, order: Indices, table: Ints, parent: Indices) -> None:
    """Protects each switch that has a single next hop. One with several needs only the others.

    The last next hops form a tree. When a switch loses its link up that tree, the packet descends inside the
    switch's subtree to the best link that leaves it, and from there climbs the tree, clear of the dead link.
    A way out of a subtree also leads out of each smaller one that it passes, so, working from the root down,
    every switch needs just one detour for each destination.
    """
    first, port, far, mark, toll, is_lifeline = graph
    cost, detour, rejoin = table[COST], table[DETOUR], table[REJOIN]
    place, size, walk = _number_subtrees(order, far, parent)
    for top in order[1:]:
        if detour[top] or table[NEXT_HOPS, top] != mark[parent[top]] or is_lifeline[parent[top]]:
            continue
        start, end = place[top], place[top] + size[top]
        best, exit_switch, index = _NO_EXIT, 0, start  # An exit's rank is its length, and then its arc.
        while index < end:
            switch = walk[index]
            nearer = cost[switch] - toll[switch]
            if 2 * nearer << _ARC_BITS > best:  # No neighbour is nearer than a next hop, so nothing below does better.
                index += size[switch]
                continue
            index, before = index + 1, best
            for arc in range(first[switch], first[switch + 1]):
                is_inside = (start <= place[far[arc]]) & (place[far[arc]] < end) | (arc == parent[switch])
                best = min(best, (nearer + cost[far[arc]]) << _ARC_BITS | arc | is_inside * _NO_EXIT)
            if best != before:
                exit_switch = switch
        if not exit_switch:
            is_lifeline[parent[top]] = True
            continue
        exit_arc = best % 2**_ARC_BITS
        switch = exit_switch
        detour[switch] = -port[exit_arc]
        while switch != top:
            child, switch = switch, far[parent[switch]]
            for arc in range(first[switch], first[switch + 1]):
                if far[arc] == child:
                    detour[switch] = port[arc]
                    break
        switch = far[exit_arc]
        while switch != order[0] and not rejoin[switch]:
            rejoin[switch], switch = port[parent[switch]], far[parent[switch]]


def _number_subtrees(order: Indices, far: Indices, parent: Indices) -> tuple[Places, Places, Indices]:
    """A depth-first walk of the tree: each switch's place in it, the size of its subtree, and the walk itself."""
    place, walk = np.zeros(len(parent), np.int32), order.copy()
    size, free = np.ones_like(place), np.ones_like(place)
    for switch in order[:0:-1]:
        size[far[parent[switch]]] += size[switch]
    for switch in order[1:]:
        above = far[parent[switch]]
        place[switch] = free[above]
        free[above] += size[switch]
        free[switch], walk[place[switch]] = place[switch] + 1, switch
    return place, size, walk
