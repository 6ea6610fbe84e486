"""What a solver is asked, what it answers, and the check of its answer. Nothing here is compiled."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowhelm.core.errors import InputError, RefusedError

MAX_NODES = 5_000_000
MAX_WEIGHT = 1e100  # Sums stay finite.
EXACT_SUMS = 2**52  # Below it, floats add whole numbers without rounding.
_ROUNDING = 1e-9

Ints = NDArray[np.int32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Pairs = np.ndarray[tuple[int, int], np.dtype[np.int32]]


class BadTreeError(RefusedError):
    """A solver's answer that is no tree from the source to all terminals."""


class Problem(NamedTuple):
    """An undirected graph, whose nodes and edges are numbered from 0. Edges may be parallel. Make one with `of`."""

    nodes: int
    ends: Pairs
    costs: Floats
    source: int
    terminals: Ints  # Sorted, each once, and without the source.
    delays: Floats
    max_delay: float | None  # From the source to each terminal.

    @classmethod
    def of(
        cls,
        nodes: int,
        ends: ArrayLike,
        costs: ArrayLike,
        source: int,
        terminals: Iterable[int],
        delays: ArrayLike | None = None,
        max_delay: float | None = None,
    ) -> Self:
        """Checks all that the compiled code relies on."""
        if not 0 < nodes <= MAX_NODES:
            raise InputError(f"a graph has from 1 to {MAX_NODES:,} nodes, not {nodes:,}")
        pairs = np.asarray(ends, np.int64).reshape(-1, 2)
        receivers = np.array(sorted(set(terminals) - {source}), np.int64)
        for named in (pairs, receivers, np.array([source])):
            if (strays := named[(named < 0) | (named >= nodes)]).size:
                raise InputError(f"there is no node {strays[0]}: they are numbered from 0 to {nodes - 1}")
        if max_delay is not None and not max_delay >= 0:
            raise InputError(f"a delay bound cannot be {max_delay}")
        return cls(
            nodes,
            pairs.astype(np.int32, order="C"),
            _checked_weights("cost", costs, len(pairs)),
            int(source),
            receivers.astype(np.int32),
            np.zeros(len(pairs)) if delays is None else _checked_weights("delay", delays, len(pairs)),
            max_delay,
        )

    @property
    def delay_limit(self) -> float:
        """The bound, with room for the rounding in a sum that meets it exactly."""
        return math.inf if self.max_delay is None else self.max_delay * (1 + _ROUNDING)

    def without(self, terminals: Iterable[int]) -> Self:
        return self._replace(terminals=self.terminals[~np.isin(self.terminals, list(terminals))])


class Answer(NamedTuple):
    """What a solver may return in place of bare edges, if it knows that no tree is cheaper than `lower_bound`.

    An infinite bound says that this tree is the best.
    """

    edges: Ints
    lower_bound: float


Reply = Iterable[int] | Answer
Solver = Callable[[Problem, float], Reply]  # Gets the seconds that it may take.


class Tree(NamedTuple):
    hops: list[tuple[int, int, int]]  # Parent, edge and child. Each parent is the source or an earlier child.
    cost: float
    delay: float  # To the farthest terminal.
    lower_bound: float = 0.0

    @property
    def edges(self) -> list[int]:
        return [edge for _, edge, _ in self.hops]

    @property
    def is_optimal(self) -> bool:
        return self.cost <= self.lower_bound


def verify(problem: Problem, edges: Iterable[int]) -> Tree:
    """Raises BadTreeError unless the edges are one tree that joins the source to each terminal within the bound."""
    tree = orient(problem, edges)
    if tree.delay > problem.delay_limit:
        raise BadTreeError(f"the tree's delay is {tree.delay:g}, over the bound of {problem.max_delay:g}")
    return tree


def orient(problem: Problem, edges: Iterable[int]) -> Tree:
    """Turns the edges away from the source, and checks all but the delay bound."""
    chosen = _checked_edges(problem, edges)
    ends = problem.ends.take(chosen, axis=0)
    degrees = np.bincount(ends.ravel(), minlength=problem.nodes)
    degrees[problem.source] += 2  # It is never a leaf.
    hops = _peel(chosen, ends, degrees)
    if len(hops) < len(chosen):
        raise BadTreeError("the tree has a cycle")
    if np.count_nonzero(degrees) > len(chosen) + 1:
        raise BadTreeError("the tree has edges that are not joined to the source")
    if not (reached := degrees.take(problem.terminals)).all():
        raise BadTreeError(f"the tree does not reach terminal {problem.terminals[reached.argmin()]}")
    return Tree(hops, math.fsum(problem.costs.take(chosen).tolist()), _delay(problem, chosen, hops))


def _peel(chosen: NDArray[np.intp], ends: Pairs, degrees: NDArray[np.intp]) -> list[tuple[int, int, int]]:
    """Takes off leaf after leaf, which leaves only cycles. A node's sum of its edges' places names its last one."""
    sums = np.bincount(ends.ravel(), np.arange(2 * len(chosen)) >> 1, len(degrees)).astype(np.intp).tolist()
    left, numbers, end_sums, hops = degrees.tolist(), chosen.tolist(), (ends[:, 0] + ends[:, 1]).tolist(), []
    for leaf in (degrees == 1).nonzero()[0].tolist():
        while left[leaf] == 1:
            place = sums[leaf]
            parent = end_sums[place] - leaf
            hops.append((parent, numbers[place], leaf))
            left[leaf] = 0
            left[parent] -= 1
            sums[parent] -= place
            leaf = parent
    return hops[::-1]


def _delay(problem: Problem, chosen: NDArray[np.intp], hops: list[tuple[int, int, int]]) -> float:
    if not (delays := problem.delays.take(chosen)).any():
        return 0.0
    delay_of, arrival = dict(zip(chosen.tolist(), delays.tolist(), strict=True)), {problem.source: 0.0}
    for parent, edge, child in hops:
        arrival[child] = arrival[parent] + delay_of[edge]
    return max((arrival[terminal] for terminal in problem.terminals.tolist()), default=0.0)


def _checked_edges(problem: Problem, edges: Iterable[int]) -> NDArray[np.intp]:
    try:
        chosen = edges if isinstance(edges, np.ndarray) else np.array(list(edges))
    except (TypeError, ValueError):
        raise BadTreeError("the answer is not a list of edge numbers") from None
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise BadTreeError("the answer is not a list of edge numbers")
    if (strays := chosen[(chosen < 0) | (chosen >= len(problem.costs))]).size:
        raise BadTreeError(f"there is no edge {strays[0]}")
    return chosen.astype(np.intp)


def _checked_weights(what: str, given: ArrayLike, edges: int) -> Floats:
    weights = np.array(given, np.float64)
    if weights.shape != (edges,):
        raise InputError(f"{edges} edges need as many {what}s, not {weights.size}")
    if (strays := np.flatnonzero(~((weights >= 0) & (weights <= MAX_WEIGHT)))).size:
        raise InputError(f"edge {strays[0]} has the {what} {weights[strays[0]]:g}: expected 0 to {MAX_WEIGHT:g}")
    return weights
