"""Uchoa and Werneck's key-path exchange and key-vertex elimination, for a whole tree in O(m log m).

Either move takes out a key path, or all those at a fork, and joins the pieces again as cheaply as it can. Each node
of the graph belongs to the region of its nearest tree node, so the ways between pieces are the arcs that cross
borders. The tree is visited from the leaves up, and each subtree keeps its border arcs in a heap. Only the regions of
the nodes taken out need to be shared out anew.
"""

from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.compiling import allocator, helper, kernel
from controller_apps.multicast.steiner.graph import Graph, Regions, across, arcs, regions_of
from controller_apps.multicast.steiner.layout import Layout, lay_out
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints
from controller_apps.multicast.steiner.structures import (
    NONE,
    Heap,
    find,
    flags,
    floats,
    new_heap,
    nones,
    pop,
    push,
    unite,
    zeros,
)

_OUTSIDE = 0  # The piece with the root. The others are numbered from 1.
REAL_GAIN = 1 - 1e-12  # A cost must fall below this share of itself, or rounding could pass for a gain.


class _Borders(NamedTuple):
    """Skew heaps of arcs, by the length of the way through each from one tree node to another."""

    top: Ints  # By place. The rest are by arc.
    left: Ints
    right: Ints
    length: Floats


class _Move(NamedTuple):
    """Piece i is the subtree at `roots[i]`. What is taken out lies between `starts[i]` and that root."""

    starts: Ints
    roots: Ints
    is_stale: Flags  # By place: in a subtree that an earlier move has changed.
    is_pinned: Flags  # By place: an earlier move relies on it.


class _Ways(NamedTuple):
    """The arcs that could join two pieces."""

    arc: Ints
    one: Ints
    other: Ints
    length: Floats


def exchange(graph: Graph, tree: Ints, root: int) -> Flags:
    """The nodes of a cheaper tree, or else of the same one."""
    layout = lay_out(graph, tree, root)
    longest = max(layout.path_cost.max(), layout.star_cost.max())
    return _sweep(graph, layout, regions_of(graph, layout.node_at, longest / 2), longest)


@helper
def _merge(borders: _Borders, a: int, b: int) -> int:
    top, last = max(a, b), NONE
    while a != NONE and b != NONE:
        if borders.length[b] < borders.length[a]:
            a, b = b, a
        if last == NONE:
            top = a
        else:
            borders.left[last] = a
        last, a = a, borders.right[a]
        borders.right[last] = borders.left[last]
    if last != NONE:
        borders.left[last] = max(a, b)
    return top


@helper
def _piece(layout: Layout, move: _Move, pieces: int, place: int) -> int:
    """NONE for a place that is taken out or stale."""
    if move.is_stale[place]:
        return NONE
    if place < move.starts[1] or place >= layout.end[move.roots[pieces]]:
        return _OUTSIDE
    low, high = 1, pieces
    while low < high:
        middle = (low + high + 1) >> 1
        if move.starts[middle] <= place:
            low = middle
        else:
            high = middle - 1
    return low if place >= move.roots[low] else NONE


@allocator
def _survey(graph: Graph, layout: Layout, regions: Regions, longest: float) -> tuple[_Borders, Regions, Ints, Ints]:
    """Each region's borders, a copy of the regions with places for bases, and their members as linked lists."""
    nodes, places, count = len(graph.is_terminal), len(layout.node_at), len(graph.heads)
    borders = _Borders(nones(places), np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))
    copy, first_member, next_member = (
        Regions(floats(nodes, 0.0), nones(nodes), nones(nodes)),
        nones(places),
        nones(nodes),
    )
    for node in range(nodes):
        if regions.base[node] == NONE:
            continue
        place = layout.place_of[regions.base[node]]
        copy.distance[node], copy.base[node], copy.via[node] = regions.distance[node], place, regions.via[node]
        next_member[node], first_member[place] = first_member[place], node
        for arc in arcs(graph, node):
            length = regions.distance[node] + graph.lengths[arc] + regions.distance[graph.heads[arc]]
            if length < longest and regions.base[graph.heads[arc]] != regions.base[node]:
                borders.left[arc], borders.right[arc], borders.length[arc] = NONE, NONE, length
                borders.top[place] = _merge(borders, borders.top[place], arc)
    return borders, copy, first_member, next_member


