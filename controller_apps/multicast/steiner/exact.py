"""The solver `exact`, which spends its time on a proof. Its lower bound says whether it found one."""

import time

import numpy as np

from controller_apps.multicast.steiner import flows, subsets
from controller_apps.multicast.steiner.anytime import answer_of
from controller_apps.multicast.steiner.delays import meet_bound
from controller_apps.multicast.steiner.graph import graph_of
from controller_apps.multicast.steiner.problem import Answer, Problem, orient
from controller_apps.multicast.steiner.search import Search

_MOST_SEARCHING = 1.0  # Seconds. By then the search has made the graph about as small as it will.


def exact(problem: Problem, seconds: float) -> Answer:
    deadline = time.perf_counter() + seconds
    answer = _without_bound(problem, deadline if problem.max_delay is None else deadline - seconds / 2)
    if (free := orient(problem, answer.edges)).delay <= problem.delay_limit:
        return answer
    graph = graph_of(problem)
    if flows.fits(graph, _left(deadline)):
        edges = flows.best_tree(graph, problem.source, _left(deadline), problem.delays, problem.delay_limit)
        if edges is not None:
            return Answer(edges, np.inf)
    return Answer(meet_bound(problem, answer.edges, deadline), min(answer.lower_bound, free.cost))


def _without_bound(problem: Problem, deadline: float) -> Answer:
    graph = graph_of(problem)
    search = Search(graph, np.random.default_rng(0), deadline)
    search.run(until=time.perf_counter() + min(_MOST_SEARCHING, _left(deadline) / 5))
    rest = search.reduction.graph
    if search.is_proven:
        pass
    elif subsets.seconds_needed(rest) < _left(deadline):
        search.offer(subsets.best_tree(rest), is_optimal=True)
    elif not flows.fits(rest, _left(deadline)):
        search.run()
    elif (edges := flows.best_tree(rest, int(rest.is_terminal.argmax()), _left(deadline))) is not None:
        search.offer(edges, is_optimal=True)
    return answer_of(search, graph, problem.source)


def _left(deadline: float) -> float:
    return deadline - time.perf_counter()
