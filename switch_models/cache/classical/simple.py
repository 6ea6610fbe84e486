"""LRU, FIFO and random replacement."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.directory import draw, new_dice
from switch_models.cache.queues import Queues, new_queues, pop, push, unlink
from switch_models.cache.requests import Request
from switch_models.cache.slots import Shape


class OldestFirst(NamedTuple):
    order: Queues  # One for each set.
    hits_renew: bool

    def hit(self, slot: int, request: Request) -> None:
        if self.hits_renew:
            push(self.order, request.set, unlink(self.order, slot))

    def evict(self, request: Request) -> int:
        return pop(self.order, request.set)

    def admit(self, slot: int, request: Request) -> None:
        push(self.order, request.set, slot)

    def remove(self, slot: int, request: Request) -> None:
        unlink(self.order, slot)


class AtRandom(NamedTuple):
    dice: NDArray[np.int64]
    ways: int

    def evict(self, request: Request) -> int:
        return request.set * self.ways + draw(self.dice, self.ways)


def new_lru(shape: Shape) -> OldestFirst:
    return OldestFirst(new_queues(shape.size, shape.sets), hits_renew=True)


def new_fifo(shape: Shape) -> OldestFirst:
    return OldestFirst(new_queues(shape.size, shape.sets), hits_renew=False)


def new_random(shape: Shape) -> AtRandom:
    return AtRandom(new_dice(shape.seed), shape.ways)
