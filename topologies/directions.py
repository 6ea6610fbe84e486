"""Turns a directed graph's edges into links, which carry traffic both ways."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

import networkx as nx

from flowhelm.core.errors import excerpt
from flowhelm.core.output import note
from topologies.model import LinkSpec, Topology, worst_of

_Figures = tuple[float | None, ...]


def join_directions(topology: Topology, path: Path) -> Topology:
    """Makes one link of each edge and its reverse. A link is the same both ways, so it gets the worse figures."""
    ways: dict[tuple[str, str], list[LinkSpec]] = defaultdict(list)
    for link in topology.links:
        ways[link.ends].append(link)
    graph: nx.MultiGraph[str] = nx.MultiGraph()
    graph.add_nodes_from(topology.switches)
    unequal = []
    for a, b in list(ways):
        there, back = ways.pop((a, b), []), ways.pop((b, a), [])
        for pair in _pair_up(there, back):
            graph.add_edge(a, b, spec=worst_of(pair))
            if _figures(pair[0]) != _figures(pair[-1]):
                unequal.append(f"between {excerpt(a)} and {excerpt(b)}")
    if unequal:
        more = f" (and {len(unequal) - 1:,} more)" if unequal[1:] else ""
        note(f"{path}: the link {unequal[0]}{more} differs by direction, and gets the worse figures both ways")
    links = [edge["spec"].model_copy(update={"ends": (a, b)}) for a, b, edge in graph.edges(data=True)]
    return Topology(switches=topology.switches, links=links, hosts=topology.hosts)


def _pair_up(there: list[LinkSpec], back: list[LinkSpec]) -> Iterator[list[LinkSpec]]:
    """Parallel edges are paired where their figures are equal, and the rest in their order."""
    twins = Counter(map(_figures, there)) & Counter(map(_figures, back))
    others = deque(back[index] for index in _unmatched(back, twins))
    unmatched = set(_unmatched(there, twins))
    for index, link in enumerate(there):
        yield [link, others.popleft()] if index in unmatched and others else [link]
    yield from ([link] for link in others)


def _unmatched(links: list[LinkSpec], twins: Counter[_Figures]) -> Iterator[int]:
    seen: Counter[_Figures] = Counter()
    for index, figures in enumerate(map(_figures, links)):
        seen[figures] += 1
        if seen[figures] > twins[figures]:
            yield index


def _figures(link: LinkSpec) -> _Figures:
    return link.capacity, link.delay, link.jitter, link.loss
