"""The most that any policy could have earned from a run's requests, had it known them all in advance.

It is a linear programme that relaxes the real problem: a request may be admitted in part, CPU is pooled by tier,
bandwidth is one pool, and each request earns and takes what it would in its best imaginable embedding.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import shortest_path

from controller_apps.slicing.arrays import Floats
from controller_apps.slicing.demand import CPU_COST, Blueprint
from controller_apps.slicing.scenarios import Workload
from controller_apps.slicing.substrate import Substrate
from flowhelm.core.errors import SetupError

# A longer run is cut into periods that are bounded apart. That only relaxes it further, and takes linear time.
_REQUESTS_A_PERIOD = 20_000


def hindsight_bound(workload: Workload) -> float:
    """Profit over the measured span."""
    substrate = Substrate(*workload.network)
    core, edge = substrate.capacity("core"), substrate.capacity("edge")
    pools = np.array([core, edge, core + edge, substrate.graph.capacity.sum()])
    table = _best_cases(workload, substrate)
    table = table[(table[:, 2] > 0) & (table[:, 1] > workload.start)]
    starts, ends, profits = table[:, :3].T
    cuts = np.unique([workload.start, *starts[starts > workload.start][::_REQUESTS_A_PERIOD][1:], workload.end])
    total = 0.0
    for since, until in pairwise(cuts):
        runs = (starts < until) & (ends > since)
        # Slices that began earlier had to fit then too, which keeps the first period's bound tight.
        begins = starts[runs] if since == workload.start else np.maximum(starts[runs], since)
        earnings = profits[runs] * (np.minimum(ends[runs], until) - np.maximum(starts[runs], since))
        total += _most_profit(begins, ends[runs], earnings, table[runs, 3:], pools)
    return total


def _best_cases(workload: Workload, substrate: Substrate) -> Floats:
    """A row for each request: its start, end and profit a second, and the least that it takes of each pool."""
    graph = substrate.graph
    arcs: Any = sparse.csr_array((np.ones(len(graph.arc_node)), graph.arc_node, graph.first_arc), (len(graph.cpu),) * 2)

    @cache
    def hops_from(node: int) -> Floats:
        return shortest_path(arcs, unweighted=True, indices=node)

    @cache
    def least_cpu(blueprint: Blueprint) -> list[float]:
        """Its cost, and then how much must be core, must be edge, and there is in all."""
        cpu, is_allowed = blueprint.shape.cpu, blueprint.shape.tier_rank >= 0
        cost = cpu @ np.where(is_allowed, CPU_COST, np.inf).min(axis=1)
        return [cost, *(cpu @ ~is_allowed)[::-1], cpu.sum()]

    rows = []
    for time, demands in workload.windows:
        for demand in demands:
            (cpu_cost, *cpu), traffic = least_cpu(demand.blueprint), demand.traffic
            hops = hops_from(traffic.source)[traffic.destination] if traffic.source >= 0 else 0
            if (bandwidth := demand.blueprint.least_bandwidth + hops * traffic.rate) < np.inf:
                rows.append((time, time + demand.duration, demand.profit_at(cpu_cost, bandwidth), *cpu, bandwidth))
    return np.array(rows, np.float64).reshape(-1, 7)


def _most_profit(starts: Floats, ends: Floats, earnings: Floats, needs: Floats, pools: Floats) -> float:
    """Use only rises when a slice starts, so those are the moments at which each pool must hold out."""
    count, moments = len(starts), np.unique(starts)
    rows = np.concatenate([np.searchsorted(moments, starts), np.searchsorted(moments, ends)])
    signs = sparse.csr_array(
        (np.repeat([1.0, -1.0], count), (rows, np.tile(np.arange(count), 2))), (len(moments) + 1, count)
    )
    signs = signs[:-1]
    if np.array_equal(needs[:, 0] + needs[:, 1], needs[:, 2]):
        needs, pools = np.delete(needs, 2, axis=1), np.delete(pools, 2)  # The tiers' own limits imply the sum's.
    is_scarce = (np.cumsum(signs @ needs, axis=0) > pools).any(axis=0)
    if not is_scarce.any():
        return float(earnings.sum())
    # A variable for each pool's use at each moment leaves two entries for a request, however long it runs.
    units = needs[:, is_scarce].max(axis=0)
    changes = sparse.vstack([signs.multiply(need) for need in (needs[:, is_scarce] / units).T])
    steps = sparse.eye_array(len(moments), k=-1) - sparse.eye_array(len(moments))
    balance: Any = sparse.hstack([changes, sparse.block_diag([steps] * len(units))])
    limits = np.concatenate([np.ones(count), np.repeat(pools[is_scarce] / units, len(moments))])
    gains = np.concatenate([earnings / earnings.max(), np.zeros(balance.shape[0])])
    bounds = np.c_[np.zeros(len(limits)), limits]
    best = linprog(-gains, A_eq=balance, b_eq=np.zeros(balance.shape[0]), bounds=bounds, method="highs-ipm")
    if best.fun is None:
        raise SetupError(f"the solver found no bound: {best.message}")
    return float(-best.fun * earnings.max())
