"""The ways to get from one good tree to another, on one reduced graph."""

import time
from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.construction import grow, span, spanning_tree
from controller_apps.multicast.steiner.graph import Graph, nodes_of, regions_of, with_costs
from controller_apps.multicast.steiner.key_paths import REAL_GAIN, exchange
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints
from controller_apps.multicast.steiner.toggling import toggle

_OFF_THE_GUIDE = 1000  # How much dearer an edge seems for not being one to follow.
_HOT, _COLD = 0.3, 0.03  # In units of the tree's median edge.
# Between looks at the clock.
_LONGEST_STRETCH = 0.004
_TOGGLES_AT_ONCE = 5000


class Found(NamedTuple):
    cost: float
    edges: Ints


class Moves:
    def __init__(self, graph: Graph, random: np.random.Generator, deadline: float) -> None:
        self._graph, self._random, self._deadline = graph, random, deadline
        self.terminals = np.flatnonzero(graph.is_terminal)
        self._others = np.flatnonzero(~graph.is_terminal).astype(np.int32)

    def any_terminal(self) -> int:
        return int(self.terminals[int(self._random.random() * len(self.terminals))])

    def spanning(self, chosen: Flags) -> Found:
        return self.priced(span(self._graph, chosen, self.any_terminal()))

    def priced(self, edges: Ints) -> Found:
        return Found(float(self._graph.costs.take(edges).sum()), edges)

    def along(self, guide: Ints | Flags) -> Found:
        """Takahashi and Matsuyama's tree, which keeps to the guide's edges where it can."""
        costs = self._graph.costs * _OFF_THE_GUIDE
        costs[guide] = self._graph.costs[guide]
        return self.spanning(grow(with_costs(self._graph, costs), self.any_terminal()))

    def perturbed(self) -> Found:
        """A tree that is good under noisy costs, as in the multistart of Pajor, Uchoa and Werneck.

        The noise is on each edge or each node. It makes most a little dearer, and a few much cheaper.
        """
        graph, random, nodes = self._graph, self._random, len(self._graph.is_terminal)
        by_node, rare = random.random() < 0.5, np.log2(nodes) / nodes
        noise = random.random(nodes if by_node else len(graph.costs))
        noise = np.where(noise < rare, noise / rare, 1 + noise * random.uniform(0.25, 1))
        costs = graph.costs * (noise.take(graph.ends[:, 0]) + noise.take(graph.ends[:, 1]) if by_node else noise)
        noisy, root = with_costs(graph, costs), self.any_terminal()
        chosen = grow(noisy, root)
        if time.perf_counter() < self._deadline:
            chosen = exchange(noisy, span(noisy, chosen, root), root)
        return self.spanning(chosen)

    def polished(self, tree: Found) -> Found:
        """Exchanges key paths and toggles nodes by turns, until neither gains."""
        failures, toggles = 0, False
        while failures < 2 and time.perf_counter() < self._deadline:
            if toggles:
                chosen = self._toggle_each(nodes_of(self._graph, tree.edges))
            else:
                chosen = exchange(self._graph, tree.edges, self.any_terminal())
            changed = self.spanning(chosen)
            failures, toggles = 0 if changed.cost < tree.cost * REAL_GAIN else failures + 1, not toggles
            if changed.cost <= tree.cost:
                tree = changed
        return tree

    def annealed(self, tree: Found, seconds: float) -> Found:
        """Crosses the plateaus of graphs whose edges cost much the same, where a descent soon stops."""
        chosen, scale = nodes_of(self._graph, tree.edges), np.median(self._graph.costs.take(tree.edges))
        start, steps = time.perf_counter(), 500
        while len(self._others) and (now := time.perf_counter()) < min(start + seconds, self._deadline):
            temperature = scale * _HOT * (_COLD / _HOT) ** ((now - start) / seconds)
            order = self._others.take(self._random.integers(len(self._others), size=steps))
            lowest, chosen = self._toggle(chosen, order, self._random.exponential(temperature, steps))
            if (met := self.spanning(lowest)).cost <= tree.cost:
                tree = met
            if time.perf_counter() - now < min(seconds / 40, _LONGEST_STRETCH):
                steps *= 2
        return tree

    def window(self, terminals: int) -> Flags:
        """The edges around a random terminal, as far out as that many others."""
        distance = regions_of(self._graph, self.any_terminal()).distance
        is_inside: Flags = distance <= np.partition(distance.take(self.terminals), terminals)[terminals]
        return is_inside.take(self._graph.ends[:, 0]) & is_inside.take(self._graph.ends[:, 1])

    def _toggle_each(self, chosen: Flags) -> Flags:
        for start in range(0, len(self._others), _TOGGLES_AT_ONCE):
            if time.perf_counter() < self._deadline:
                order = self._others[start : start + _TOGGLES_AT_ONCE]
                chosen, _ = self._toggle(chosen, order, np.zeros(len(order)))
        return chosen

    def _toggle(self, chosen: Flags, order: Ints, allowances: Floats) -> tuple[Flags, Flags]:
        root = self.any_terminal()
        return toggle(self._graph, spanning_tree(self._graph, chosen, root), root, order, allowances)
