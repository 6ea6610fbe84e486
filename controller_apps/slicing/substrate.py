"""A network's CPU and bandwidth, and what slices hold of them: the accounts of the simulator and of the controller."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from controller_apps.slicing.arrays import TIERS, Floats, Graph, Ints

# A resource is a tier's CPU, by the tier's name, or a link, by its own.
Footprint = dict[str, float]


class Node(NamedTuple):
    name: str
    tier: str
    cpu: float
    runs_upf: bool = True


class Span(NamedTuple):
    name: str
    ends: tuple[int, int]
    capacity: float  # What slices may reserve.
    delay: float = 0.0


class Placement(NamedTuple):
    type: str
    # For each function.
    nodes: Ints
    cpu: Floats
    # For each hop: the link, the virtual link or leg that crosses it, and its rate.
    crossed: Ints
    carried: Ints
    taken: Floats


class Substrate:
    def __init__(self, nodes: Sequence[Node], links: Sequence[Span]) -> None:
        self.nodes, self.links = nodes, links
        ends = np.array([link.ends for link in links], np.int64).reshape(-1, 2)
        arcs = np.argsort(ends.ravel(), kind="stable")
        cpu, capacity = _floats(node.cpu for node in nodes), _floats(link.capacity for link in links)
        self.graph = Graph(
            tier=np.array([TIERS.index(node.tier) for node in nodes], np.int64),
            cpu=cpu,
            free_cpu=cpu.copy(),
            usable=np.ones(len(nodes), np.bool_),
            runs_upf=np.array([node.runs_upf for node in nodes], np.bool_),
            first_arc=np.searchsorted(ends.ravel()[arcs], np.arange(len(nodes) + 1)),
            arc_node=ends.ravel()[arcs ^ 1],
            arc_link=arcs // 2,
            capacity=capacity,
            free=capacity.copy(),
            delay=_floats(link.delay for link in links),
        )
        self.running: Counter[str] = Counter()  # Slices, by type.
        self._link_numbers = {link.name: number for number, link in enumerate(links)}
        self._tier_cpu = self._by_tier(self.graph.tier, cpu)
        self._tier_free = dict(self._tier_cpu)

    def idle_graph(self) -> Graph:
        """As it would be with no slice on it."""
        return self.graph._replace(free_cpu=self.graph.cpu, free=self.graph.capacity)

    def hold(self, placement: Placement) -> None:
        self._account(placement, 1)

    def release(self, placement: Placement) -> None:
        self._account(placement, -1)

    def capacity(self, resource: str) -> float:
        return self._tier_cpu[resource] if resource in TIERS else self.links[self._link_numbers[resource]].capacity

    def free(self, resource: str) -> float:
        return self._tier_free[resource] if resource in TIERS else self.graph.free.item(self._link_numbers[resource])

    def is_busy(self, resource: str) -> bool:
        """No built-in policy holds back a resource until over half of it is taken."""
        return 2 * self.free(resource) < self.capacity(resource)

    def footprint(self, placement: Placement) -> Footprint:
        """The CPU of each tier, and the links of the endpoints' traffic. Other links have many alternatives."""
        amounts = self._by_tier(self.graph.tier[placement.nodes], placement.cpu)
        for link, carried, rate in zip(*(column.tolist() for column in placement[3:]), strict=True):
            if carried < 0:
                amounts[self.links[link].name] = amounts.get(self.links[link].name, 0.0) + rate
        return {resource: amount for resource, amount in amounts.items() if amount > 0}

    def _account(self, placement: Placement, sign: int) -> None:
        self.running[placement.type] += sign
        np.subtract.at(self.graph.free, placement.crossed, sign * placement.taken)
        np.subtract.at(self.graph.free_cpu, placement.nodes, sign * placement.cpu)
        self.graph.free_cpu.round(9, out=self.graph.free_cpu)  # Or fractions of a CPU would leave dust behind.
        self._tier_free = self._by_tier(self.graph.tier, self.graph.free_cpu)

    @staticmethod
    def _by_tier(tiers: Ints, cpu: Floats) -> Footprint:
        return dict(zip(TIERS, np.bincount(tiers, cpu, len(TIERS)).tolist(), strict=True))


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, np.float64)
