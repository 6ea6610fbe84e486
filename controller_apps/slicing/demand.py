"""A request as admission and embedding see it, live or simulated, and what it earns."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from controller_apps.slicing.arrays import TIERS, Shape, Traffic
from controller_apps.slicing.kernel import least_hops
from controller_apps.slicing.request import Terms
from controller_apps.slicing.substrate import Placement, Substrate

TYPES = ("embb", "urllc", "mmtc")

# The paper's tariff, for each second. CPU sells for twice its cost, and a link for the cost of 7.5 hops.
CPU_COST = np.array([1.0, 3.0])  # By tier.
HOP_COST = 5 / 10**6  # For each bit/s.
HOPS_PAID = 7.5


class Part(NamedTuple):
    """A function, or several that run as one."""

    name: str
    cpu: float
    tiers: Sequence[str]  # In order of preference.
    group: str = ""  # Parts of one group never share a node.
    is_upf: bool = False


class Blueprint:
    """A slice's functions, and the virtual links between them as (function, function, bit/s)."""

    def __init__(self, parts: Sequence[Part], links: Iterable[tuple[str, str, float]]) -> None:
        self.parts, self.links = parts, list(links)
        numbers = {part.name: number for number, part in enumerate(parts)}
        groups = [part.group for part in parts]
        self.shape = Shape(
            cpu=np.array([part.cpu for part in parts], np.float64),
            tier_rank=np.array([[p.tiers.index(tier) if tier in p.tiers else -1 for tier in TIERS] for p in parts]),
            group=np.array([groups.index(group) for group in groups]),
            is_upf=np.array([part.is_upf for part in parts]),
            ends=np.array([(numbers[one], numbers[other]) for one, other, _ in self.links], np.int64).reshape(-1, 2),
            rate=np.array([rate for *_, rate in self.links], np.float64),
        )
        cpu_cost = sum(part.cpu * CPU_COST.item(TIERS.index(part.tiers[0])) for part in parts)
        self.revenue = 2 * cpu_cost + HOP_COST * HOPS_PAID * sum(rate for *_, rate in self.links)

    @classmethod
    def of(cls, terms: Terms) -> "Blueprint":
        functions, upf = terms.graph.functions, terms.graph.upf
        parts = [
            Part(name, function.cpu, terms.tiers(name), function.backup_of or name, function.kind == "upf")
            for name, function in functions.items()
        ]
        parts.sort(key=lambda part: (part.name != upf, part.name != part.group))
        return cls(parts, ((*link.ends, link.bandwidth) for link in terms.graph.links))

    @cached_property
    def least_bandwidth(self) -> float:
        """Summed over all hops, in the best of embeddings."""
        return sum(rate * least_hops(self.shape, number) for number, (*_, rate) in enumerate(self.links))


class Demand(NamedTuple):
    name: str
    type: str
    blueprint: Blueprint
    duration: float
    traffic: Traffic = Traffic()
    price: float | None = None  # What it earns each second, wherever it is placed.
    markup: float | None = None  # With no price, it earns this multiple of the tariff's profit. With neither, nothing.

    @property
    def is_priced(self) -> bool:
        return self.price is not None or self.markup is not None

    def profit(self, placement: Placement, substrate: Substrate) -> float:
        """For each second: the paper's equations 2 and 3."""
        cpu_cost = CPU_COST[substrate.graph.tier[placement.nodes]].dot(placement.cpu)
        return self.profit_at(float(cpu_cost), sum(placement.taken.tolist()))

    def profit_at(self, cpu_cost: float, bandwidth: float) -> float:
        if self.price is not None:
            return self.price
        revenue = self.blueprint.revenue + 2 * HOP_COST * HOPS_PAID * self.traffic.rate
        return (self.markup or 0.0) * (revenue - cpu_cost - HOP_COST * bandwidth)


def traffic_of(terms: Terms, source: int, destination: int) -> Traffic:
    return Traffic(source, destination, float(terms.bandwidth), np.inf if terms.max_delay is None else terms.max_delay)
