"""A graph as kernels read it, and its shortest paths."""

from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.compiling import helper, kernel
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints, Pairs, Problem
from controller_apps.multicast.steiner.structures import (
    NONE,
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


class Graph(NamedTuple):
    """Each edge is two arcs. Those that leave a node are numbered from `first[node]` up to `first[node + 1]`."""

    is_terminal: Flags  # The source is one too.
    ends: Pairs  # By edge, as are the costs.
    costs: Floats
    first: Ints
    heads: Ints  # By arc, as are the rest.
    edges: Ints
    lengths: Floats


class Regions(NamedTuple):
    """For each node, the way to the nearest of some starts."""

    distance: Floats
    base: Ints  # That start.
    via: Ints  # The first edge towards it.


def graph_of(problem: Problem) -> Graph:
    is_terminal = np.zeros(problem.nodes, np.bool_)
    is_terminal[problem.terminals] = is_terminal[problem.source] = True
    return build(is_terminal, problem.ends, problem.costs)


def with_costs(graph: Graph, costs: Floats) -> Graph:
    return graph._replace(costs=costs, lengths=costs.take(graph.edges))


def regions_of(graph: Graph, starts: int | Ints | Flags, radius: float = np.inf) -> Regions:
    distance = np.full(len(graph.is_terminal), np.inf)
    distance[starts] = 0
    return spread(graph, distance, radius)


def tails_of(graph: Graph) -> Ints:
    return np.repeat(np.arange(len(graph.is_terminal), dtype=np.int32), np.diff(graph.first))


def nodes_of(graph: Graph, edges: Ints) -> Flags:
    """Those on the edges, and the terminals."""
    chosen = graph.is_terminal.copy()
    chosen[graph.ends.take(edges, axis=0)] = True
    return chosen


@helper
def arcs(graph: Graph, node: int) -> range:
    return range(graph.first[node], graph.first[node + 1])


@helper
def across(graph: Graph, edge: int, node: int) -> int:
    other: int = graph.ends[edge, 0] + graph.ends[edge, 1] - node
    return other


@kernel
def build(is_terminal: Flags, ends: Pairs, costs: Floats) -> Graph:
    nodes, count = len(is_terminal), 2 * len(costs)
    first, heads, edges, lengths = zeros(nodes + 1), zeros(count), zeros(count), floats(count, 0.0)
    for edge in range(len(costs)):
        first[ends[edge, 0]] += 1
        first[ends[edge, 1]] += 1
    for node in range(nodes):
        first[node + 1] += first[node]
    for edge in range(len(costs) - 1, -1, -1):
        for side in range(2):
            first[ends[edge, side]] -= 1
            arc = first[ends[edge, side]]
            heads[arc], edges[arc], lengths[arc] = ends[edge, 1 - side], edge, costs[edge]
    return Graph(is_terminal, ends, costs, first, heads, edges, lengths)


@kernel
def spread(graph: Graph, distance: Floats, radius: float) -> Regions:
    """Dijkstra's algorithm, in place, from every node whose distance is finite, as far as the radius."""
    nodes = len(distance)
    base, via, heap = nones(nodes), nones(nodes), new_heap(nodes)
    for node in range(nodes):
        if distance[node] < np.inf:
            base[node] = node
            push(heap, node, distance[node])
    while heap.size[0]:
        node = pop(heap)
        for arc in arcs(graph, node):
            head, reach = graph.heads[arc], distance[node] + graph.lengths[arc]
            if reach < distance[head] and reach <= radius:
                distance[head], base[head], via[head] = reach, base[node], graph.edges[arc]
                push(heap, head, reach)
    return Regions(distance, base, via)


@kernel
def joined_to(nodes: int, ends: Pairs, start: int) -> Flags:
    leader, joined = nones(nodes), flags(nodes)
    for edge in range(len(ends)):
        unite(leader, ends[edge, 0], ends[edge, 1])
    for node in range(nodes):
        joined[node] = find(leader, node) == find(leader, start)
    return joined


@kernel
def paths_to_terminals(graph: Graph, via: Ints) -> Ints:
    """The edges that lead from the terminals to the root of the tree `via`."""
    taken, edges, count = flags(len(via)), zeros(len(via)), 0
    for terminal in range(len(via)):
        node = terminal
        while graph.is_terminal[terminal] and via[node] != NONE and not taken[node]:
            taken[node], edges[count] = True, via[node]
            count += 1
            node = across(graph, via[node], node)
    return edges[:count]
