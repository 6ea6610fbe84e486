"""Trees that keep to a delay bound."""

import time

import numpy as np

from controller_apps.multicast.steiner.compiling import helper, kernel
from controller_apps.multicast.steiner.graph import (
    Graph,
    across,
    arcs,
    graph_of,
    joined_to,
    paths_to_terminals,
    regions_of,
    with_costs,
)
from controller_apps.multicast.steiner.problem import Floats, Ints, Problem
from controller_apps.multicast.steiner.structures import NONE, floats, new_heap, nones, pop, push, zeros

_LABELS_PER_ARC = 8
_FRUITLESS_TRIES_PER_TERMINAL = 40


def out_of_reach(problem: Problem) -> Ints:
    """The terminals that no path joins to the source, or none within the bound."""
    reached = joined_to(problem.nodes, problem.ends, problem.source)
    if problem.max_delay is not None:
        quickest = regions_of(graph_of(problem._replace(costs=problem.delays)), problem.source)
        reached &= quickest.distance <= problem.delay_limit
    return problem.terminals[~reached[problem.terminals]]


def meet_bound(problem: Problem, edges: Ints, deadline: float = 0.0) -> Ints:
    """Gives each late terminal the cheapest path that is quick enough.

    Until the deadline, it then cuts off a few terminals at a time and joins them again, in search of a cheaper tree.
    """
    graph = graph_of(problem)
    timed = with_costs(graph, problem.delays)
    quickest = regions_of(timed, problem.source)

    def complete(kept: Ints, order: Ints) -> Ints:
        via = _rooted(problem, kept)
        _attach(graph, problem.delays, quickest.distance, quickest.via, via, order, problem.source, problem.delay_limit)
        return paths_to_terminals(graph, via)

    farthest_first = problem.terminals[np.argsort(-quickest.distance[problem.terminals], kind="stable")]
    starts = complete(edges, farthest_first), complete(edges[:0], farthest_first)
    best = current = min(starts, key=lambda tree: problem.costs[tree].sum())
    random, fruitless = np.random.default_rng(0), 0
    while time.perf_counter() < deadline and fruitless < _FRUITLESS_TRIES_PER_TERMINAL * len(problem.terminals):
        order = random.permutation(problem.terminals)
        staying = graph.is_terminal.copy()
        if random.random() < 0.5:
            staying[order[: random.geometric(0.25)]] = False
        else:
            staying[_below(problem, current, random.choice(current))] = False
        kept = paths_to_terminals(graph._replace(is_terminal=staying), _rooted(problem, current))
        tree, fruitless = complete(kept, order), fruitless + 1
        if (cost := problem.costs[tree].sum()) < problem.costs[best].sum():
            best, fruitless = tree, 0
        if cost <= problem.costs[best].sum() * (1 + random.exponential(0.2 / len(order))):
            current = tree
    return best


def _rooted(problem: Problem, tree: Ints) -> Ints:
    """Each node's edge towards the source."""
    via = regions_of(graph_of(problem._replace(ends=problem.ends[tree], costs=problem.costs[tree])), problem.source).via
    return np.append(tree, NONE).astype(np.int32)[via]


def _below(problem: Problem, tree: Ints, edge: int) -> Ints:
    """The terminals that depend on an edge."""
    above = joined_to(problem.nodes, problem.ends[tree[tree != edge]], problem.source)
    return problem.terminals[~above[problem.terminals]]


@helper
def _arrival(graph: Graph, delays: Floats, via: Ints, source: int, node: int) -> float:
    total = 0.0
    while via[node] != NONE:
        total += delays[via[node]]
        node = across(graph, via[node], node)
    return total if node == source else np.inf


@kernel
def _attach(
    graph: Graph, delays: Floats, soonest: Floats, quickest: Ints, via: Ints, order: Ints, source: int, limit: float
) -> None:
    """Joins each terminal that is late or missing to the tree `via`.

    A label is a path from the terminal. Labels are taken cheapest first, so only one that is quicker than all before
    it at its node is of use. A path may cross the tree where that is too slow to end on. The crossing then hangs from
    the new path, which is quicker, so no other terminal becomes late.
    """
    room = _LABELS_PER_ARC * len(graph.heads) + 1
    at, previous, edge_of, cost, delay = zeros(room), nones(room), nones(room), floats(room, 0.0), floats(room, 0.0)
    heap, least, searched_for = new_heap(room), floats(len(via), 0.0), nones(len(via))
    for terminal in order:
        at[0], labels, found = terminal, 1, NONE
        push(heap, labels - 1, 0.0)
        while heap.size[0]:
            label = pop(heap)
            node = at[label]
            if found != NONE or (searched_for[node] == terminal and delay[label] >= least[node]):
                continue
            searched_for[node], least[node] = terminal, delay[label]
            if _arrival(graph, delays, via, source, node) + delay[label] <= limit:
                found = label
                continue
            for arc in arcs(graph, node):
                head, later = graph.heads[arc], delay[label] + delays[graph.edges[arc]]
                is_new = searched_for[head] != terminal or later < least[head]
                if is_new and later + soonest[head] <= limit and labels < room:
                    at[labels], previous[labels], edge_of[labels] = head, label, graph.edges[arc]
                    cost[labels], delay[labels] = cost[label] + graph.lengths[arc], later
                    push(heap, labels, cost[labels])
                    labels += 1
        node = terminal
        while found == NONE and node != source:  # Out of labels. The quickest path always serves.
            via[node] = quickest[node]
            node = across(graph, via[node], node)
        while found > 0:
            via[at[previous[found]]] = edge_of[found]
            found = previous[found]
