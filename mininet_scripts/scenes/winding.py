"""A bad solver, with which a scene has a tree replaced on any network that has a second one."""

import networkx as nx

from controller_apps.multicast.steiner.problem import Problem


def depth_first(problem: Problem, _seconds: float) -> list[int]:
    """The app prunes what leads to no member."""
    graph: nx.Graph[int] = nx.Graph()
    graph.add_edges_from((a, b, {"number": number}) for number, (a, b) in enumerate(problem.ends.tolist()))
    return [graph.edges[edge]["number"] for edge in nx.dfs_edges(graph, problem.source)]
