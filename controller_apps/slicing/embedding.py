"""Algorithm 3 of Villota-Jácome, Caicedo and da Fonseca: rank the nodes, place the functions, map the links.

The paper's slices have no endpoints. Here a node may take the UPF only if both endpoints can reach it with the
slice's bandwidth and within its delay bound. Nothing in this file changes the substrate.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import networkx as nx

from controller_apps.fabric.network import Link
from controller_apps.slicing.request import Terms
from flowhelm.core.errors import RefusedError
from flowhelm.core.units import format_rate, format_time
from topologies.model import Tier

Path = tuple[Link, ...]


class Node(NamedTuple):
    name: str
    tier: Tier
    free_cpu: float
    can_run_upf: bool = True


class Span(NamedTuple):
    free: int
    delay: float


class Substrate(NamedTuple):
    nodes: Mapping[int, Node]
    links: Mapping[Link, Span]


@dataclass(frozen=True)
class Embedding:
    nodes: dict[str, int]  # For each function.
    legs: tuple[Path, Path]  # From the first endpoint to the UPF, and from there to the second.
    paths: tuple[Path, ...]  # For each virtual link.

    def cpu(self, terms: Terms) -> dict[int, float]:
        demand: dict[int, float] = defaultdict(float)
        for name, node in self.nodes.items():
            demand[node] += terms.graph.functions[name].cpu
        return demand

    def bandwidth(self, terms: Terms) -> Counter[Link]:
        rates = [terms.bandwidth, terms.bandwidth, *(link.bandwidth for link in terms.graph.links)]
        demand: Counter[Link] = Counter()
        for path, rate in zip(self.legs + self.paths, rates, strict=True):
            demand.update(dict.fromkeys(path, rate))
        return demand


def embed(
    terms: Terms, ends: tuple[int, int], substrate: Substrate, preferred: Mapping[str, Sequence[int]] | None = None
) -> Embedding:
    """Raises RefusedError with the reason. A function's preferred nodes are tried before the ranking."""
    return _Embedder(terms, ends, substrate, preferred or {}).run()


