"""A tree solver of your own: `flowhelm multicast tree examples/ring.stp --solver examples/kou_solver.py:kou`."""

import networkx as nx


def kou(problem, seconds):
    """Kou, Markowsky and Berman's tree, as networkx builds it. Flowhelm checks the edges that come back."""
    graph = nx.empty_graph([problem.source])
    for edge in problem.costs.argsort()[::-1]:  # Of parallel edges, the cheapest comes last and stays.
        graph.add_edge(*problem.ends[edge].tolist(), weight=problem.costs[edge], number=edge)
    graph = graph.subgraph(nx.node_connected_component(graph, problem.source))
    tree = nx.approximation.steiner_tree(graph, [problem.source, *problem.terminals.tolist()], method="kou")
    return [number for _, _, number in tree.edges(data="number")]
