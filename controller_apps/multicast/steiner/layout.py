"""A tree in preorder, where each subtree and each key path is a range of places.

A key node is a terminal or a fork. A key path joins two of them, through plain nodes alone.
"""

from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.compiling import kernel
from controller_apps.multicast.steiner.graph import Graph, arcs
from controller_apps.multicast.steiner.problem import Floats, Ints
from controller_apps.multicast.steiner.structures import NONE, flags, floats, nones, zeros


class Layout(NamedTuple):
    place_of: Ints  # By node. The rest are by place.
    node_at: Ints
    end: Ints  # Just past the subtree.
    key_below: Ints  # The place itself, if it has a key node.
    path_start: Ints  # Of the key path down to here, just below the key node above.
    path_cost: Floats
    star_cost: Floats  # Of all the key paths that meet at a fork that is no terminal.


@kernel
def lay_out(graph: Graph, tree: Ints, root: int) -> Layout:
    """The root and the leaves must be terminals."""
    size, is_open = len(tree) + 1, flags(len(graph.costs))
    for edge in tree:
        is_open[edge] = True
    place_of, node_at, end, parent = nones(len(graph.is_terminal)), zeros(size), zeros(size), zeros(size)
    path_cost, star_cost, key_below, path_start = floats(size, 0.0), floats(size, 0.0), zeros(size), zeros(size)
    pending_arc, pending_parent, pending = nones(size), zeros(size), 1
    for place in range(size):
        pending -= 1
        arrival, parent[place] = pending_arc[pending], pending_parent[pending]
        node = root if arrival == NONE else graph.heads[arrival]
        place_of[node], node_at[place], end[place] = place, node, place + 1
        path_cost[place] = 0.0 if arrival == NONE else graph.lengths[arrival]
        for arc in arcs(graph, node):
            if is_open[graph.edges[arc]]:
                is_open[graph.edges[arc]], pending_arc[pending], pending_parent[pending] = False, arc, place
                pending += 1
    for place in range(size - 1, -1, -1):
        end[parent[place]] = max(end[parent[place]], end[place])
        is_key = graph.is_terminal[node_at[place]] or end[place + 1] != end[place]
        key_below[place] = place if is_key else key_below[place + 1]
    for place in range(1, size):
        path_start[place] = place
        if key_below[place - 1] != place - 1:
            path_start[place] = path_start[place - 1]
            path_cost[place] += path_cost[place - 1]
        if key_below[place] == place:
            for fork in (place, np.int64(parent[path_start[place]])):
                if not graph.is_terminal[node_at[fork]]:
                    star_cost[fork] += path_cost[place]
    return Layout(place_of, node_at, end, key_below, path_start, path_cost, star_cost)
