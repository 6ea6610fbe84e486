"""The best tree for a few terminals, by Dreyfus and Wagner's recursion in the form of Erickson, Monma and Veinott."""

import numpy as np

from controller_apps.multicast.steiner.compiling import helper, kernel
from controller_apps.multicast.steiner.construction import span
from controller_apps.multicast.steiner.graph import Graph, across, spread
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints
from controller_apps.multicast.steiner.structures import NONE, flags, floats, nones, zeros

MOMENT = 0.0005  # Seconds. No other method would be through sooner.
_MAX_TABLE = 2**24  # Entries, of 12 bytes each.


def seconds_needed(graph: Graph) -> float:
    others, nodes = int(np.count_nonzero(graph.is_terminal)) - 1, len(graph.is_terminal)
    if nodes << min(others, 32) > _MAX_TABLE:
        return np.inf
    return float(3**others * (nodes * 0.25e-9 + 5e-9) + 2**others * (nodes * 70e-9 + len(graph.heads) * 2e-9))


def best_tree(graph: Graph) -> Ints:
    terminals = np.flatnonzero(graph.is_terminal).astype(np.int32)
    return span(graph, _best_nodes(graph, terminals[1:], terminals[0]), terminals[0])


@helper
def _lower(row: Floats, one: Floats, other: Floats) -> None:
    for node in range(len(row)):
        row[node] = min(row[node], one[node] + other[node])


@kernel
def _best_nodes(graph: Graph, terminals: Ints, root: int) -> Flags:
    """The table has, for each subset of the terminals and each node, the cost of the best tree that joins them."""
    nodes, subsets = len(graph.is_terminal), 1 << len(terminals)
    cost, via = floats(subsets * nodes, np.inf), nones(subsets * nodes)
    for index in range(len(terminals)):
        cost[(nodes << index) + terminals[index]] = 0.0
    for subset in range(1, subsets):
        row, rest = cost[subset * nodes : (subset + 1) * nodes], subset & (subset - 1)
        part = rest
        while part:
            _lower(row, cost[part * nodes :], cost[(subset ^ part) * nodes :])
            part = (part - 1) & rest
        paths = spread(graph, row, np.inf).via
        for node in range(nodes):
            via[subset * nodes + node] = paths[node]

    chosen, open_subsets, open_nodes, count = flags(nodes), zeros(len(terminals) + 1), zeros(len(terminals) + 1), 1
    open_subsets[0], open_nodes[0] = subsets - 1, root
    while count:
        count -= 1
        subset, node = open_subsets[count], open_nodes[count]
        chosen[node] = True
        while via[subset * nodes + node] != NONE:
            node = across(graph, via[subset * nodes + node], node)
            chosen[node] = True
        rest = subset & (subset - 1)
        part = rest
        while part and cost[part * nodes + node] + cost[(subset ^ part) * nodes + node] > cost[subset * nodes + node]:
            part = (part - 1) & rest
        if part:
            open_subsets[count], open_subsets[count + 1] = part, subset ^ part
            open_nodes[count] = open_nodes[count + 1] = node
            count += 2
    return chosen
