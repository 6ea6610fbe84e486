"""The tree solvers beside rustworkx and networkx, on instances with proven optima.

FOLDER has STP or PACE files and an `optima.csv` with the columns instance, optimum and proven. The solvers were
tuned on the first, third, fifth... proven row, so the figures are for the others. Each contender starts from its own
kind of graph, already in memory. Flowhelm's time includes the check of its tree.
"""

import csv
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import networkx as nx
import typer

from benchmarks.table import Places, Row, peer
from controller_apps.multicast import policies
from controller_apps.multicast.steiner.instances import Wishes, load_instance
from controller_apps.multicast.steiner.problem import Problem
from flowhelm.core.errors import RefusedError
from flowhelm.core.output import note, print_table
from flowhelm.core.progress import progress

_REPEATS = 5
_QUICK = 0.01  # Seconds. A run that takes longer is not repeated.

Run = Callable[[], float]  # Gives the tree's cost.


class Results(NamedTuple):
    gaps: tuple[float, ...]
    times: tuple[float, ...]


def _weighted_edges(problem: Problem) -> list[tuple[int, int, float]]:
    return list(zip(*problem.ends.T.tolist(), problem.costs.tolist(), strict=True))


def _rustworkx(problem: Problem) -> Run:
    rustworkx = peer("rustworkx")
    graph, terminals = rustworkx.PyGraph(), [problem.source, *problem.terminals.tolist()]
    graph.add_nodes_from(range(problem.nodes))
    graph.add_edges_from(_weighted_edges(problem))
    return lambda: sum(rustworkx.steiner_tree(graph, terminals, float).edges())


def _networkx(problem: Problem) -> Run:
    graph, terminals = nx.Graph(), [problem.source, *problem.terminals.tolist()]
    graph.add_weighted_edges_from(_weighted_edges(problem))
    return lambda: nx.approximation.steiner_tree(graph, terminals, method="mehlhorn").size("weight")


def _flowhelm(name: str, seconds: float, problem: Problem) -> Run:
    solver = policies.load(name)
    return lambda: policies.solve(problem, solver, seconds).cost


def _measure(run: Run) -> tuple[float, float]:
    times: list[float] = []
    while not times or (len(times) < _REPEATS and times[0] < _QUICK):
        start = time.perf_counter()
        cost = run()
        times.append(time.perf_counter() - start)
    return cost, statistics.median(times)


def results_of(folder: Path, names: Sequence[str], seconds: float, which: slice) -> dict[str, Results]:
    """On that slice of the proven instances."""
    peers = {"rustworkx": _rustworkx, "networkx": _networkx}
    with (folder / "optima.csv").open() as file:
        proven = [row for row in csv.DictReader(file) if row["proven"] == "true"][which]
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    with progress("solving", len(proven), "instances") as bar:
        for row in proven:
            problem = load_instance(str(folder / row["instance"]), Wishes()).problem
            for name in names:
                try:
                    cost, took = _measure(peers.get(name, partial(_flowhelm, name, seconds))(problem))
                    results[name].append((cost / float(row["optimum"]) - 1, took))
                except RefusedError as refusal:
                    note(f"{row['instance']}: {refusal}")
            bar.update()
    return {name: Results(*zip(*found, strict=True)) for name, found in results.items() if found}


def rows(places: Places) -> Iterator[Row]:
    folder = places.find("steiner/optima.csv")[0].parent
    results = results_of(folder, ["rustworkx", "networkx", "fast", "default"], 1, slice(1, None, 14))
    given = f"{len(results['fast'].gaps)} SteinLib and PACE instances"
    times = {name: 1000 * statistics.median(found.times) for name, found in results.items()}
    gaps = {name: 100 * statistics.fmean(found.gaps) for name, found in results.items()}
    for name in "rustworkx", "networkx":
        yield Row("trees: median time of fast", "Python", given, times["fast"], "ms", name, times[name])
    best = min("rustworkx", "networkx", key=gaps.get)
    for name in "fast", "default":
        yield Row(f"trees: mean gap of {name}", "Python", given, gaps[name], "%", best, gaps[best])


def main(
    folder: Path,
    solver: Annotated[list[str] | None, typer.Option(help="Repeat it. Any solver, rustworkx or networkx.")] = None,
    time_limit: float = 1.0,
    tuning_half: bool = False,
) -> None:
    names = solver or ["rustworkx", "networkx", "spt", "fast", "default"]
    results = results_of(folder, names, time_limit, slice(not tuning_half, None, 2))
    print_table(
        ["solver", "instances", "mean gap", "worst gap", "optimal", "median ms", "mean ms", "worst ms"],
        ([name, *_summary(*found)] for name, found in results.items()),
    )


def _summary(gaps: tuple[float, ...], times: tuple[float, ...]) -> list[object]:
    spread = (f"{1000 * measure(times):.2f}" for measure in (statistics.median, statistics.fmean, max))
    return [len(gaps), f"{statistics.fmean(gaps):.3%}", f"{max(gaps):.2%}", gaps.count(0), *spread]


if __name__ == "__main__":
    typer.run(main)
