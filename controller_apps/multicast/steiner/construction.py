"""Trees built in one sweep: the solvers `fast` and `spt`."""

import numpy as np

from controller_apps.multicast.steiner.compiling import kernel
from controller_apps.multicast.steiner.graph import Graph, across, arcs, graph_of, paths_to_terminals, regions_of
from controller_apps.multicast.steiner.problem import Flags, Ints, Problem
from controller_apps.multicast.steiner.structures import flags, floats, new_heap, nones, pop, push


def fast(problem: Problem, _seconds: float) -> Ints:
    graph = graph_of(problem)
    return span(graph, grow(graph, problem.source), problem.source)


def shortest_paths(problem: Problem, _seconds: float) -> Ints:
    """What PIM builds: each terminal gets its own cheapest path from the source."""
    graph = graph_of(problem)
    return paths_to_terminals(graph, regions_of(graph, problem.source).via)


def span(graph: Graph, chosen: Flags, root: int) -> Ints:
    """The cheapest tree on the chosen nodes, less the branches that lead to no terminal."""
    return paths_to_terminals(graph, spanning_tree(graph, chosen, root))


@kernel
def grow(graph: Graph, root: int) -> Flags:
    """The nodes of Takahashi and Matsuyama's tree, which takes in the nearest terminal again and again.

    One search serves throughout: a path that joins the tree goes back into the heap at distance 0.
    """
    nodes = len(graph.is_terminal)
    distance, via, in_tree, heap = floats(nodes, np.inf), nones(nodes), flags(nodes), new_heap(nodes)
    missing = 0
    for node in range(nodes):
        missing += graph.is_terminal[node] and node != root
    distance[root], in_tree[root] = 0.0, True
    push(heap, root, 0.0)
    while missing and heap.size[0]:
        node = pop(heap)
        if graph.is_terminal[node] and not in_tree[node]:
            while not in_tree[node]:
                missing -= graph.is_terminal[node]
                distance[node], in_tree[node] = 0.0, True
                push(heap, node, 0.0)
                node = across(graph, via[node], node)
            continue
        for arc in arcs(graph, node):
            head, reach = graph.heads[arc], distance[node] + graph.lengths[arc]
            if reach < distance[head]:
                distance[head], via[head] = reach, graph.edges[arc]
                push(heap, head, reach)
    return in_tree


@kernel
def spanning_tree(graph: Graph, chosen: Flags, root: int) -> Ints:
    """Prim's algorithm on the chosen nodes. Gives each one's edge towards the root."""
    nodes = len(chosen)
    cheapest, via, heap = floats(nodes, np.inf), nones(nodes), new_heap(nodes)
    push(heap, root, 0.0)
    while heap.size[0]:
        node = pop(heap)
        cheapest[node] = -np.inf
        for arc in arcs(graph, node):
            head = graph.heads[arc]
            if chosen[head] and graph.lengths[arc] < cheapest[head]:
                cheapest[head], via[head] = graph.lengths[arc], graph.edges[arc]
                push(heap, head, cheapest[head])
    return via
