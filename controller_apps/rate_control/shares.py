"""Max-min fair shares of links, in bits a second."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, TypeVar

HEADROOM = 0.02  # Left free, so that a queue drains once there is one.
_ROOM_TO_GROW = 1.1
_NOISE = 0.01  # In the measure of other traffic.
_CONTESTED_FROM = 0.1

F = TypeVar("F", bound=Hashable)
R = TypeVar("R", bound=Hashable)


class Supply(NamedTuple):
    rate: float
    is_contested: bool = False


def jain_index(rates: Collection[float]) -> float:
    """1 when all are equal, and 1/n when one has everything."""
    return sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates)) if any(rates) else 0.0


def share_beside_others(flows: int) -> float:
    """The part of a link that paced flows keep, however hard other traffic pushes. That counts as one more flow.

    It is less than an equal share, because the other traffic may be unable to yield.
    """
    return 1 - 1.2 / (flows + 1)


def supply(capacity: float, reserved: float, unpaced: float, flows: int) -> Supply:
    """What a link has for paced flows. The measured load that is not paced includes what slices send."""
    unreserved, others = max(capacity - reserved, 0), max(unpaced - reserved, 0)
    others = others if others > _NOISE * capacity else 0
    rate = max(unreserved - _ROOM_TO_GROW * others, unreserved * share_beside_others(flows))
    return Supply(rate, others > _CONTESTED_FROM * unreserved)


def fair_shares(
    paths: Mapping[F, Collection[R]], demands: Mapping[F, float], supplies: Mapping[R, float]
) -> dict[F, float]:
    """Raises all flows' rates together, and stops each at its demand or when a link on its path is full."""
    rising: dict[R, set[F]] = defaultdict(set)
    for flow, path in paths.items():
        for link in path:
            rising[link].add(flow)
    left, links = {link: supplies[link] for link in rising}, list(rising)
    # A link's level only rises as flows stop elsewhere, so a stale entry in the heap is too low, and is put back.
    levels = [(left[link] / len(rising[link]), number) for number, link in enumerate(links)]
    heapq.heapify(levels)
    modest, shares = sorted(paths, key=demands.__getitem__, reverse=True), dict[F, float]()

    def stop(flow: F, rate: float) -> None:
        shares[flow] = rate
        for link in paths[flow]:
            left[link] = max(left[link] - rate, 0)
            rising[link].discard(flow)

    while modest:
        if modest[-1] in shares:
            modest.pop()
        elif not levels or demands[modest[-1]] <= levels[0][0]:
            stop(modest[-1], demands[modest[-1]])
        else:
            level, number = heapq.heappop(levels)
            flows = rising[links[number]]
            if flows and (current := left[links[number]] / len(flows)) > level:
                heapq.heappush(levels, (current, number))
            else:
                for flow in list(flows):
                    stop(flow, level)
    return shares


def allowances(
    paths: Mapping[F, Collection[R]], shares: Mapping[F, float], supplies: Mapping[R, float]
) -> dict[F, float]:
    """What each flow may send. One that wants less than its share may speed up at once, to the others' rate."""
    left, most = dict(supplies), defaultdict[R, float](float)
    for flow, path in paths.items():
        for link in path:
            left[link] -= shares[flow]
            most[link] = max(most[link], shares[flow])
    return {
        flow: min((max(most[link], shares[flow] + left[link]) for link in path), default=math.inf)
        for flow, path in paths.items()
    }
