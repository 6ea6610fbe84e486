"""The solver `default`: the best tree that the time allows, and no more time than a proof takes."""

import time

import numpy as np

from controller_apps.multicast.steiner import subsets
from controller_apps.multicast.steiner.construction import span
from controller_apps.multicast.steiner.delays import meet_bound
from controller_apps.multicast.steiner.graph import Graph, graph_of, nodes_of, with_costs
from controller_apps.multicast.steiner.problem import EXACT_SUMS, Answer, Problem, orient
from controller_apps.multicast.steiner.search import Search


def default(problem: Problem, seconds: float) -> Answer:
    now = time.perf_counter()
    seconds -= min(seconds / 2, _seconds_to_wind_up(problem) + seconds / 100)
    graph = graph_of(problem)
    if subsets.seconds_needed(graph) < subsets.MOMENT and graph.costs.sum() < EXACT_SUMS:
        answer = Answer(subsets.best_tree(graph), np.inf)
    else:
        search = Search(graph, np.random.default_rng(0), now + (seconds if problem.max_delay is None else seconds / 2))
        search.run()
        answer = answer_of(search, graph, problem.source)
    if problem.max_delay is None or (free := orient(problem, answer.edges)).delay <= problem.delay_limit:
        return answer
    return Answer(meet_bound(problem, answer.edges, now + seconds), min(answer.lower_bound, free.cost))


def answer_of(search: Search, graph: Graph, source: int) -> Answer:
    """Sheds the edges that were contracted only because they cost nothing, and lead to no terminal."""
    costs = np.full(len(graph.costs), np.inf)
    costs[search.best.edges] = 0
    edges = span(with_costs(graph, costs), nodes_of(graph, search.best.edges), source)
    return Answer(edges, np.inf if search.is_proven else search.lower_bound)


def _seconds_to_wind_up(problem: Problem) -> float:
    """For the step under way at the deadline, and the check of the tree."""
    return 4e-7 * len(problem.costs) + 2e-6 * len(problem.terminals)
