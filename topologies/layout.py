"""Where to draw each switch. The same network always gets the same picture."""

import math
from collections.abc import Collection

import networkx as nx

Point = tuple[float, float]
_MOST_FOR_EXACT_LAYOUT = 300  # Kamada-Kawai takes cubic time.


def lay_out(graph: "nx.Graph[str]", with_hosts: Collection[str]) -> dict[str, Point]:
    """In tiers if the network has them, as a fat tree does. Neighbours are about 1 apart."""
    positions: dict[str, Point] = {}
    left = 0.0
    for island in sorted(nx.connected_components(graph), key=len, reverse=True):
        part: nx.Graph[str] = nx.Graph()
        part.add_nodes_from(node for node in graph if node in island)
        part.add_edges_from(graph.edges(part))
        points = _in_tiers(part, [node for node in part if node in with_hosts]) or _by_forces(part)
        xs = [x for x, _ in points.values()]
        positions |= {node: (x - min(xs) + left, y) for node, (x, y) in points.items()}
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
    if len(graph) <= _MOST_FOR_EXACT_LAYOUT:
        points = nx.kamada_kawai_layout(graph, scale=scale)
    else:
        points = nx.spring_layout(graph, scale=scale, seed=0)
    return {node: (float(x), float(y)) for node, (x, y) in points.items()}
