import networkx as nx
from hypothesis import strategies as st


@st.composite
def connected_edges(draw, most=8):
    """A tree and some more cables, among them parallel ones and ones from a switch to itself."""
    size = draw(st.integers(2, most))
    tree = [(draw(st.integers(1, n - 1)), n) for n in range(2, size + 1)]
    node = st.integers(1, size)
    return tree + draw(st.lists(st.tuples(node, node), max_size=size))


def working_graph(world):
    graph = nx.MultiGraph()
    graph.add_nodes_from(world.switches)
    graph.add_edges_from(
        (a.dpid, b.dpid) for a, b in world.cables if world.is_up(a) and world.silent.isdisjoint((a, b))
    )
    return graph
