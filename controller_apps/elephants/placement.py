"""Chooses paths for elephants. A link costs the square of its use, so the cheapest path is the least loaded."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from controller_apps.fabric.network import PortId
from controller_apps.fabric.routing import Adjacency

Path = tuple[PortId, ...]  # The sending end of each link.

MOST_PATHS = 64
_CROWDED = 1.25  # Of a link's capacity, asked of it.
_PRICE_OF_A_MOVE = 0.2  # Two flows that each want all of a link cost 2 more on one link than on two.
_TEMPERATURES = 0.05, 2, 2, 2  # Of successive sweeps: a greedy one, and some that shake things loose.
_MOST_PATHS_PRICED = 3000  # In one rearrangement, which keeps it to some milliseconds.


class Demand(NamedTuple):
    rate: float
    path: Path
    choices: Sequence[Path]  # Empty if it must stay.


class Loads:
    """The share of each link's capacity that is asked of it."""

    def __init__(self, capacities: Mapping[PortId, int], rates: Mapping[PortId, float]) -> None:
        self._capacities = capacities
        self.use = defaultdict(float, {link: rate / capacities[link] for link, rate in rates.items()})

    def add(self, path: Path, rate: float) -> None:
        for link in path:
            self.use[link] += rate / self._capacities[link]

    def price(self, path: Path, rate: float) -> float:
        """What adding a flow would cost."""
        total = 0.0
        for link in path:
            share = rate / self._capacities[link]
            total += share * (2 * self.use[link] + share)
        return total

    def cheapest(self, choices: Sequence[Path], rate: float) -> Path:
        return min(choices, key=lambda path: self.price(path, rate))

    def is_crowded(self, path: Path) -> bool:
        return any(self.use[link] > _CROWDED for link in path)


def candidate_paths(start: int, neighbours: Adjacency, hops_left: Mapping[int, int]) -> list[Path]:
    """The shortest paths, then those with one hop more. None of those can visit a switch twice."""

    def within(switch: int, hops: int) -> Iterator[Path]:
        if not hops_left[switch]:
            yield ()
            return
        for port, other in neighbours[switch]:
            if hops_left[other] < hops:
                yield from ((PortId(switch, port), *rest) for rest in within(other, hops - 1))

    if not hops_left.get(start):
        return []
    found = (path for slack in (0, 1) for path in islice(within(start, hops_left[start] + slack), MOST_PATHS))
    return list(dict.fromkeys(found))[:MOST_PATHS]


def rearrange(demands: Sequence[Demand], loads: Loads, chance: random.Random) -> list[Path]:
    """A path for each demand, all of which `loads` must hold. A flow moves only if that pays for reordering it.

    One flow often has to make way for another, so the search also takes steps that gain nothing by themselves.
    """
    paths = [demand.path for demand in demands]
    movable = [index for index, demand in enumerate(demands) if len(demand.choices) > 1]
    best, cost, least_cost, priced = paths.copy(), 0.0, 0.0, 0

    def price(index: int, path: Path) -> float:
        return loads.price(path, demands[index].rate) + _PRICE_OF_A_MOVE * (path != demands[index].path)

    for temperature in cycle(_TEMPERATURES):
        chance.shuffle(movable)
        crowded = [index for index in movable if loads.is_crowded(paths[index])]
        if not crowded or priced >= _MOST_PATHS_PRICED:
            break
        priced += len(movable)
        for index in crowded:
            if priced >= _MOST_PATHS_PRICED or not loads.is_crowded(paths[index]):
                continue
            rate, _, choices = demands[index]
            loads.add(paths[index], -rate)
            prices = {path: price(index, path) for path in (paths[index], *choices)}
            cheapest = min(prices.values())
            (chosen,) = chance.choices([*prices], [math.exp((cheapest - p) / temperature) for p in prices.values()])
            cost += prices[chosen] - prices[paths[index]]
            paths[index], priced = chosen, priced + len(prices)
            loads.add(chosen, rate)
            if cost < least_cost - 1e-9:
                best, least_cost = paths.copy(), cost

    for demand, last, path in zip(demands, paths, best, strict=True):
        loads.add(last, -demand.rate)
        loads.add(path, demand.rate)
    for index in movable:  # Takes back the steps that led nowhere.
        loads.add(best[index], -demands[index].rate)
        best[index] = min(demands[index].path, best[index], key=lambda path: price(index, path))
        loads.add(best[index], demands[index].rate)
    return best
