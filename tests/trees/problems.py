"""Random problems, and their optima by brute force."""

from itertools import combinations

import networkx as nx
import numpy as np
from hypothesis import strategies as st

from controller_apps.multicast.steiner.problem import BadTreeError, Problem, verify

WEIGHTS = [st.integers(0, 3), st.integers(1, 100), st.sampled_from([0, 1, 2, 10**12]), st.floats(0, 10, width=16)]


@st.composite
def problems(draw, most_nodes=9, most_edges=18):
    """With loops, parallel edges and other components. The terminals are all within reach."""
    nodes = draw(st.integers(1, most_nodes))
    node = st.integers(0, nodes - 1)
    ends = draw(st.lists(st.tuples(node, node), min_size=nodes - 1, max_size=most_edges))
    costs = draw(st.lists(draw(st.sampled_from(WEIGHTS)), min_size=len(ends), max_size=len(ends)))
    delays = draw(st.lists(st.integers(0, 5), min_size=len(ends), max_size=len(ends)))
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(ends)
    reached = sorted(nx.node_connected_component(graph, source := draw(node)))
    return Problem.of(nodes, ends, costs, source, [n for n in reached if draw(st.booleans())], delays)


def random_problem(seed, nodes, edges, terminals, most_cost=20):
    random = np.random.default_rng(seed)
    ends = [(node, random.integers(node)) for node in range(1, nodes)]
    ends += random.integers(nodes, size=(edges - len(ends), 2)).tolist()
    source, *members = random.permutation(nodes)[:terminals].tolist()
    return Problem.of(nodes, ends, random.integers(1, most_cost + 1, edges), source, members, random.random(edges))


def optimum(problem):
    """The cheapest spanning tree over every set of further nodes."""
    graph = nx.MultiGraph()
    graph.add_nodes_from(range(problem.nodes))
    graph.add_weighted_edges_from(zip(*problem.ends.T.tolist(), problem.costs.tolist(), strict=True))
    needed = {problem.source, *problem.terminals.tolist()}
    others = set(graph) - needed
    parts = (graph.subgraph({*needed, *more}) for size in range(len(others) + 1) for more in combinations(others, size))
    return min(nx.minimum_spanning_tree(part).size("weight") for part in parts if nx.is_connected(part))


def optimum_within_bound(problem):
    """The cheapest of all sets of edges that pass the check."""
    costs = []
    for size in range(len(problem.terminals), problem.nodes):
        for edges in combinations(range(len(problem.costs)), size):
            try:
                costs.append(verify(problem, edges).cost)
            except BadTreeError:
                continue
    return min(costs)
