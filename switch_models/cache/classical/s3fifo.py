"""S3-FIFO (Yang et al., 2023): a small queue sifts out the keys that are used once, before the main one."""

from typing import Any, NamedTuple

from switch_models.cache.classical.ghosts import Ghosts, bury, forget_oldest, new_ghosts, revive
from switch_models.cache.compiling import new_records
from switch_models.cache.directory import NOWHERE
from switch_models.cache.queues import Queues, length, new_queues, pop, push, unlink
from switch_models.cache.requests import Action, Request
from switch_models.cache.slots import Shape

_HITS_TO_MOVE_ON = 2
_MOST_HITS = 3


class S3Fifo(NamedTuple):
    order: Queues  # Two for each set: small and main.
    ghosts: Ghosts
    entries: Any
    sets: Any
    small_room: int
    main_room: int
    ghost_room: int

    def hit(self, slot: int, request: Request) -> None:
        self.entries[slot].hits = min(self.entries[slot].hits + 1, _MOST_HITS)

    def miss(self, request: Request) -> None:
        if request.action == Action.ENTER:
            self.sets[request.set].revived = revive(self.ghosts, request.set, request.key) != NOWHERE

    def evict(self, request: Request) -> int:
        small, main = 2 * request.set, 2 * request.set + 1
        self.sets[request.set].has_evicted = True
        if length(self.order, main) <= self.main_room:
            while length(self.order, small):
                slot = pop(self.order, small)
                if self.entries[slot].hits < _HITS_TO_MOVE_ON:
                    if length(self.ghosts.order, request.set) == self.ghost_room:
                        forget_oldest(self.ghosts, request.set, request.set)
                    bury(self.ghosts, request.set, request.set, self.entries[slot].key)
                    return slot
                self.entries[slot].hits = 0
                push(self.order, main, slot)
        while True:
            slot = pop(self.order, main)
            if not self.entries[slot].hits:
                return slot
            self.entries[slot].hits -= 1
            push(self.order, main, slot)

    def admit(self, slot: int, request: Request) -> None:
        small, main, state = 2 * request.set, 2 * request.set + 1, self.sets[request.set]
        overflows = not state.has_evicted and length(self.order, small) >= self.small_room
        self.entries[slot].key, self.entries[slot].hits = request.key, 0
        push(self.order, main if state.revived or overflows else small, slot)

    def remove(self, slot: int, request: Request) -> None:
        unlink(self.order, slot)


def new_s3fifo(shape: Shape) -> S3Fifo:
    small_room = max(shape.ways // 10, 1)
    return S3Fifo(
        new_queues(shape.size, 2 * shape.sets),
        new_ghosts(shape, shape.sets),
        new_records(shape.size, key="i8", hits="i8"),
        new_records(shape.sets, revived="?", has_evicted="?"),
        small_room,
        main_room=shape.ways - small_room,
        ghost_room=max(shape.ways * 9 // 10, 1),
    )
