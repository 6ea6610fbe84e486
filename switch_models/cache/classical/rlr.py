"""RLR (Sethumurugan, Yin and Sartori, 2021): the rule that its authors derived from their agent.

It evicts the line with the lowest `8 * [age <= reuse distance] + [last access was no prefetch] + [was hit]`, and the
most recent on a tie. Each set keeps a queue for each priority, so that a large table needs no scan.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import inlined, new_records
from switch_models.cache.queues import Queues, length, new_queues, newest, oldest, push, push_oldest, unlink
from switch_models.cache.requests import Access, Request
from switch_models.cache.slots import Shape

HITS_PER_ESTIMATE = 32
_MERITS = 3  # The type and hit priorities add up to 0, 1 or 2.


class Rlr(NamedTuple):
    order: Queues  # For each set and merit: the lines past the reuse distance, and the young ones.
    clocks: NDArray[np.int64]  # Accesses to each set.
    last_used: NDArray[np.int64]
    estimate: Any

    def hit(self, slot: int, request: Request) -> None:
        self.clocks[request.set] += 1
        estimate = self.estimate[0]
        if request.access <= Access.STORE:
            estimate.preuse += self.clocks[request.set] - self.last_used[slot]
            estimate.hits += 1
            if estimate.hits == HITS_PER_ESTIMATE:
                estimate.reuse_distance = 2 * estimate.preuse // HITS_PER_ESTIMATE
                estimate.preuse = estimate.hits = 0
        _enqueue(self, unlink(self.order, slot), request, True)

    def miss(self, request: Request) -> None:
        self.clocks[request.set] += 1

    def evict(self, request: Request) -> int:
        young_since = self.clocks[request.set] - self.estimate[0].reuse_distance
        for merit in range(_MERITS):
            old = _old_queue(request.set, merit)
            _sort_by_age(self, old, old + 1, young_since)
            if length(self.order, old):
                return unlink(self.order, newest(self.order, old))
        young = _old_queue(request.set, 0) + 1
        while not length(self.order, young):
            young += 2
        return unlink(self.order, newest(self.order, young))

    def admit(self, slot: int, request: Request) -> None:
        _enqueue(self, slot, request, False)

    def remove(self, slot: int, request: Request) -> None:
        unlink(self.order, slot)


@inlined
def _old_queue(set_: int, merit: int) -> int:
    return 2 * (_MERITS * set_ + merit)


@inlined
def _enqueue(rlr: Rlr, slot: int, request: Request, was_hit: bool) -> None:
    rlr.last_used[slot] = rlr.clocks[request.set]
    push(rlr.order, _old_queue(request.set, (request.access != Access.PREFETCH) + was_hit) + 1, slot)


@inlined
def _sort_by_age(rlr: Rlr, old: int, young: int, young_since: int) -> None:
    """Lines move both ways, because the reuse distance may have grown."""
    while length(rlr.order, young) and rlr.last_used[oldest(rlr.order, young)] < young_since:
        push(rlr.order, old, unlink(rlr.order, oldest(rlr.order, young)))
    while length(rlr.order, old) and rlr.last_used[newest(rlr.order, old)] >= young_since:
        push_oldest(rlr.order, young, unlink(rlr.order, newest(rlr.order, old)))


def new_rlr(shape: Shape) -> Rlr:
    order = new_queues(shape.size, 2 * _MERITS * shape.sets)
    estimate = new_records(1, reuse_distance="i8", preuse="i8", hits="i8")
    return Rlr(order, np.zeros(shape.sets, np.int64), np.zeros(shape.size, np.int64), estimate)
