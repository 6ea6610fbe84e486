"""What the multicast scene judges by, against independent answers."""

from itertools import combinations

import networkx as nx
import pytest

from controller_apps.multicast.policies import load, solve
from controller_apps.multicast.steiner.problem import Problem
from mininet_scripts.scenes.steiner_bound import fewest_links
from mininet_scripts.scenes.winding import depth_first


@pytest.mark.parametrize("seed", range(8))
def test_the_fewest_links_are_those_of_the_smallest_connected_set_of_switches(seed):
    graph, terminals = nx.connected_watts_strogatz_graph(11, 3, 0.5, seed=seed), {0, 3, 5, 8, 10}
    graph.add_edges_from([(1, 6), (2, 9)])
    extras = (extra for size in range(7) for extra in combinations(graph.nodes - terminals, size))
    smallest = next(extra for extra in extras if nx.is_connected(graph.subgraph({*terminals, *extra})))
    assert fewest_links(graph, 0, terminals - {0}) == len(terminals) + len(smallest) - 1


@pytest.mark.slow
@pytest.mark.parametrize("terminal", [1, 2, 3])
def test_the_bad_solver_leaves_the_shortest_paths_wherever_it_can(terminal):
    problem = Problem.of(4, [(0, 1), (1, 2), (2, 3), (3, 0)], [1] * 4, 0, [terminal])
    assert set(solve(problem, depth_first, 1).edges) != set(solve(problem, load("spt"), 1).edges)
