"""Synthetic networks. Switches are s1, s2, ... and hosts h1, h2, ..., and the same seed gives the same graph."""

import math
import random
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations, product
from typing import Any

import networkx as nx

from flowhelm.core.errors import InputError
from topologies.model import MAX_LINKS, MAX_SWITCHES, Topology

_LIGHT_IN_FIBRE_KM_PER_S = 200_000


def fat_tree(k: int) -> Topology:
    if k < 2 or k % 2:
        raise InputError("a fat tree's k is even and at least 2")
    _check_size(5 * k * k // 4, k**3 // 2)
    half = range(k // 2)
    cores = list(product(["core"], half, half))
    edges = list(product(["edge"], range(k), half))
    graph: nx.Graph[Any] = nx.Graph()
    graph.add_nodes_from([*cores, *product(["aggregation"], range(k), half), *edges])
    for pod, i, j in product(range(k), half, half):
        graph.add_edge(("core", i, j), ("aggregation", pod, i))
        graph.add_edge(("aggregation", pod, i), ("edge", pod, j))
    return numbered(graph, cores, [edge for edge in edges for _ in half])


def leaf_spine(spines: int, leaves: int, hosts_per_leaf: int = 2) -> Topology:
    if min(spines, leaves, hosts_per_leaf) < 1:
        raise InputError("a leaf-spine network has at least one spine, one leaf and one host on each leaf")
    _check_size(spines + leaves, (spines + hosts_per_leaf) * leaves)
    hosts = [leaf for leaf in range(spines, spines + leaves) for _ in range(hosts_per_leaf)]
    return numbered(nx.complete_bipartite_graph(spines, leaves), range(spines), hosts)


def barabasi_albert(size: int, seed: int = 0) -> Topology:
    if size < 3:
        raise InputError("a Barabási-Albert network has at least 3 switches")
    _check_size(size, 2 * size)
    return numbered(nx.barabasi_albert_graph(size, 2, seed=seed))


def waxman(size: int, seed: int = 0) -> Topology:
    """Waxman's graph with beta 0.5 and alpha 0.2, and its islands joined by the shortest links."""
    if size < 2:
        raise InputError("a Waxman network has at least 2 switches")
    _check_size(size, size * size // 16)
    graph = nx.waxman_graph(size, beta=0.5, alpha=0.2, seed=random.Random(seed))
    islands = nx.utils.UnionFind(graph)
    for a, b in graph.edges:
        islands.union(a, b)
    position = nx.get_node_attributes(graph, "pos")
    island = {node: islands[node] for node in graph}
    apart = [(a, b) for a, b in combinations(graph, 2) if island[a] != island[b]]
    for a, b in sorted(apart, key=lambda pair: math.dist(position[pair[0]], position[pair[1]])):
        if islands[a] != islands[b]:
            islands.union(a, b)
            graph.add_edge(a, b)
    return numbered(graph)


def numbered(
    graph: "nx.Graph[Any]", cores: Iterable[Hashable] = (), host_switches: Sequence[Hashable] = ()
) -> Topology:
    """Names a graph's nodes in their order. An edge's `dist`, in kilometres, becomes its delay."""
    _check_size(len(graph), graph.number_of_edges())
    names = {node: f"s{number}" for number, node in enumerate(graph, 1)}
    switches: dict[str, dict[str, str]] = {name: {} for name in names.values()} | {
        names[node]: {"role": "core"} for node in cores
    }
    links = [
        {"ends": (names[a], names[b]), "delay": edge["dist"] / _LIGHT_IN_FIBRE_KM_PER_S if "dist" in edge else None}
        for a, b, edge in graph.edges(data=True)
    ]
    hosts = {f"h{number}": names[node] for number, node in enumerate(host_switches, 1)}
    return Topology.model_validate({"switches": switches, "links": links, "hosts": hosts})


def _check_size(switches: int, links: int) -> None:
    if switches > MAX_SWITCHES or links > MAX_LINKS:
        raise InputError(f"larger than the limit of {MAX_SWITCHES:,} switches and {MAX_LINKS:,} links")
