"""Slice admission beside its baselines and the hindsight bound, on seeds that no training or tuning saw."""

import heapq
import time
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import fmean

import networkx as nx
import numpy as np
import typer

from benchmarks.table import Places, Row
from controller_apps.slicing.demand import TYPES, Blueprint
from controller_apps.slicing.evaluate import Trial, compare
from controller_apps.slicing.scenarios import Workload
from controller_apps.slicing.setups import Setup
from flowhelm.core.output import print_table
from flowhelm.learning.intervals import interval
from flowhelm.learning.options import Jobs

POLICIES = ("nr", "aar", "sara", "dsara", "compact", "default")
LOADS = (1, 3, 5, 7, 10, 20, 40, 100)
SIZES = (16, 32, 64)
_GRC_DAMPING, _GRC_PATHS = 0.85, 10


def main(seeds: int = 10, jobs: Jobs = None) -> None:
    for scenario in ("paper", "market"):
        _profits(scenario, range(seeds), jobs)
    _loads_and_sizes(range(min(seeds, 2)), jobs)
    _waxman(range(min(seeds, 3)))


def rows(_places: Places) -> Iterator[Row]:
    for scenario in ("paper", "market"):
        ours, theirs = compare(Trial(Setup.of(scenario), ["default", "dsara"], {}), [20], range(2), jobs=1)
        shares = [100 * result.figures["share_of_bound"].mean for result in (ours, theirs)]
        yield Row("slices: profit", "Python", f"{scenario}, 2 seeds", shares[0], "% of bound", "DSARA", shares[1], True)
    setup, peer = Setup.of("waxman"), "GRC on networkx"
    (ours,) = compare(Trial(setup, ["default"], {}), [None], [0], jobs=1)
    accepted, milliseconds = _play_grc(setup.workload(None, 0, "test"))
    share = 100 * ours.figures["acceptance"].mean
    yield Row("slices: accepted", "Python", "waxman", share, "%", peer, 100 * accepted, more_is_better=True)
    yield Row("slices: embed one", "Python", "waxman", ours.figures["embed_ms"].mean, "ms", peer, milliseconds)


def _profits(scenario: str, seeds: range, jobs: int | None) -> None:
    setup = Setup.of(scenario)
    results = compare(Trial(setup, POLICIES, {}), [20], seeds, jobs)
    (floored,) = compare(Trial(setup, ["default"], {"mmtc": 0.3}), [20], seeds, jobs)
    lines = [
        (
            policy,
            f"{figures['profit']:,.0f}",
            f"{figures['profit'].mean / results[0].figures['profit'].mean - 1:+.1%}",
            f"{figures['share_of_bound']:.1%}",
            f"{figures['utilisation'].mean:.1%}",
            *(f"{figures[f'{kind}.acceptance'].mean:.1%}" for kind in TYPES),
        )
        for policy, _, _, figures in (*results, floored._replace(policy="default, mmtc=30%"))
    ]
    print_table([f"{scenario}, rate 20", "profit", "over nr", "of bound", "utilisation", *TYPES], lines)
    print()


def _loads_and_sizes(seeds: range, jobs: int | None) -> None:
    lines = []
    for size in SIZES:
        results = compare(Trial(Setup.of(nodes=size, windows=150), ["dsara", "default"], {}), LOADS, seeds, jobs)
        for policy in ("dsara", "default"):
            shares = (result.figures["share_of_bound"].mean for result in results if result.policy == policy)
            lines.append([size, policy, *(f"{share:.1%}" for share in shares)])
    print_table(["nodes", "of bound, at rate", *map(str, LOADS)], lines)
    print()


def _waxman(seeds: range) -> None:
    """In one process, since it compares times."""
    setup, lines = Setup.of("waxman"), []
    for policy, rate, _, figures in compare(Trial(setup, ["nr", "default"], {}), [0.04, 0.16], seeds, jobs=1):
        lines.append([rate, policy, f"{figures['acceptance']:.1%}", f"{figures['embed_ms'].mean:.3f}"])
    accepted, milliseconds = zip(*(_play_grc(setup.workload(None, seed, "test")) for seed in seeds), strict=True)
    lines.insert(0, [0.04, "GRC on networkx", f"{interval(accepted):.1%}", f"{fmean(milliseconds):.3f}"])
    print_table(["waxman, rate", "policy", "accepted", "ms a request"], lines)


def _play_grc(workload: Workload) -> tuple[float, float]:
    """The share accepted, and the time for a request."""
    network = nx.Graph((*link.ends, {"free": link.capacity}) for link in workload.network.links)
    nx.set_node_attributes(network, {n: node.cpu for n, node in enumerate(workload.network.nodes)}, "free")
    running: list[tuple[float, int, list[tuple[dict[str, float], float]]]] = []
    outcomes, seconds = [], []
    for now, demands in workload.windows:
        while running and running[0][0] <= now:
            _give_back(heapq.heappop(running)[2])
        for demand in demands:
            start, taken = time.perf_counter(), []
            if is_placed := _embed_by_grc(network, demand.blueprint, taken):
                heapq.heappush(running, (now + demand.duration, len(seconds), taken))
            else:
                _give_back(taken)
            seconds.append(time.perf_counter() - start)
            outcomes += [is_placed] * (now >= workload.start)
    return fmean(outcomes), 1000 * fmean(seconds)


def _give_back(taken: list[tuple[dict[str, float], float]]) -> None:
    for resource, amount in taken:
        resource["free"] += amount


def _embed_by_grc(network: nx.Graph, blueprint: Blueprint, taken: list[tuple[dict[str, float], float]]) -> bool:
    """Pairs functions and nodes by global resource capacity, and gives each link one of its shortest paths."""

    def take(resources: list[dict[str, float]], amount: float) -> bool:
        if fits := all(resource["free"] >= amount for resource in resources):
            for resource in resources:
                resource["free"] -= amount
                taken.append((resource, amount))
        return fits

    request = nx.Graph((one, other, {"free": rate}) for one, other, rate in blueprint.links)
    nx.set_node_attributes(request, {part.name: part.cpu for part in blueprint.parts}, "free")
    nodes, places = _rank(network), {}
    for function in _rank(request):
        places[function] = next((n for n in nodes if take([network.nodes[n]], request.nodes[function]["free"])), None)
        if places[function] is None:
            return False
        nodes.remove(places[function])
    for one, other, rate in blueprint.links:
        paths = islice(nx.shortest_simple_paths(network, places[one], places[other]), _GRC_PATHS)
        if not any(take([network.edges[hop] for hop in pairwise(path)], rate) for path in paths):
            return False
    return True


def _rank(graph: nx.Graph) -> list[object]:
    nodes, bandwidth = list(graph), nx.to_numpy_array(graph, weight="free")
    cpu = np.array([graph.nodes[node]["free"] for node in nodes], float)
    spread = np.eye(len(nodes)) - _GRC_DAMPING * bandwidth / bandwidth.sum(axis=0).clip(1)
    return [nodes[number] for number in np.argsort(-np.linalg.solve(spread, cpu))]


if __name__ == "__main__":
    typer.run(main)
