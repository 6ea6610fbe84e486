"""A bad solver, with which a scene has a tree replaced on any network that has a second one."""

import networkx as nx

from controller_apps.multicast.policies import load, solve
from controller_apps.multicast.steiner.problem import Problem


def depth_first(problem: Problem, seconds: float) -> list[int]:
    """Avoids a link of the shortest paths, so the two trees differ. The app prunes what leads to no member."""
    graph: nx.Graph[int] = nx.Graph()
    ends = [(a, b) for a, b in problem.ends.tolist()]
    graph.add_edges_from((a, b, {"number": number}) for number, (a, b) in enumerate(ends))
    cut_edges = set(map(frozenset, nx.bridges(graph)))
    shortest = (ends[number] for number in solve(problem, load("spt"), seconds).edges)
    graph.remove_edges_from([edge for edge in shortest if frozenset(edge) not in cut_edges][:1])
    return [graph.edges[edge]["number"] for edge in nx.dfs_edges(graph, problem.source)]
