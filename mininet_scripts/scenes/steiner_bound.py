"""The size of the smallest multicast tree, by Dreyfus and Wagner's method, which shares no code with the solvers."""

from collections.abc import Collection
from itertools import combinations

import networkx as nx


def fewest_links(graph: "nx.MultiGraph[str]", root: str, terminals: Collection[str]) -> int:
    """Takes time that triples with each terminal."""
    nodes, hops = nx.node_connected_component(graph, root), dict(nx.all_pairs_shortest_path_length(graph))
    wanted = frozenset(terminals)
    best = {frozenset([terminal]): hops[terminal] for terminal in wanted}  # To join these terminals and one more node.
    for size in range(2, len(wanted) + 1):
        for subset in map(frozenset, combinations(wanted, size)):
            parts = [part for part in best if part < subset]
            forks = {node: min(best[part][node] + best[subset - part][node] for part in parts) for node in nodes}
            best[subset] = {node: min(forks[fork] + hops[fork][node] for fork in nodes) for node in nodes}
    return int(best[wanted][root])
