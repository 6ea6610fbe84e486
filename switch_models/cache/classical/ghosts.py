"""Queues of keys that were evicted lately."""

from typing import NamedTuple

from switch_models.cache.compiling import inlined
from switch_models.cache.directory import NOWHERE, find
from switch_models.cache.queues import Queues, new_queues, pop, push, queue_of, unlink
from switch_models.cache.slots import Shape, Slots, new_slots, occupy, vacate


class Ghosts(NamedTuple):
    slots: Slots
    order: Queues


def new_ghosts(shape: Shape, queues: int) -> Ghosts:
    """With room for as many keys as the cache has."""
    return Ghosts(new_slots(shape), new_queues(shape.size, queues))


@inlined
def bury(ghosts: Ghosts, set_: int, queue: int, key: int) -> None:
    push(ghosts.order, queue, occupy(ghosts.slots, set_, key))


@inlined
def forget_oldest(ghosts: Ghosts, set_: int, queue: int) -> None:
    vacate(ghosts.slots, set_, pop(ghosts.order, queue))


@inlined
def revive(ghosts: Ghosts, set_: int, key: int) -> int:
    """Takes the key out, and gives the queue that it was in, or NOWHERE."""
    ghost = find(ghosts.slots.directory, key)
    if ghost == NOWHERE:
        return NOWHERE
    vacate(ghosts.slots, set_, unlink(ghosts.order, ghost))
    return queue_of(ghosts.order, ghost)
