"""The search behind `default`. It reduces the graph, and then shares its time among four kinds of work.

Bounding drops the edges that no better tree has, and may prove the best tree optimal. Breeding solves the union of a
few good trees, and reworking solves one neighbourhood of the best: each is a brief search of its own, on a graph that
reduces to very little. Annealing serves the graphs that defeat those. Whichever has been finding better trees gets
more of the time.
"""

import time
from collections.abc import Callable

import numpy as np

from controller_apps.multicast.steiner import subsets
from controller_apps.multicast.steiner.bounds import dual_ascent
from controller_apps.multicast.steiner.graph import Graph, nodes_of
from controller_apps.multicast.steiner.key_paths import REAL_GAIN
from controller_apps.multicast.steiner.moves import Found, Moves
from controller_apps.multicast.steiner.problem import EXACT_SUMS, Flags, Ints
from controller_apps.multicast.steiner.reductions import Reduction

_POOL = 12
_BRIEF_ROUNDS = 2
_WINDOW_TERMINALS = 10, 40
_WORTH_REDUCING = 0.03  # Of the edges.

# Each kind of work returns the share of the time that it asks for.
_EAGER, _STEADY, _MODEST, _IDLE = 3.0, 0.5, 0.15, 0.01


class Search:
    """`best` is in the edges of the graph that was given. The pool is in those of `reduction.graph`."""

    def __init__(
        self,
        graph: Graph,
        random: np.random.Generator,
        deadline: float,
        dropped: Flags | bool = False,
        fixed: Flags | bool = False,
    ) -> None:
        self._started, self._deadline, self._random = time.perf_counter(), deadline, random
        self._has_whole_costs = np.array_equal(graph.costs, np.floor(graph.costs))
        self.best, self.lower_bound = Found(np.inf, graph.edges[:0]), 0.0
        self._adopt(Reduction.of(graph, self._started + self._seconds_left / 3, dropped, fixed))

    @property
    def is_proven(self) -> bool:
        return self.lower_bound >= self.best.cost

    def run(self, until: float = np.inf) -> None:
        """Goes on to the deadline, to a proof, or to an earlier time."""
        if self._finish():
            return
        self._keep(self._moves.polished(self._moves.along(self._graph.edges[:0])))
        rewards = {self._bound_and_follow: 0.0, self._breed: 0.5, self._rework: 0.5, self._anneal: 2.0}
        asked, earned, spent = (dict.fromkeys(rewards, start) for start in (_STEADY, 0.0, 0.0))
        spent[self._anneal] = spent[self._rework] = time.perf_counter() - self._started
        while (now := time.perf_counter()) < min(until, self._deadline) and not self.is_proven and not self._finish():
            work: Callable[[], float] = min(rewards, key=lambda work: spent[work] / (asked[work] + earned[work]))
            before, asked[work] = self.best.cost, work()
            spent[work] += time.perf_counter() - now
            if self.best.cost < before:
                earned = {other: 0.7 * share + rewards[other] * (other == work) for other, share in earned.items()}

    def run_briefly(self, guide: Ints) -> None:
        if self._finish():
            return
        self._keep(self._moves.polished(self._moves.along(self.reduction.remains(guide))))
        for _ in range(_BRIEF_ROUNDS):
            if self.is_proven or self._seconds_left <= 0 or self._finish():
                return
            self._bound()
            if not self._drop_needless() and not self.is_proven:
                self._keep(self._moves.polished(self._moves.perturbed()))

    def offer(self, edges: Ints, is_optimal: bool) -> None:
        """Takes a tree of the reduced graph."""
        self._keep(self._moves.priced(edges))
        if is_optimal:
            self.lower_bound = self.best.cost

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    @property
    def _to_beat(self) -> float:
        """The most that a better tree could cost."""
        cost = self.best.cost
        return cost - 1 if self._has_whole_costs and cost < EXACT_SUMS else cost * REAL_GAIN

    def _adopt(self, reduction: Reduction) -> None:
        self.reduction, self._graph = reduction, reduction.graph
        self._moves = Moves(self._graph, self._random, self._deadline)
        self._bound_with_edge = np.zeros(len(self._graph.costs))
        self._pool: list[Found] = []

    def _finish(self) -> bool:
        """Solves what is left exactly, once that takes no longer than the search has so far."""
        affordable = min(self._seconds_left / 3, subsets.MOMENT + time.perf_counter() - self._started)
        if len(self._graph.costs) and subsets.seconds_needed(self._graph) > affordable:
            return False
        self.offer(subsets.best_tree(self._graph), is_optimal=True)
        return True

    def _keep(self, tree: Found) -> None:
        """A full pool gives up, of the trees that are no better, the one most like the new one."""
        if (cost := tree.cost + self.reduction.fixed_cost) <= self.best.cost:
            self.best = Found(cost, self.reduction.lift(tree.edges))
        if self.lower_bound > self._to_beat:
            self.lower_bound = self.best.cost
        pool, is_in = self._pool, self._marked(tree.edges)
        apart = [len(tree.edges) + len(other.edges) - 2 * np.count_nonzero(is_in.take(other.edges)) for other in pool]
        no_better = [index for index, other in enumerate(pool) if other.cost >= tree.cost]
        if all(apart) and (len(pool) < _POOL or no_better):
            if len(pool) == _POOL:
                del pool[min(no_better, key=lambda index: int(apart[index]))]
            self._pool = sorted([tree, *pool], key=lambda found: found.cost)

    def _marked(self, edges: Ints) -> Flags:
        marks = np.zeros(len(self._graph.costs), np.bool_)
        marks[edges] = True
        return marks

    def _best_within(self, allowed: Flags, guide: Found, fixed: Flags | bool = False) -> Found:
        inner = Search(self._graph, self._random, self._deadline, ~allowed, fixed)
        inner.run_briefly(guide.edges)
        return self._moves.spanning(nodes_of(self._graph, inner.best.edges))

    def _bound(self) -> Flags | None:
        """Raises the bounds, and tries a tree on the edges that they favour, which it gives if there was time."""
        bounds = dual_ascent(self._graph, self._moves.any_terminal(), self._seconds_left / 6)
        self.lower_bound = max(self.lower_bound, self.reduction.fixed_cost + bounds.overall)
        self._bound_with_edge = np.maximum(self._bound_with_edge, self.reduction.fixed_cost + bounds.with_edge)
        if self.lower_bound > self._to_beat:
            self.lower_bound = self.best.cost
        if self.is_proven or not bounds.is_complete:
            return None
        favoured = bounds.with_edge <= bounds.overall
        self._keep(tree := self._moves.polished(self._moves.along(favoured)))
        return favoured | self._marked(tree.edges)

    def _drop_needless(self) -> bool:
        # One tree's edges stay, so that the graph holds together.
        needless = (self._bound_with_edge > self._to_beat) & ~self._marked(self._pool[0].edges)
        if self.is_proven or self._seconds_left <= 0 or needless.mean() <= _WORTH_REDUCING:
            return False
        step, survivors = Reduction.of(self._graph, self._deadline, needless), self._pool[: _POOL // 3]
        self._adopt(self.reduction.then(step))
        for tree in survivors:
            self._keep(self._moves.along(step.remains(tree.edges)))
        return True

    def _bound_and_follow(self) -> float:
        favoured = self._bound()
        if favoured is not None and not self.is_proven and favoured.mean() < 0.7 and self._seconds_left > 0:
            best = self._pool[0]
            self._keep(self._moves.polished(self._best_within(favoured | self._marked(best.edges), best)))
        return _EAGER if self._drop_needless() else _IDLE if favoured is None else _MODEST

    def _breed(self) -> float:
        parents = [self._pool[index] for index in self._random.permutation(len(self._pool))[:2]]
        if len(self._pool) < _POOL or self._random.random() < 0.3:
            parents.append(self._pool[0])
        parents.append(self._moves.polished(self._moves.perturbed()))
        self._keep(parents[-1])
        if self._seconds_left > 0:
            uses = np.bincount(np.concatenate([tree.edges for tree in parents]), minlength=len(self._graph.costs))
            fixed = uses == len(parents) if self._random.random() < 0.5 else False
            child = self._best_within(uses > 0, min(parents, key=lambda tree: tree.cost), fixed)
            self._keep(self._moves.polished(child))
        return _STEADY

    def _rework(self) -> float:
        fewest, most = _WINDOW_TERMINALS
        most = min(most, len(self._moves.terminals) // 2)
        if most < fewest:
            return _IDLE
        best, inside = self._pool[0], self._moves.window(int(fewest * (most / fewest) ** self._random.random()))
        in_tree = self._marked(best.edges)
        if (tree := self._best_within(inside | in_tree, best, in_tree & ~inside)).cost <= best.cost:
            del self._pool[0]  # Or the pool would fill with one tree's near twins.
            self._keep(tree)
        return _STEADY

    def _anneal(self) -> float:
        seconds = min(0.01 + (time.perf_counter() - self._started) / 2, 0.9 * self._seconds_left)
        self._keep(self._moves.polished(self._moves.annealed(self._pool[0], seconds)))
        return _MODEST