@helper
def _ways_from_heaps(
    graph: Graph, layout: Layout, near: Regions, move: _Move, pieces: int, borders: _Borders, ways: _Ways, budget: float
) -> int:
    """Each piece's best way to the outside, and the better ones to its siblings, which no later move can use."""
    count = 0
    for piece in range(1, pieces + 1):
        root = move.roots[piece]
        while borders.top[root] != NONE and borders.length[borders.top[root]] < budget:
            arc = borders.top[root]
            other = _piece(layout, move, pieces, near.base[graph.heads[arc]])
            if other != NONE and other != piece:
                ways.arc[count], ways.length[count] = arc, borders.length[arc]
                ways.one[count], ways.other[count] = piece, other
                count += 1
            if other == _OUTSIDE:
                break
            borders.top[root] = _merge(borders, borders.left[arc], borders.right[arc])
    return count


@helper
def _share_out(
    graph: Graph, near: Regions, freed: Ints, is_free: Flags, move: _Move, heap: Heap, radius: float
) -> None:
    """Gives the freed nodes to the regions around them."""
    for node in freed:
        for arc in arcs(graph, node):
            head = graph.heads[arc]
            if not is_free[head] and near.base[head] != NONE and not move.is_stale[near.base[head]]:
                reach = near.distance[head] + graph.lengths[arc]
                if reach < near.distance[node] and reach <= radius:
                    near.distance[node], near.base[node], near.via[node] = reach, near.base[head], graph.edges[arc]
        if near.base[node] != NONE:
            push(heap, node, near.distance[node])
    while heap.size[0]:
        node = pop(heap)
        for arc in arcs(graph, node):
            head, reach = graph.heads[arc], near.distance[node] + graph.lengths[arc]
            if is_free[head] and reach < near.distance[head] and reach <= radius:
                near.distance[head], near.base[head], near.via[head] = reach, near.base[node], graph.edges[arc]
                push(heap, head, reach)


@helper
def _ways_from_freed(
    graph: Graph,
    layout: Layout,
    near: Regions,
    move: _Move,
    pieces: int,
    freed: Ints,
    ways: _Ways,
    count: int,
    budget: float,
) -> int:
    for node in freed:
        if near.base[node] == NONE:
            continue
        piece = _piece(layout, move, pieces, near.base[node])
        for arc in arcs(graph, node):
            head = graph.heads[arc]
            length = near.distance[node] + graph.lengths[arc] + near.distance[head]
            if length < budget and near.base[head] != NONE and near.base[head] != near.base[node]:
                other = _piece(layout, move, pieces, near.base[head])
                if other != NONE and other != piece:
                    ways.arc[count], ways.length[count], ways.one[count], ways.other[count] = arc, length, piece, other
                    count += 1
    return count


@helper
def _cheapest_ways(ways: _Ways, count: int, pieces: int, leader: Ints, best: Ints, picked: Ints) -> float:
    """Borůvka's algorithm on the pieces. Gives the cost of the picked ways, which is infinite if too few serve."""
    total, joined = 0.0, 0
    for piece in range(pieces + 1):
        leader[piece] = best[piece] = NONE
    while joined < pieces:
        for way in range(count):
            a, b = find(leader, ways.one[way]), find(leader, ways.other[way])
            for piece in (a, b):
                if a != b and (best[piece] == NONE or ways.length[way] < ways.length[best[piece]]):
                    best[piece] = way
        before = joined
        for piece in range(pieces + 1):
            way, best[piece] = best[piece], NONE
            if way != NONE and unite(leader, ways.one[way], ways.other[way]):
                total, picked[joined], joined = total + ways.length[way], ways.arc[way], joined + 1
        if joined == before:
            return np.inf
    return total


