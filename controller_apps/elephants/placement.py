"""Chooses paths for elephants. A link costs the square of its use, so the cheapest path is the least loaded."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, cycle, islice
from typing import NamedTuple

from controller_apps.fabric.network import PortId

Path = tuple[PortId, ...]  # The sending end of each link.

MOST_PATHS = 64
_CROWDED = 1.25  # Of a link's capacity, asked of it.
_PRICE_OF_A_MOVE = 0.2  # Two flows that each want all of a link cost 2 more on one link than on two.
_TEMPERATURES = 0.05, 2, 2, 2  # Of successive sweeps: a greedy one, and some that shake things loose.
_MOST_PATHS_PRICED = 3000  # In one rearrangement, which keeps it to some milliseconds.


class Demand(NamedTuple):
    rate: float
    path: Path
    choices: Callable[[], Sequence[Path]]  # Asked only once its path is crowded.


class Loads(dict[PortId, float]):
    """The share of each link's capacity that is asked of it."""

    def __init__(self, capacity: Callable[[PortId], float], background: Callable[[PortId], float]) -> None:
        self._capacity, self._background = capacity, background

    def __missing__(self, link: PortId) -> float:
        return self.setdefault(link, self._background(link) / self._capacity(link))

    def add(self, path: Path, rate: float) -> None:
        for link in path:
            self[link] += rate / self._capacity(link)

    def price(self, path: Path, rate: float) -> float:
        """What adding a flow would cost."""
        total = 0.0
        for link in path:
            share = rate / self._capacity(link)
            total += share * (2 * self[link] + share)
        return total

    def cheapest(self, choices: Sequence[Path], rate: float) -> Path:
        return min(choices, key=lambda path: self.price(path, rate))

    def is_crowded(self, path: Path) -> bool:
        return any(self[link] > _CROWDED for link in path)


def candidate_paths(exits: Callable[[int], Mapping[int, int]], start: int, end: int) -> list[Path]:
    """The shortest paths, then those with one hop more. `exits` gives the switch behind each port of a switch."""
    hops_left, ring, shortest = {end: 0}, {end}, 0
    while ring and start not in ring:
        ring = set[int]().union(*(exits(switch).values() for switch in ring)).difference(hops_left)
        shortest += 1
        hops_left |= dict.fromkeys(ring, shortest)

    @cache
    def steps(switch: int, hops: int) -> list[tuple[PortId, int]]:
        """Each pair of ends has its own order, or where paths are too many all pairs would be offered the same."""
        nearer = (step for step in exits(switch).items() if hops_left.get(step[1], hops) < hops)
        return [(PortId(switch, port), other) for port, other in sorted(nearer, key=lambda s: hash((start, end, s)))]

    def within(switch: int, hops: int) -> Iterator[Path]:
        if switch == end:
            yield ()
        else:
            yield from ((link, *rest) for link, other in steps(switch, hops) for rest in within(other, hops - 1))

    if not hops_left.get(start):
        return []
    longer = (path for path in within(start, shortest + 1) if len(path) > shortest)
    return list(islice(chain(within(start, shortest), longer), MOST_PATHS))


def rearrange(demands: Sequence[Demand], loads: Loads, chance: random.Random) -> list[Path]:
    """A path for each demand, all of which `loads` must hold. A flow moves only if that pays for reordering it.

    One flow often has to make way for another, so the search also takes steps that gain nothing by themselves.
    """
    paths = [demand.path for demand in demands]
    order, choices_of = list(range(len(demands))), cache(lambda index: demands[index].choices())
    best, cost, least_cost, priced = paths.copy(), 0.0, 0.0, 0

    def price(index: int, path: Path) -> float:
        return loads.price(path, demands[index].rate) + _PRICE_OF_A_MOVE * (path != demands[index].path)

    for temperature in cycle(_TEMPERATURES):
        chance.shuffle(order)
        priced_before = priced
        for index in order:
            if priced >= _MOST_PATHS_PRICED or not loads.is_crowded(paths[index]) or len(choices_of(index)) < 2:
                continue
            rate, choices = demands[index].rate, choices_of(index)
            loads.add(paths[index], -rate)
            prices = {path: price(index, path) for path in (paths[index], *choices)}
            cheapest = min(prices.values())
            (chosen,) = chance.choices([*prices], [math.exp((cheapest - p) / temperature) for p in prices.values()])
            cost += prices[chosen] - prices[paths[index]]
            paths[index], priced = chosen, priced + len(prices)
            loads.add(chosen, rate)
            if cost < least_cost - 1e-9:
                best, least_cost = paths.copy(), cost
        if priced == priced_before:
            break
        priced += len(order)

    moved = [index for index in order if not paths[index] == best[index] == demands[index].path]
    for index in moved:
        loads.add(paths[index], -demands[index].rate)
        loads.add(best[index], demands[index].rate)
    for index in moved:  # Takes back the steps that led nowhere.
        loads.add(best[index], -demands[index].rate)
        best[index] = min(demands[index].path, best[index], key=lambda path: price(index, path))
        loads.add(best[index], demands[index].rate)
    return best
