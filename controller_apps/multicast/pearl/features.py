"""What the graph network is told about each node of a half-grown tree."""

import numpy as np

from controller_apps.multicast.steiner.compiling import allocator, kernel
from controller_apps.multicast.steiner.graph import Graph, arcs
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints
from controller_apps.multicast.steiner.structures import flags, floats

# The names are in `forms.py`, which a model is checked against without compiling this.
_COLUMNS = 13
_FAR = 4.0  # In units. Distances are cut off here.


@allocator
def _shares(table: Floats, terminals: Ints, in_tree: Flags, to_tree: Floats) -> Floats:
    """What each waiting terminal adds to a spanning tree of the shortest paths among them and the tree."""
    share, is_settled = floats(len(terminals), 0.0), flags(len(terminals))
    for index in range(len(terminals)):
        share[index], is_settled[index] = to_tree[terminals[index]], in_tree[terminals[index]]
    while True:
        nearest, least = -1, np.inf
        for index in range(len(terminals)):
            if not is_settled[index] and share[index] < least:
                nearest, least = index, share[index]
        if nearest < 0:
            return share
        is_settled[nearest] = True
        for index in range(len(terminals)):
            if not is_settled[index]:
                share[index] = min(share[index], table[terminals[nearest] * len(terminals) + index])


@kernel
def describe(
    graph: Graph, table: Floats, terminals: Ints, in_tree: Flags, to_tree: Floats, link: Floats
) -> tuple[Floats, float]:
    """The features, node by node, and an estimate of the cost that remains.

    `table` has each node's distances to the terminals, and `link` the cost of its cheapest link to the tree.
    """
    share, rows = _shares(table, terminals, in_tree, to_tree), floats(len(link) * _COLUMNS, 0.0)
    remaining, shortest = 0.0, np.inf
    for index in range(len(terminals)):
        if not in_tree[terminals[index]]:
            remaining, shortest = remaining + share[index], min(shortest, to_tree[terminals[index]])
    for node in range(len(link)):
        first = second = third = detour = np.inf
        pull = saving = 0.0
        for index in range(len(terminals)):
            terminal, distance = terminals[index], table[node * len(terminals) + index]
            if not in_tree[terminal]:
                third, second = min(third, max(second, distance)), min(second, max(first, distance))
                first = min(first, distance)
                detour = min(detour, to_tree[node] + distance - to_tree[terminal])
                pull += max(0.0, to_tree[terminal] - distance)
                saving += max(0.0, share[index] - distance)
        row = (
            1.0 * in_tree[node],
            1.0 * (graph.is_terminal[node] and not in_tree[node]),
            1.0 * (link[node] < np.inf),
            np.log1p(1.0 * len(arcs(graph, node))),
            to_tree[node],
            4 * (link[node] - to_tree[node]) if link[node] < np.inf else 0.0,
            first,
            second,
            third,
            4 * detour,
            to_tree[node] + first - shortest if remaining > 0 else 0.0,
            np.log1p(pull),
            4 * (saving - to_tree[node]),
        )
        for column in range(_COLUMNS):
            rows[node * _COLUMNS + column] = max(-_FAR, min(_FAR, row[column]))
    return rows, remaining