@helper
def _plan(layout: Layout, move: _Move, key: int, whole_star: bool) -> int:
    """The number of pieces that hang below what is taken out, or 0 if an earlier move is in the way."""
    pieces, child = 0, key + whole_star
    while child < layout.end[key]:
        pieces += 1
        move.starts[pieces] = layout.path_start[key] if pieces == 1 else child
        move.roots[pieces] = layout.key_below[child]
        for place in range(move.starts[pieces], move.roots[pieces]):
            if move.is_pinned[place]:
                return 0
        if move.is_stale[child]:
            return 0
        child = layout.end[child]
    return pieces


@helper
def _apply(graph: Graph, layout: Layout, near: Regions, move: _Move, pieces: int, picked: Ints, chosen: Flags) -> None:
    for piece in range(1, pieces + 1):
        for place in range(move.starts[piece], move.roots[piece]):
            chosen[layout.node_at[place]] = False
    for index in range(pieces):
        for side in range(2):
            node = graph.ends[graph.edges[picked[index]], side]
            move.is_pinned[near.base[node]] = True
            while near.via[node] != NONE:
                chosen[node] = True
                node = across(graph, near.via[node], node)
    place = move.starts[1]
    while place < layout.end[move.roots[pieces]]:
        was_stale, move.is_stale[place] = move.is_stale[place], True
        place = layout.end[place] if was_stale else place + 1


@kernel
def _sweep(graph: Graph, layout: Layout, regions: Regions, longest: float) -> Flags:
    nodes, places, room = len(graph.is_terminal), len(layout.node_at), len(graph.heads)
    borders, near, first_member, next_member = _survey(graph, layout, regions, longest)
    move = _Move(zeros(places + 1), zeros(places + 1), flags(places), flags(places))
    ways = _Ways(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
    leader, best, picked = zeros(places + 1), zeros(places + 1), zeros(places)
    chosen, is_free, freed, heap = flags(nodes), flags(nodes), zeros(nodes), new_heap(nodes)
    for node in layout.node_at:
        chosen[node] = True

    for step in range(2 * places - 1, 1, -1):
        key, whole_star = step >> 1, step & 1 == 1
        if layout.key_below[key] != key or move.is_stale[key]:
            continue
        place = key + 1
        while not whole_star and place < layout.end[key]:  # The heaps below become this key's.
            if not move.is_stale[place]:
                borders.top[key] = _merge(borders, borders.top[key], borders.top[place])
            place = layout.end[place] if layout.key_below[place] == place else place + 1
        budget = (layout.star_cost[key] if whole_star else layout.path_cost[key]) * REAL_GAIN
        pieces = _plan(layout, move, key, whole_star) if budget > 0 else 0
        if not pieces:
            continue

        count, size = _ways_from_heaps(graph, layout, near, move, pieces, borders, ways, budget), 0
        for piece in range(1, pieces + 1):
            for place in range(move.starts[piece], move.roots[piece]):
                node = first_member[place]
                while node != NONE:
                    if near.distance[node] <= budget / 2:  # No way that is short enough passes farther out.
                        near.distance[node], near.base[node], is_free[node], freed[size] = np.inf, NONE, True, node
                        size += 1
                    node = next_member[node]
        _share_out(graph, near, freed[:size], is_free, move, heap, budget / 2)
        count = _ways_from_freed(graph, layout, near, move, pieces, freed[:size], ways, count, budget)
        if _cheapest_ways(ways, count, pieces, leader, best, picked) < budget:
            _apply(graph, layout, near, move, pieces, picked, chosen)
        for node in freed[:size]:
            near.distance[node], near.via[node], is_free[node] = regions.distance[node], regions.via[node], False
            near.base[node] = layout.place_of[regions.base[node]]
    return chosen
