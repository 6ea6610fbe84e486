import csv

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller_apps.multicast.policies import SOLVERS, UnreachableError, load, solve, unreachable
from controller_apps.multicast.steiner.graph import graph_of
from controller_apps.multicast.steiner.instances import Wishes, load_instance
from controller_apps.multicast.steiner.problem import Answer, BadTreeError, Problem, verify
from controller_apps.multicast.steiner.subsets import best_tree
from flowhelm.core.errors import InputError
from tests.trees.problems import optimum, optimum_within_bound, problems, random_problem

every_solver = pytest.mark.parametrize("name", SOLVERS.built_in)


def tree_by(name, problem, seconds=5):
    return solve(problem, SOLVERS.find(name), seconds)


@every_solver
def test_one_terminal_needs_no_edge(name):
    for problem in (Problem.of(1, [], [], 0, []), Problem.of(3, [(0, 1), (1, 2)], [1, 0], 1, [1])):
        assert tree_by(name, problem)[:2] == ([], 0)


@every_solver
def test_disconnected_terminals_are_refused(name):
    with pytest.raises(UnreachableError, match="terminal 3"):
        tree_by(name, Problem.of(4, [(0, 1), (2, 3)], [1, 1], 0, [1, 3]))


@every_solver
def test_an_unrelated_component_is_left_alone(name):
    problem = Problem.of(7, [(3, 4), (0, 1), (4, 5), (1, 2), (5, 3)], [0, 1, 1, 1, 1], 0, [2])
    assert tree_by(name, problem).hops == [(0, 1, 1), (1, 3, 2)]


@every_solver
def test_the_cheapest_of_parallel_edges_is_taken(name):
    problem = Problem.of(3, [(0, 1), (1, 0), (1, 1), (1, 2), (1, 2)], [5, 2, 0, 3, 4], 0, [2])
    assert tree_by(name, problem).edges == [1, 3]


@every_solver
def test_zero_and_huge_weights(name):
    ends = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (1, 5)]
    tree = tree_by(name, Problem.of(6, ends, [0, 0, 0, 1e100, 2.0**62, 0], 0, [2, 4]))
    assert tree.cost == 1e100
    assert {3, 4} <= set(tree.edges) and 5 not in tree.edges


@pytest.mark.parametrize("name", ["default", "exact"])
def test_a_huge_edge_that_is_needed_does_not_hide_the_small_ones(name):
    ends = [(0, 1), (1, 2), (2, 3), (3, 1), (1, 4), (2, 4), (3, 4)]
    assert sorted(tree_by(name, Problem.of(5, ends, [1e18, 5, 5, 5, 3, 3, 3], 0, [1, 2, 3])).edges) == [0, 4, 5, 6]


def test_free_edges_off_the_tree_do_not_lure_it_away():
    for seed in range(60):
        problem = random_problem(seed, nodes=40, edges=80, terminals=4, most_cost=5)
        problem = problem._replace(costs=problem.costs - 1)
        assert tree_by("exact", problem).cost == problem.costs[best_tree(graph_of(problem))].sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"costs": [-1]}, "edge 0 has the cost -1"),
        ({"costs": [np.nan]}, "edge 0 has the cost nan"),
        ({"costs": [1, 2]}, "need as many costs"),
        ({"delays": [np.inf]}, "the delay inf"),
        ({"ends": [(0, 2)]}, "no node 2"),
        ({"terminals": [-1]}, "no node -1"),
        ({"source": 9}, "no node 9"),
        ({"max_delay": -1}, "delay bound"),
    ],
)
def test_a_bad_problem_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Problem.of(**{"nodes": 2, "ends": [(0, 1)], "costs": [1], "source": 0, "terminals": [1]} | change)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([0], "does not reach terminal 2"),
        ([0, 1, 2], "cycle"),
        ([0, 1, 1], "cycle"),
        ([0, 1, 4], "cycle"),
        ([0, 1, 3], "not joined to the source"),
        ([0, 5], "no edge 5"),
        ([0, -1], "no edge -1"),
        ([(0, 1), (1, 2)], "not a list of edge numbers"),
        ([0.0, 1.0], "not a list of edge numbers"),
        (None, "not a list of edge numbers"),
    ],
)
def test_a_wrong_answer_never_passes(edges, message):
    problem = Problem.of(5, [(0, 1), (1, 2), (2, 0), (3, 4), (1, 1)], [1] * 5, 0, [2])
    with pytest.raises(BadTreeError, match=message):
        solve(problem, lambda *_: edges, 1)


