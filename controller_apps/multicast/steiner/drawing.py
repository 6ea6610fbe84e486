"""Draws a tree over its graph."""

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from controller_apps.multicast.steiner.graph import graph_of, joined_to, regions_of
from controller_apps.multicast.steiner.instances import Instance
from controller_apps.multicast.steiner.problem import Flags, Floats, Problem, Tree

_MOST_LABELLED = 60
_MOST_FOR_SPRINGS = 150
_MOST_EDGES_BEHIND = 30_000
_PIVOTS = 20


def draw_tree(axes: Axes, instance: Instance, tree: Tree, title: str) -> None:
    """Shows the part of the graph that the source can reach."""
    problem = instance.problem
    is_shown = joined_to(problem.nodes, problem.ends, problem.source)
    if len(instance.positions) == problem.nodes:
        places = np.array([instance.positions[node] for node in range(problem.nodes)])
    else:
        places = (_by_springs if is_shown.sum() <= _MOST_FOR_SPRINGS else _by_pivots)(problem, is_shown)
    x, y = places.T
    size = float(np.clip(1500 / is_shown.sum(), 2, 40))
    behind = problem.ends[is_shown[problem.ends[:, 0]]]
    if len(behind) <= _MOST_EDGES_BEHIND:
        axes.add_collection(LineCollection(list(places[behind]), colors="0.85", linewidths=0.6, zorder=1))
    axes.add_collection(LineCollection(list(places[problem.ends[tree.edges]]), linewidths=0.7 + size / 30, zorder=2))
    axes.scatter(x[problem.terminals], y[problem.terminals], s=size, color="C1", zorder=3, label="member")
    axes.scatter(x[problem.source], y[problem.source], s=50, color="C3", marker="s", zorder=4, label="source")
    for node in np.flatnonzero(is_shown).tolist() if is_shown.sum() <= _MOST_LABELLED else ():
        axes.annotate(
            str(instance.labels[node]), places[node], (3, 3), textcoords="offset points", fontsize=6, zorder=5
        )
    axes.set_title(title, fontsize="medium")
    axes.legend(fontsize="x-small", frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0))


def _by_springs(problem: Problem, is_shown: Flags) -> Floats:
    graph: nx.Graph[int] = nx.Graph(list(map(tuple, problem.ends[is_shown[problem.ends[:, 0]]].tolist())))
    graph.add_node(problem.source)
    places = np.zeros((problem.nodes, 2))
    for node, place in nx.kamada_kawai_layout(graph).items():
        places[node] = place
    return places


def _by_pivots(problem: Problem, is_shown: Flags) -> Floats:
    """Brandes and Pich's scaling of the distances to a few far-flung nodes, in a time that grows with the edges."""
    graph, shown = graph_of(problem._replace(costs=np.ones(len(problem.costs)))), np.flatnonzero(is_shown)
    columns = [regions_of(graph, problem.source).distance[shown]]
    while len(columns) < _PIVOTS:
        columns.append(regions_of(graph, int(shown[np.min(columns, axis=0).argmax()])).distance[shown])
    squares = np.transpose(columns) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    places = np.zeros((problem.nodes, 2))
    places[shown] = np.linalg.svd(centred, full_matrices=False).U[:, :2]
    return places
