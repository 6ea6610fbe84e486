"""The decision process, the same in training and in use: a tree grows from the source, one link at a time.

An action names a node next to the tree, which joins by its cheapest link. The reward is what the step saves against
an estimate of the cost that remains, so an episode's rewards add up to a constant less the cost of its tree.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller_apps.multicast.pearl.features import describe
from controller_apps.multicast.pearl.forms import PAPER, PAPER_NODES, Form
from controller_apps.multicast.steiner.graph import graph_of, regions_of, tails_of, with_costs
from controller_apps.multicast.steiner.problem import Problem
from flowhelm.core.errors import RefusedError

MAX_TABLE = 20_000_000  # Nodes times terminals.

Singles = NDArray[np.float32]


class Task:
    """A network and a group, whose terminals can all be reached."""

    def __init__(self, problem: Problem, form: Form) -> None:
        if form == PAPER and problem.nodes > PAPER_NODES:
            raise RefusedError(f"the paper's form takes {PAPER_NODES} nodes at most, not {problem.nodes}: use pearl")
        if problem.nodes * len(problem.terminals) > MAX_TABLE:
            raise RefusedError(f"pearl takes at most {MAX_TABLE:,} nodes times terminals: use the default solver")
        self.problem, self.form, graph = problem, form, graph_of(problem)
        table = np.empty((problem.nodes, len(problem.terminals)))
        for column, terminal in enumerate(problem.terminals):
            table[:, column] = regions_of(graph, terminal).distance
        to_source, in_tree = regions_of(graph, problem.source).distance, np.arange(problem.nodes) == problem.source
        _, estimate = describe(graph, table.ravel(), problem.terminals, in_tree, to_source, to_source)
        unit = estimate / len(problem.terminals) if estimate else 1.0
        self.graph, self.table = with_costs(graph, problem.costs / unit), table.ravel() / unit

        # What the network takes beside the nodes. Cheap links count for more in a node's mean of its neighbours.
        tails, heads = tails_of(graph).astype(np.int64), graph.heads.astype(np.int64)
        nearness = 1 / (0.25 + self.graph.lengths)
        weights = (nearness / np.bincount(tails, nearness)[tails]).astype(np.float32)
        self.links: tuple[NDArray[Any], ...] = () if form == PAPER else (tails, heads, weights)
        if form == PAPER:
            self.adjacency = np.zeros((PAPER_NODES, PAPER_NODES), np.float32)
            self.adjacency[tails, heads] = tails != heads


class Episode:
    """`state` has a row for each node, and `allowed` says which rows an action may name."""

    def __init__(self, task: Task) -> None:
        self.task, nodes = task, task.problem.nodes
        self.edges: list[int] = []
        self.context: list[Singles] = []
        self.in_tree, self._link, self._link_edge = np.zeros(nodes, np.bool_), np.full(nodes, np.inf), [0] * nodes
        self._waiting = len(task.problem.terminals)
        self._join(task.problem.source)

    @property
    def is_done(self) -> bool:
        return not self._waiting

    def step(self, action: int) -> float:
        node, before, remaining, row = self._order[action], self._summary, self._remaining, self.state[action]
        cost = self._link[node]
        self.edges.append(self._link_edge[node])
        self._waiting -= int(self.task.graph.is_terminal[node])
        self._join(node)
        reward = float(np.clip(remaining - self._remaining - cost, -10, 10))
        self.context.append(np.concatenate([before, row, [reward], self._summary], dtype=np.float32))
        return reward

    def _join(self, node: int) -> None:
        task, graph, link = self.task, self.task.graph, self._link
        self.in_tree[node], link[node] = True, np.inf
        for arc in range(graph.first[node], graph.first[node + 1]):
            if not self.in_tree[head := graph.heads[arc]] and graph.lengths[arc] < link[head]:
                link[head], self._link_edge[head] = graph.lengths[arc], int(graph.edges[arc])
        to_tree = regions_of(graph, self.in_tree).distance
        rows, self._remaining = describe(graph, task.table, task.problem.terminals, self.in_tree, to_tree, link)
        if task.form == PAPER:
            self._show_matrix()
        else:
            self.state: Singles = rows.reshape(len(link), -1).astype(np.float32)
            self.allowed, self._order, self._summary = link < np.inf, np.arange(len(link)), self.state.mean(axis=0)

    def _show_matrix(self) -> None:
        """Nodes are sorted by their part, or the network would have to learn each case in every numbering."""
        nodes, marks, allowed = len(self._link), np.zeros(PAPER_NODES, np.float32), np.zeros(PAPER_NODES, np.bool_)
        marks[:nodes], allowed[:nodes] = 2 * self.in_tree - self.task.graph.is_terminal.astype(int), self._link < np.inf
        marks, adjacency = marks.clip(max=1), self.task.adjacency
        self._order = np.lexsort([marks, ~allowed])
        self.state = (adjacency + np.diag(marks)).take(self._order, 0).take(self._order, 1)
        self.allowed, self._summary = allowed[self._order], self.state.ravel()
