"""ARC (Megiddo and Modha, 2003): keys seen once and keys seen again share the cache, as their ghosts suggest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.classical.ghosts import Ghosts, bury, forget_oldest, new_ghosts, revive
from switch_models.cache.compiling import new_records
from switch_models.cache.directory import NOWHERE, expect
from switch_models.cache.queues import Queues, length, new_queues, pop, push, unlink
from switch_models.cache.requests import Action, Request
from switch_models.cache.slots import Shape


class Arc(NamedTuple):
    order: Queues  # Two for each set: seen once, and seen again.
    ghosts: Ghosts  # The same two.
    keys: NDArray[np.int64]
    sets: Any
    ways: int

    def expect(self, soon: int, later: int) -> None:
        expect(self.ghosts.slots.directory, soon, later)

    def hit(self, slot: int, request: Request) -> None:
        push(self.order, 2 * request.set + 1, unlink(self.order, slot))

    def miss(self, request: Request) -> None:
        if request.action != Action.ENTER:
            return
        once, again, state = 2 * request.set, 2 * request.set + 1, self.sets[request.set]
        ghosts_once, ghosts_again = length(self.ghosts.order, once), length(self.ghosts.order, again)
        state.revived_from = revive(self.ghosts, request.set, request.key)
        if state.revived_from == once:
            state.room_for_once = min(state.room_for_once + max(ghosts_again / ghosts_once, 1.0), self.ways)
        elif state.revived_from == again:
            state.room_for_once = max(state.room_for_once - max(ghosts_once / ghosts_again, 1.0), 0.0)

    def evict(self, request: Request) -> int:
        once, again, state = 2 * request.set, 2 * request.set + 1, self.sets[request.set]
        held_once, ghosts_once = length(self.order, once), length(self.ghosts.order, once)
        if state.revived_from == NOWHERE:
            if held_once + ghosts_once >= self.ways:
                if not ghosts_once:
                    return pop(self.order, once)
                forget_oldest(self.ghosts, request.set, once)
            elif ghosts_once + length(self.ghosts.order, again) == self.ways:
                forget_oldest(self.ghosts, request.set, again)
        too_many = held_once > state.room_for_once or (held_once == state.room_for_once and state.revived_from == again)
        queue = once if (held_once > 0 and too_many) or held_once == self.ways else again
        slot = pop(self.order, queue)
        bury(self.ghosts, request.set, queue, self.keys[slot])
        return slot

    def admit(self, slot: int, request: Request) -> None:
        self.keys[slot] = request.key
        push(self.order, 2 * request.set + (self.sets[request.set].revived_from != NOWHERE), slot)

    def remove(self, slot: int, request: Request) -> None:
        unlink(self.order, slot)


def new_arc(shape: Shape) -> Arc:
    order, ghosts = new_queues(shape.size, 2 * shape.sets), new_ghosts(shape, 2 * shape.sets)
    sets = new_records(shape.sets, room_for_once="f8", revived_from="i8")
    return Arc(order, ghosts, np.zeros(shape.size, np.int64), sets, shape.ways)