@pytest.mark.slow
@settings(max_examples=60)
@given(problems())
def test_every_solver_keeps_its_promise(problem):
    best, trees = optimum(problem), {name: tree_by(name, problem) for name in SOLVERS.built_in}
    for name in ("default", "exact"):
        assert trees[name].cost == best and trees[name].is_optimal
    assert trees["fast"].cost <= 2 * best
    for tree in trees.values():
        leaves = {child for *_, child in tree.hops} - {parent for parent, *_ in tree.hops}
        assert leaves <= set(problem.terminals.tolist())


@given(problems())
def test_spt_gives_each_terminal_its_shortest_path(problem):
    graph = nx.MultiGraph()
    graph.add_node(problem.source)
    graph.add_weighted_edges_from(zip(*problem.ends.T.tolist(), problem.costs.tolist(), strict=True))
    shortest, reach = nx.single_source_dijkstra_path_length(graph, problem.source), {problem.source: 0}
    for parent, edge, child in tree_by("spt", problem).hops:
        reach[child] = reach[parent] + problem.costs[edge]
        assert reach[child] == shortest[child]


@settings(max_examples=40)
@given(problems(most_nodes=6, most_edges=10), st.integers(0, 8))
def test_trees_keep_to_a_delay_bound(problem, bound):
    problem = problem._replace(max_delay=bound)
    problem = problem.without(unreachable(problem))
    best = optimum_within_bound(problem)
    for name in ("fast", "spt", "default", "exact"):
        tree = tree_by(name, problem)
        assert tree.delay <= bound and tree.lower_bound <= best <= tree.cost


@pytest.mark.parametrize("seed", range(4))
def test_a_bound_that_binds_is_met_at_the_least_cost(seed):
    free = random_problem(seed, nodes=7, edges=13, terminals=5)
    quickest = tree_by("spt", free._replace(costs=free.delays)).delay
    problem = free._replace(max_delay=quickest)
    assert tree_by("exact", problem).is_optimal
    assert tree_by("exact", problem).cost == tree_by("default", problem).cost == optimum_within_bound(problem)


def test_a_late_tree_is_repaired_and_loses_its_proof():
    problem = Problem.of(3, [(0, 1), (1, 2), (0, 2), (0, 2)], [1, 1, 9, 5], 0, [2], [0.2, 0.2, 0.1, 0.1 + 0.2], 0.3)
    with pytest.raises(BadTreeError, match="over the bound"):
        verify(problem, [0, 1])
    tree = solve(problem, lambda *_: Answer(np.int32([0, 1]), np.inf), 1)
    assert (tree.edges, tree.lower_bound, tree.is_optimal) == ([3], 2, False)
    assert unreachable(problem._replace(max_delay=0.05)) == [2]


@pytest.mark.parametrize("name", ["default", "exact", "pearl"])
def test_with_no_time_there_is_still_a_tree(name):
    problem = random_problem(1, nodes=400, edges=1600, terminals=80)
    tree = tree_by(name, problem, 1e-9)
    assert not tree.is_optimal and tree.cost < tree_by("spt", problem).cost


def test_a_class_can_be_a_solver(tmp_path):
    (tmp_path / "mine.py").write_text("class First:\n    def __call__(self, problem, seconds):\n        return [0]\n")
    assert solve(Problem.of(2, [(0, 1)] * 2, [2, 1], 0, [1]), load(f"{tmp_path}/mine.py:First"), 1).cost == 2


def test_the_published_optima_of_steinlib_b_and_c_are_proved(shared_data):
    with (shared_data / "steiner/optima.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["instance"].startswith(("steinlib_B", "steinlib_C/c0"))]
    assert len(rows) == 27
    for row in rows:
        tree = tree_by("exact", load_instance(str(shared_data / "steiner" / row["instance"]), Wishes()).problem, 60)
        assert (tree.cost, tree.is_optimal) == (int(row["optimum"]), True)
