"""Each part of the search, against another method. Small problems never reach these parts through `default`."""

import numpy as np
import pytest
from hypothesis import given

from controller_apps.multicast.steiner import flows, subsets
from controller_apps.multicast.steiner.bounds import dual_ascent
from controller_apps.multicast.steiner.construction import span, spanning_tree
from controller_apps.multicast.steiner.graph import graph_of, nodes_of, regions_of, with_costs
from controller_apps.multicast.steiner.key_paths import exchange
from controller_apps.multicast.steiner.moves import Moves
from controller_apps.multicast.steiner.problem import Problem, verify
from controller_apps.multicast.steiner.reductions import Reduction
from controller_apps.multicast.steiner.search import Search
from controller_apps.multicast.steiner.toggling import toggle
from tests.trees.problems import problems, random_problem

# Few costs make many ties, which is where such methods go wrong.
varied = pytest.mark.parametrize("most_cost", [1, 3, 100])


def best_cost(graph):
    return graph.costs[subsets.best_tree(graph)].sum()


def check_reduction(problem):
    graph = graph_of(problem)
    reduction = Reduction.of(graph, np.inf)
    lifted = reduction.lift(subsets.best_tree(reduction.graph))
    assert best_cost(reduction.graph) + reduction.fixed_cost == best_cost(graph)
    assert graph.costs[lifted].sum() == best_cost(graph)
    return len(reduction.graph.costs)


@given(problems(most_nodes=12, most_edges=30))
def test_reductions_keep_the_optimum_of_odd_graphs(problem):
    check_reduction(problem)


@varied
def test_reductions_keep_the_optimum_and_shrink_the_graph(most_cost):
    left = [check_reduction(random_problem(seed, 30, 45, 8, most_cost)) for seed in range(150)]
    assert np.mean(left) < 30


@varied
def test_bounds_are_sound_and_close(most_cost):
    ratios = []
    for seed in range(60):
        graph = graph_of(problem := random_problem(seed, 40, 100, 8, most_cost))
        tree, bounds = subsets.best_tree(graph), dual_ascent(graph, problem.source, 1)
        assert bounds.is_complete and bounds.overall <= bounds.with_edge[tree].max() <= graph.costs[tree].sum()
        assert dual_ascent(graph, problem.source, 1e-7).overall < bounds.overall
        ratios.append(bounds.overall / graph.costs[tree].sum())
    assert np.mean(ratios) > 0.95


def cheaper_key_path_exists(graph, problem, tree):
    """Cuts each key path out in turn, and looks for a shorter way across."""
    hops, below = verify(problem, tree).hops, {}
    for parent, _, child in reversed(hops):
        below.setdefault(parent, {parent}).update(below.setdefault(child, {child}))
    degree, up = np.bincount(problem.ends[tree].ravel(), minlength=problem.nodes), {hop[2]: hop for hop in hops}
    for key in (node for node in up if graph.is_terminal[node] or degree[node] > 2):
        top, cost = key, problem.costs[up[key][1]]
        while not graph.is_terminal[up[top][0]] and degree[up[top][0]] == 2:
            top = up[top][0]
            cost += problem.costs[up[top][1]]
        if regions_of(graph, list(below[key])).distance[list(below[problem.source] - below[top])].min() < cost:
            return True
    return False


@varied
def test_exchange_never_loses_and_misses_no_better_key_path(most_cost):
    gains = 0
    for seed in range(40):
        graph = graph_of(problem := random_problem(seed, 80, 160, 14, most_cost))
        tree = span(with_costs(graph, problem.delays), np.ones(problem.nodes, bool), problem.source)
        while True:
            changed = span(graph, exchange(graph, tree, problem.source), problem.source)
            cost = verify(problem, changed).cost
            assert cost <= problem.costs[tree].sum()
            if cost == problem.costs[tree].sum():
                break
            tree, gains = changed, gains + 1
        assert not cheaper_key_path_exists(graph, problem, tree)
    assert gains > 40


def test_a_needless_fork_goes_and_a_useful_one_comes():
    ends = [(0, 3), (1, 3), (2, 3), (0, 1), (1, 2)]
    graph = graph_of(Problem.of(4, ends, [3, 3, 3, 4, 4], 0, [1, 2]))
    assert exchange(graph, np.int32([0, 1, 2]), 0).tolist() == [True, True, True, False]
    graph = graph_of(Problem.of(4, ends, [3, 3, 3, 5, 5], 0, [1, 2]))
    best, _ = toggle(graph, spanning_tree(graph, graph.is_terminal, 0), 0, np.int32([3]), np.zeros(1))
    assert best.all()


@varied
def test_annealing_ends_on_a_tree_and_remembers_the_best(most_cost):
    random, gains = np.random.default_rng(0), 0
    for seed in range(30):
        graph = Reduction.of(graph_of(random_problem(seed, 60, 240, 20, most_cost)), 0).graph
        terminals = np.flatnonzero(graph.is_terminal)
        problem = Problem.of(len(graph.is_terminal), graph.ends, graph.costs, terminals[0], terminals)
        start = Moves(graph, random, 0).perturbed()
        via = spanning_tree(graph, nodes_of(graph, start.edges), problem.source)
        order = random.choice(np.flatnonzero(~graph.is_terminal), 1000).astype(np.int32)
        ends = toggle(graph, via, problem.source, order, random.exponential(most_cost / 4, len(order)))
        best, last = (verify(problem, span(graph, chosen, problem.source)).cost for chosen in ends)
        assert best <= start.cost and last < 2 * start.cost
        gains += best < start.cost
    assert gains > 5


@pytest.mark.slow
@varied
def test_the_search_and_the_integer_program_agree(most_cost):
    for seed in range(3):
        graph = graph_of(problem := random_problem(seed, 50, 120, 22, most_cost))
        best = verify(problem, flows.best_tree(graph, problem.source, 60)).cost
        search = Search(graph, np.random.default_rng(0), np.inf)
        search.run_briefly(graph.edges[:0])
        assert search.lower_bound <= best <= verify(problem, search.best.edges).cost == search.best.cost <= 1.05 * best
