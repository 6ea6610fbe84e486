"""The problem as an integer program, for HiGHS: one unit of flow to each terminal, along arcs that are paid for."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from controller_apps.multicast.steiner.graph import Graph, paths_to_terminals, tails_of
from controller_apps.multicast.steiner.problem import Floats, Ints
from controller_apps.multicast.steiner.structures import NONE

_MAX_FLOWS = 200_000
_FLOWS_PER_SECOND = 20_000  # With more, HiGHS is past the time limit before it first looks at the clock.
_MAX_COST_RATIO = 1e9  # Beyond it, HiGHS's tolerances would hide the cheapest edges.


def fits(graph: Graph, seconds: float) -> bool:
    paid = graph.costs[graph.costs > 0]
    is_small = np.count_nonzero(graph.is_terminal) * len(graph.heads) <= min(_MAX_FLOWS, _FLOWS_PER_SECOND * seconds)
    return bool(is_small and paid.size and paid.max() <= _MAX_COST_RATIO * paid.min())


def best_tree(
    graph: Graph, root: int, seconds: float, delays: Floats | None = None, limit: float = np.inf
) -> Ints | None:
    """None unless it is proved the best in time. The variables are the arcs, and then each terminal's flows."""
    nodes, count = len(graph.is_terminal), len(graph.heads)
    receivers = np.setdiff1d(np.flatnonzero(graph.is_terminal), root)
    each, arcs = sparse.eye_array(len(receivers)), sparse.eye_array(count)
    entering, leaving = (
        sparse.coo_array((np.ones(count), (ends, np.arange(count))), (nodes, count))
        for ends in (graph.heads, tails_of(graph))
    )
    demand = np.zeros((len(receivers), nodes))
    demand[:, root], demand[np.arange(len(receivers)), receivers] = -1, 1
    rows: list[tuple[list[Any], Any, Any]] = [  # Blocks of coefficients, with their lower and upper limits.
        ([entering, None], 0, np.arange(nodes) != root),
        ([None, sparse.kron(each, entering - leaving)], demand.ravel(), demand.ravel()),
        ([-sparse.vstack([arcs] * len(receivers)), sparse.kron(each, arcs)], -np.inf, np.zeros(len(receivers) * count)),
    ]
    if delays is not None:
        shares = np.minimum(delays[graph.edges] / limit, 2) if limit else 2.0 * (delays[graph.edges] > 0)
        rows.append(([None, sparse.kron(each, sparse.coo_array(shares[None]))], 0, np.ones(len(receivers))))
    lower = np.concatenate([np.broadcast_to(low, len(high)) for _, low, high in rows])
    upper = np.concatenate([high for *_, high in rows])
    costs = np.pad(graph.lengths / graph.costs[graph.costs > 0].min(), (0, len(receivers) * count))
    result = milp(
        costs * 1000,  # HiGHS also stops at an absolute gap, of 1e-6.
        constraints=LinearConstraint(sparse.block_array([blocks for blocks, *_ in rows], format="csr"), lower, upper),
        integrality=(np.arange(len(costs)) < count).astype(int),
        bounds=Bounds(0, 1),
        options={"time_limit": max(seconds, 1e-3), "mip_rel_gap": 0},
    )
    if not result.success or result.x is None:
        return None
    via, is_paid = np.full(nodes, NONE, np.int32), result.x[:count] > 0.5
    via[graph.heads[is_paid]] = graph.edges[is_paid]
    return paths_to_terminals(graph, via)
