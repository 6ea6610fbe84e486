"""`flowhelm multicast evaluate`: solvers beside the optimum, on the paper's settings and on real networks."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from controller_apps.multicast import policies
from controller_apps.multicast.pearl.episodes import Episode, Task
from controller_apps.multicast.pearl.forms import PAPER, PAPER_NODES
from controller_apps.multicast.pearl.solver import Pearl, tree_of
from controller_apps.multicast.pearl.tasks import DENSITIES, paper_problem, with_group
from controller_apps.multicast.steiner.instances import Wishes, from_topology
from controller_apps.multicast.steiner.problem import Problem, Solver
from flowhelm.core.errors import InputError, RefusedError
from flowhelm.learning.intervals import interval
from flowhelm.learning.reports import Row
from flowhelm.learning.seeding import stream
from flowhelm.learning.sweeps import sweep

MOST_RECEIVERS = 12  # On a topology. The optimum is then quick to prove.
_SECONDS = 1.0
_SECONDS_TO_PROVE = 60.0
_GRAPHS_PER_CASE = 50


class Case(NamedTuple):
    setting: str  # One of the paper's densities, or a topology.
    graphs: range
    solvers: Sequence[str]
    seed: int


def compare(
    settings: Sequence[str], solvers: Sequence[str], graphs: int, seed: int, jobs: int | None, scheduler: str | None
) -> list[Row]:
    """A record for each setting and solver. A gap is the mean share by which a tree costs more than the best."""
    for name in solvers:
        policies.SOLVERS.checked(name)
    parts = [range(graphs)[start : start + _GRAPHS_PER_CASE] for start in range(0, graphs, _GRAPHS_PER_CASE)]
    cases = [Case(setting, part, solvers, seed) for setting in settings for part in parts]
    trials: dict[tuple[str, str], list[dict[str, float]]] = {}
    for case, outcome in zip(cases, sweep(_run_case, cases, "Evaluating", jobs, scheduler), strict=True):
        for name, figures in outcome:
            trials.setdefault((case.setting, name), []).append(figures)
    if not trials:
        raise InputError(f"the paper's form takes {PAPER_NODES} nodes at most, and every topology has more")
    return [{"setting": setting, "solver": name} | _summary(figures) for (setting, name), figures in trials.items()]


def _run_case(case: Case) -> list[tuple[str, dict[str, float]]]:
    outcome, solvers = [], {name: policies.load(name) for name in {"exact", *case.solvers}}
    network = None if case.setting in DENSITIES else _network(case.setting)
    for number in case.graphs:
        problem = _problem(case.setting, network, case.seed, number)
        best = policies.solve(problem, solvers["exact"], _SECONDS_TO_PROVE)
        if not best.is_optimal:
            raise RefusedError(f"{case.setting} is too large to prove a tree optimal, so there is nothing to judge by")
        for name in case.solvers:
            solver = solvers[name]
            if not (isinstance(solver, Pearl) and solver.form == PAPER and problem.nodes > PAPER_NODES):
                outcome.append((name, _trial(problem, solver, best.cost)))
    return outcome


def _network(topology: str) -> Problem:
    network = from_topology(topology, Wishes()).problem
    if network.nodes < 2 or policies.unreachable(with_group(network, network.nodes - 1, stream(0, "test"))):
        raise InputError(f"{topology}: groups are drawn at random, so it needs two or more switches, all connected")
    return network


def _problem(setting: str, network: Problem | None, seed: int, number: int) -> Problem:
    random = stream(seed, "test", f"{setting} {number}")
    if network is None:
        return paper_problem(random, setting)
    return with_group(network, int(random.integers(1, min(network.nodes - 1, MOST_RECEIVERS) + 1)), random)


def _trial(problem: Problem, solver: Solver, optimum: float) -> dict[str, float]:
    start = time.perf_counter()
    cost = policies.solve(problem, solver, _SECONDS).cost
    figures = {
        "ms": 1000 * (time.perf_counter() - start),
        "links_per_receiver": cost / len(problem.terminals),
        "optimum_per_receiver": optimum / len(problem.terminals),
        "optimal": cost <= optimum,
        "gap": cost / optimum - 1,
    }
    if isinstance(solver, Pearl):
        figures |= {key: links / optimum - 1 for key, links in _adaptation(solver, problem).items()}
        figures["context_gain"] = figures["gap_before_context"] - figures["gap_after_context"]
    return figures


def _adaptation(pearl: Pearl, problem: Problem) -> dict[str, int]:
    """Links used. The single episodes are counted as the policy chose them, before any pruning."""
    task = Task(problem, pearl.form)
    first, *_, last = pearl.play(task)
    links = {
        "gap_before_context": len(first.edges),
        "gap_after_context": len(last.edges),
        "gap_never_adapting": min(len(tree_of(episode)) for episode in pearl.play(task, adapt=False)),
    }
    # The order of the matrix's rows is a rule of its own, terminals first, which learning has to beat.
    if pearl.form == PAPER:
        episode = Episode(task)
        while not episode.is_done:
            episode.step(0)
        links["gap_of_first_row"] = len(episode.edges)
    return links


def _summary(trials: Sequence[dict[str, float]]) -> Row:
    columns = {key: [trial[key] for trial in trials] for key in trials[0]}
    margins = {f"{key}_margin": interval(columns[key]).margin for key in ("gap", "context_gain") if key in columns}
    means = {key: statistics.fmean(values) for key, values in columns.items()}
    return {"graphs": len(trials)} | means | margins | {"ms": statistics.median(columns["ms"])}