class _Embedder:
    def __init__(
        self, terms: Terms, ends: tuple[int, int], substrate: Substrate, preferred: Mapping[str, Sequence[int]]
    ) -> None:
        self._terms, self._ends, self._substrate, self._preferred = terms, ends, substrate, preferred
        self._cpu = {dpid: node.free_cpu for dpid, node in substrate.nodes.items()}
        self._taken: Counter[Link] = Counter()
        self._placed: dict[str, int] = {}
        self._graph: Any = nx.MultiGraph()  # Keyed by link, which its type cannot say.
        self._graph.add_nodes_from(substrate.nodes)
        for link in substrate.links:
            self._graph.add_edge(link.a.dpid, link.b.dpid, link)

        reachable = nx.node_connected_component(self._graph, ends[0])
        if ends[1] not in reachable:
            raise RefusedError(f"no path: {self._name(ends[0])} and {self._name(ends[1])} are not connected")
        self._ranking = sorted(reachable, key=lambda dpid: (-self._potential(dpid), dpid))

    def run(self) -> Embedding:
        graph = self._terms.graph
        legs = self._place_upf(graph.upf)
        for name in sorted(graph.functions, key=lambda name: graph.functions[name].backup_of is not None):
            if name != graph.upf:
                self._place(name, next(self._candidates(name)))
        paths = []
        for link in graph.links:
            a, b = (self._placed[end] for end in link.ends)
            path = self._shortest(a, b, link.bandwidth, self._taken)
            if path is None:
                raise RefusedError(
                    f"no capacity: no path has {format_rate(link.bandwidth)} free between "
                    f"{link.ends[0]} on {self._name(a)} and {link.ends[1]} on {self._name(b)}"
                )
            self._taken.update(dict.fromkeys(path, link.bandwidth))
            paths.append(path)
        return Embedding({name: self._placed[name] for name in graph.functions}, legs, tuple(paths))

    def _potential(self, dpid: int) -> float:
        """The paper's equation 9: free CPU times the free bandwidth around the node."""
        around: Iterator[Link] = (link for links in self._graph[dpid].values() for link in links)
        return self._cpu[dpid] * sum(self._substrate.links[link].free for link in around)

    def _candidates(self, name: str) -> Iterator[int]:
        """The nodes that may take a function, best first. Refuses if there is none."""
        functions, nodes = self._terms.graph.functions, self._substrate.nodes
        function, tiers = functions[name], self._terms.tiers(name)
        primary = function.backup_of or name
        twins = {node for other, node in self._placed.items() if (functions[other].backup_of or other) == primary}
        allowed = [
            dpid
            for tier in tiers
            for dpid in self._ranking
            if nodes[dpid].tier == tier and dpid not in twins and (nodes[dpid].can_run_upf or function.kind != "upf")
        ]
        fitting = [dpid for dpid in allowed if self._cpu[dpid] >= function.cpu]
        if not fitting:
            wanted = f"{'other ' * bool(twins)}{' or '.join(tiers)} node"
            if allowed:
                raise RefusedError(f"no capacity: no {wanted} has {function.cpu:g} CPU free for {name}")
            needs = (
                " with a UPF host" if function.kind == "upf" and not all(n.can_run_upf for n in nodes.values()) else ""
            )
            raise RefusedError(f"no capacity: the endpoints reach no {wanted}{needs} for {name}")
        return iter(dict.fromkeys([*(dpid for dpid in self._preferred.get(name, ()) if dpid in fitting), *fitting]))

    def _place(self, name: str, dpid: int) -> None:
        self._placed[name] = dpid
        self._cpu[dpid] -= self._terms.graph.functions[name].cpu

    def _place_upf(self, name: str) -> tuple[Path, Path]:
        terms, delays = self._terms, []
        for dpid in self._candidates(name):
            for legs in self._legs_through(dpid):
                delay = self._delay(legs[0] + legs[1])
                if terms.allows_delay(delay):
                    self._place(name, dpid)
                    for leg in legs:
                        self._taken.update(dict.fromkeys(leg, terms.bandwidth))
                    return legs
                delays.append(delay)
        if delays and terms.max_delay is not None:
            raise RefusedError(
                f"delay bound: the quickest way through a UPF takes {format_time(min(delays))}, "
                f"over {format_time(terms.max_delay)}"
            )
        raise RefusedError(
            f"no capacity: no path from {self._name(self._ends[0])} through a UPF to "
            f"{self._name(self._ends[1])} has {format_rate(terms.bandwidth)} free"
        )

    def _legs_through(self, upf: int) -> Iterator[tuple[Path, Path]]:
        """With the fewest hops and then, should that be too slow, with the least delay."""
        (source, destination), rate = self._ends, self._terms.bandwidth
        for by_delay in (False, True):
            first = self._shortest(source, upf, rate, Counter(), by_delay)
            if first is None:
                return
            second = self._shortest(upf, destination, rate, Counter(dict.fromkeys(first, rate)), by_delay)
            if second is not None:
                yield first, second

    def _shortest(self, start: int, end: int, rate: int, taken: Counter[Link], by_delay: bool = False) -> Path | None:
        spans = self._substrate.links

        def best(parallel: Iterable[Link]) -> tuple[float, int, Link] | None:
            options = (
                (spans[link].delay if by_delay else 1, taken[link] - spans[link].free, link)
                for link in parallel
                if spans[link].free - taken[link] >= rate
            )
            return min(options, default=None)

        def cost(_a: int, _b: int, parallel: Any) -> float | None:
            option = best(parallel)
            return option[0] if option else None

        try:
            _, nodes = nx.bidirectional_dijkstra(self._graph, start, end, cost)
        except nx.NetworkXNoPath:
            return None
        return tuple(option[2] for a, b in pairwise(nodes) if (option := best(self._graph[a][b])))

    def _delay(self, path: Path) -> float:
        return sum(self._substrate.links[link].delay for link in path)

    def _name(self, dpid: int) -> str:
        return self._substrate.nodes[dpid].name
