"""Rebuilds a graph without its dropped edges and with its fixed ones contracted, and tidies what that leaves."""

from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.compiling import allocator, kernel
from controller_apps.multicast.steiner.graph import Graph
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints, Pairs
from controller_apps.multicast.steiner.structures import NONE, find, flags, floats, nones, unite, zeros

# An edge's fate. In the end, one that stays has the number of the new edge that it is part of.
OPEN, DROPPED, FIXED = 0, -1, -2


class Shrunk(NamedTuple):
    is_terminal: Flags
    ends: Pairs
    costs: Floats


@allocator
def _contract(graph: Graph, fate: Ints) -> Shrunk:
    """A fixed edge is part of the tree. One that costs nothing need not be, and so makes no terminal."""
    nodes = len(graph.is_terminal)
    leader, is_terminal, ends = nones(nodes), flags(nodes), np.empty((len(fate), 2), np.int32)
    for edge in range(len(fate)):
        if fate[edge] == FIXED and not unite(leader, graph.ends[edge, 0], graph.ends[edge, 1]):
            fate[edge] = DROPPED
    for node in range(nodes):
        is_terminal[find(leader, node)] |= graph.is_terminal[node]
    for edge in range(len(fate)):
        ends[edge, 0], ends[edge, 1] = find(leader, graph.ends[edge, 0]), find(leader, graph.ends[edge, 1])
        if fate[edge] == FIXED:
            is_terminal[ends[edge, 0]] |= graph.costs[edge] > 0
        elif ends[edge, 0] == ends[edge, 1]:
            fate[edge] = DROPPED
    return Shrunk(is_terminal, ends, graph.costs)


@allocator
def _peel(graph: Shrunk, fate: Ints) -> tuple[Ints, Ints]:
    """Removes leaves. Gives each node's degree, and the XOR of its edges, which for a leaf is its one edge."""
    is_terminal, ends, _ = graph
    degree, mixed, terminals = zeros(len(is_terminal)), zeros(len(is_terminal)), 0
    for edge in range(len(fate)):
        for side in range(2 if fate[edge] == OPEN else 0):
            degree[ends[edge, side]] += 1
            mixed[ends[edge, side]] ^= edge
    for node in range(len(degree)):
        terminals += is_terminal[node]
    for start in range(len(degree)):
        leaf = start
        while degree[leaf] == 1 and terminals > 1:
            edge = mixed[leaf]
            stem = ends[edge, 0] + ends[edge, 1] - leaf
            fate[edge] = FIXED if is_terminal[leaf] else DROPPED
            terminals -= is_terminal[leaf] and is_terminal[stem]
            is_terminal[stem] |= is_terminal[leaf]
            is_terminal[leaf], degree[leaf] = False, 0
            degree[stem] -= 1
            mixed[stem] ^= edge
            leaf = stem
    for edge in range(len(fate) if terminals == 1 else 0):
        fate[edge] = min(fate[edge], DROPPED)
    return degree, mixed


@allocator
def _join_chains(graph: Shrunk, fate: Ints, degree: Ints, mixed: Ints) -> tuple[Ints, Ints, Ints, Floats]:
    """Edges that meet at a plain node of degree 2 are a chain. Gives the chains as sets, and their ends and costs."""
    chains, low, high, costs = nones(len(fate)), nones(len(fate)), nones(len(fate)), floats(len(fate), 0.0)
    for edge in range(len(fate)):
        for side in range(2 if fate[edge] == OPEN else 0):
            node = graph.ends[edge, side]
            if degree[node] == 2 and not graph.is_terminal[node]:
                unite(chains, edge, mixed[node] ^ edge)
    for edge in range(len(fate)):
        if fate[edge] == OPEN:
            chain = find(chains, edge)
            costs[chain] += graph.costs[edge]
            for side in range(2):
                node = graph.ends[edge, side]
                if degree[node] != 2 or graph.is_terminal[node]:
                    low[chain], high[chain] = min(high[chain], node), max(high[chain], node)
    return chains, low, high, costs


@allocator
def _cheapest_of_parallel(nodes: int, low: Ints, high: Ints, costs: Floats) -> Flags:
    kept, first, following, rival = flags(len(low)), nones(nodes), nones(len(low)), nones(nodes)
    for chain in range(len(low)):
        if low[chain] != high[chain]:
            following[chain], first[low[chain]] = first[low[chain]], chain
    for node in range(nodes):
        chain = first[node]
        while chain != NONE:
            other = rival[high[chain]]
            if other == NONE or low[other] != node:
                kept[chain], rival[high[chain]] = True, chain
            elif costs[chain] < costs[other]:
                kept[other], kept[chain], rival[high[chain]] = False, True, chain
            chain = following[chain]
    return kept


@kernel
def shrink(graph: Graph, fate: Ints) -> Shrunk:
    """The new graph has no loops or parallel edges. `fate` is brought up to date in place."""
    nodes, merged = len(graph.is_terminal), _contract(graph, fate)
    degree, mixed = _peel(merged, fate)
    chains, low, high, costs = _join_chains(merged, fate, degree, mixed)
    kept = _cheapest_of_parallel(nodes, low, high, costs)

    is_used, number, is_terminal, new_nodes = flags(nodes), nones(nodes), flags(nodes), 0
    for chain in range(len(fate)):
        if kept[chain]:
            is_used[low[chain]] = is_used[high[chain]] = True
    for node in range(nodes):
        if is_used[node] or merged.is_terminal[node]:
            number[node], is_terminal[new_nodes] = new_nodes, merged.is_terminal[node]
            new_nodes += 1
    new_edges = 0
    for edge in range(len(fate)):
        if kept[edge]:
            merged.ends[new_edges, 0], merged.ends[new_edges, 1] = number[low[edge]], number[high[edge]]
            costs[new_edges], fate[edge] = costs[edge], new_edges
            new_edges += 1
        elif fate[edge] == OPEN:
            chain = find(chains, edge)  # The chain's first edge, so it has been numbered.
            fate[edge] = fate[chain] if kept[chain] else DROPPED
    return Shrunk(is_terminal[:new_nodes], merged.ends[:new_edges], costs[:new_edges])
