"""Which key each slot of a cache holds, and which slots are free."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import as_int, inlined
from switch_models.cache.directory import Directory, clear, new_directory, put


class Shape(NamedTuple):
    """Set `s` has the slots from `s * ways` on. A flow table is one set."""

    sets: int
    ways: int
    seed: int = 0
    of_packets: bool = True  # Whether its keys are flows, and its requests have times, lengths and flags.

    @property
    def size(self) -> int:
        return self.sets * self.ways


class Slots(NamedTuple):
    directory: Directory
    spare: NDArray[np.int32]  # A row for each set: its free slots come last.
    used: NDArray[np.int32]  # By set.


def new_slots(shape: Shape) -> Slots:
    spare = np.arange(shape.size, dtype=np.int32).reshape(shape.sets, shape.ways)
    return Slots(new_directory(shape.size), spare, np.zeros(shape.sets, np.int32))


@inlined
def is_full(slots: Slots, set_: int) -> bool:
    return as_int(slots.used[set_]) == len(slots.spare[set_])


@inlined
def key_in(slots: Slots, slot: int) -> int:
    return as_int(slots.directory.places[slot].key)


@inlined
def occupy(slots: Slots, set_: int, key: int) -> int:
    """Gives the key the slot that was freed last, of a set that is not full."""
    slot = as_int(slots.spare[set_, slots.used[set_]])
    slots.used[set_] += 1
    put(slots.directory, slot, key)
    return slot


@inlined
def hand_over(slots: Slots, slot: int, key: int) -> None:
    clear(slots.directory, slot)
    put(slots.directory, slot, key)


@inlined
def vacate(slots: Slots, set_: int, slot: int) -> None:
    clear(slots.directory, slot)
    slots.used[set_] -= 1
    slots.spare[set_, slots.used[set_]] = slot
