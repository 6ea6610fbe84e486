"""Where to draw each switch. The same network always gets the same picture."""

import math
from collections.abc import Collection
from typing import Any

import networkx as nx
import numpy as np

Point = tuple[float, float]
_MOST_FOR_EXACT_LAYOUT = 150  # Kamada-Kawai takes cubic time.
_ROUNDS, _LANDMARKS = 40, 16


def lay_out(graph: "nx.Graph[str]", with_hosts: Collection[str]) -> dict[str, Point]:
    """In tiers if the network has them, as a fat tree does. Neighbours are about 1 apart."""
    positions: dict[str, Point] = {}
    left, order = 0.0, {node: place for place, node in enumerate(graph)}
    for island in sorted(nx.connected_components(graph), key=len, reverse=True):
        part: nx.Graph[str] = nx.Graph()
        part.add_nodes_from(sorted(island, key=order.__getitem__))
        part.add_edges_from(graph.edges(part))
        points = _in_tiers(part, [node for node in part if node in with_hosts]) or _by_forces(part)
        xs = [x for x, _ in points.values()]
        shift = left - min(xs)
        positions |= {node: (x + shift, y) for node, (x, y) in points.items()}
        left += max(xs) - min(xs) + 1
    return positions


def _in_tiers(graph: "nx.Graph[str]", bottom: list[str]) -> dict[str, Point] | None:
    tiers = [set(tier) for tier in nx.bfs_layers(graph, bottom)] if bottom else []
    if not 2 <= len(tiers) <= 4 or any(graph.subgraph(tier).number_of_edges() for tier in tiers):
        return None
    width = max(map(len, tiers))
    return {
        node: ((place + 0.5) * width / len(tier), -height * max(width / 2 / (len(tiers) - 1), 1))
        for height, tier in enumerate(tiers)
        for place, node in enumerate(node for node in graph if node in tier)
    }


def _by_forces(graph: "nx.Graph[str]") -> dict[str, Point]:
    scale = 0.8 * math.sqrt(len(graph))
    if len(graph) == 1:
        return dict.fromkeys(graph, (0.0, 0.0))
    if len(graph) <= _MOST_FOR_EXACT_LAYOUT:
        points = nx.kamada_kawai_layout(graph, scale=scale)
    else:
        points = nx.rescale_layout_dict(_by_landmarks(graph), scale)
    return {node: (float(x), float(y)) for node, (x, y) in points.items()}


def _by_landmarks(graph: "nx.Graph[str]") -> dict[str, Any]:
    """Each node moves to where its neighbours and a few landmarks, new in each round, are as far as they are in hops.

    A round takes time in step with the network's size. Points are complex numbers.
    """
    from scipy.sparse.csgraph import shortest_path  # Slow to import, and seldom needed.

    random, links = np.random.default_rng(0), nx.to_scipy_sparse_array(graph, weight=None).astype(float)
    near, far = links.nonzero()
    degrees = np.bincount(near)
    # The first places come from the two main axes of the distances to landmarks (pivot MDS).
    squares = shortest_path(links, indices=random.choice(len(graph), 4 * _LANDMARKS, replace=False)) ** 2
    squares -= squares.mean(axis=0)
    _, spreads, axes = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    points = (axes[0] + 1j * axes[1]) * np.sqrt(spreads[0]) + random.random(len(graph)) + 1j * random.random(len(graph))
    for step in np.linspace(1, 0.1, _ROUNDS):
        landmarks = random.choice(len(graph), _LANDMARKS, replace=False)
        hops, anchors = shortest_path(links, indices=landmarks), points[landmarks, None]
        by_landmarks = (anchors + hops * np.sign(points - anchors)).mean(axis=0)
        by_neighbours = np.zeros_like(points)
        np.add.at(by_neighbours, near, points[far] + np.sign(points[near] - points[far]))
        points += step * (0.7 * by_landmarks + 0.3 * by_neighbours / degrees - points)
    return dict(zip(graph, np.column_stack([points.real, points.imag]), strict=True))
