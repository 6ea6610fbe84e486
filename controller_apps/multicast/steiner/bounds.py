"""Wong's dual ascent: a cost that no tree can beat, overall and with each edge."""

from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.compiling import kernel
from controller_apps.multicast.steiner.graph import Graph, arcs, regions_of, tails_of
from controller_apps.multicast.steiner.problem import Floats
from controller_apps.multicast.steiner.structures import flags, new_heap, nones, pop, push, zeros

_ARCS_PER_SECOND = 3e8
_TOLERATED_GROWTH = 1.25  # Of a cut, over the next smallest, before that one gets its turn.


class Bounds(NamedTuple):
    overall: float
    with_edge: Floats
    is_complete: bool  # If so, the edges that add nothing to the bound join all terminals.


def dual_ascent(graph: Graph, root: int, seconds: float) -> Bounds:
    inward = graph.lengths.copy()
    overall, is_complete = _ascend(graph, root, inward, seconds * _ARCS_PER_SECOND)
    tails = tails_of(graph)
    direction = 2 * graph.edges + (tails > graph.heads)
    by_direction = np.empty_like(inward)
    by_direction[direction] = inward
    outward = by_direction.take(direction ^ 1)
    leaves = graph.is_terminal.copy()
    leaves[root] = False
    # A tree with an arc also has a path from the root to it, and one from it to a terminal.
    before = regions_of(graph._replace(lengths=outward), root).distance
    after = regions_of(graph._replace(lengths=inward), leaves).distance
    by_direction[direction] = before.take(tails) + outward + after.take(graph.heads)
    return Bounds(overall, overall + np.minimum(by_direction[::2], by_direction[1::2]), is_complete)


@kernel
def _ascend(graph: Graph, root: int, inward: Floats, effort: float) -> tuple[float, bool]:
    """`inward` is what remains of each arc's cost, taken from its head to its node.

    The nodes that reach a terminal for nothing are cut off from the root, so every tree pays for an arc into them.
    The smallest cut is charged first.
    """
    nodes = len(graph.is_terminal)
    is_waiting, heap, seen_in, fresh, cut = (
        flags(nodes),
        new_heap(nodes),
        nones(nodes),
        zeros(nodes),
        zeros(len(inward)),
    )
    for node in range(nodes):
        is_waiting[node] = graph.is_terminal[node]
        if is_waiting[node] and node != root:
            push(heap, node, float(len(arcs(graph, node))))
    bound, turn = 0.0, 0
    while heap.size[0] and effort > 0:
        terminal, turn = pop(heap), turn + 1
        seen_in[terminal], fresh[0], unexplored, size = turn, terminal, 1, 0
        while effort > 0:
            while unexplored and is_waiting[terminal]:
                unexplored -= 1
                node = fresh[unexplored]
                effort -= 3 * len(arcs(graph, node))
                if is_waiting[node] and node != terminal:
                    is_waiting[terminal] = False  # It is served once that one is.
                for arc in arcs(graph, node):
                    if seen_in[graph.heads[arc]] != turn and inward[arc] > 0:
                        cut[size], size = arc, size + 1
                    elif seen_in[graph.heads[arc]] != turn:
                        seen_in[graph.heads[arc]], fresh[unexplored] = turn, graph.heads[arc]
                        unexplored += 1
            if not is_waiting[terminal]:
                break
            charge, listed, size = np.inf, size, 0
            for index in range(listed):
                if seen_in[graph.heads[cut[index]]] != turn:
                    charge, cut[size], size = min(charge, inward[cut[index]]), cut[index], size + 1
            if not size:
                return np.inf, False
            if heap.size[0] and size > _TOLERATED_GROWTH * heap.keys[0]:
                push(heap, terminal, float(size))
                break
            bound, effort = bound + charge, effort - listed
            for index in range(size):
                arc = cut[index]
                inward[arc] -= charge
                if inward[arc] <= 0 and seen_in[graph.heads[arc]] != turn:
                    seen_in[graph.heads[arc]], fresh[unexplored] = turn, graph.heads[arc]
                    unexplored += 1
    return bound, effort > 0
