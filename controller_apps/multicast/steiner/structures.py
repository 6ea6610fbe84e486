"""Arrays, a priority queue and disjoint sets, for kernels."""

from typing import NamedTuple

import numpy as np

from controller_apps.multicast.steiner.compiling import allocator, helper
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints

NONE = -1


# Each form of `np.full` and its kin is compiled anew, so all kernels share these few.
@allocator
def _ints(size: int, value: int) -> Ints:
    array = np.empty(size, np.int32)
    for index in range(size):
        array[index] = value
    return array


@allocator
def floats(size: int, value: float) -> Floats:
    array = np.empty(size, np.float64)
    for index in range(size):
        array[index] = value
    return array


@allocator
def flags(size: int) -> Flags:
    array = np.empty(size, np.bool_)
    for index in range(size):
        array[index] = False
    return array


@allocator
def zeros(size: int) -> Ints:
    return _ints(size, 0)


@allocator
def nones(size: int) -> Ints:
    return _ints(size, NONE)


class Heap(NamedTuple):
    """A heap with four children to a place, which holds each item at most once."""

    keys: Floats
    items: Ints
    place_of: Ints
    size: Ints  # One number.


@allocator
def new_heap(items: int) -> Heap:
    return Heap(floats(items + 1, 0.0), zeros(items + 1), nones(items), zeros(1))


@helper
def push(heap: Heap, item: int, key: float) -> None:
    """Adds an item, or lowers its key."""
    keys, items, place_of, size = heap
    place = place_of[item]
    if place == NONE:
        place = size[0]
        size[0] += 1
    while place > 0:
        above = (place - 1) >> 2
        if keys[above] <= key:
            break
        keys[place], items[place] = keys[above], items[above]
        place_of[items[place]] = place
        place = above
    keys[place], items[place], place_of[item] = key, item, place


@helper
def pop(heap: Heap) -> int:
    keys, items, place_of, size = heap
    top: int = items[0]
    size[0] -= 1
    last, place = size[0], 0
    key, item = keys[last], items[last]
    while 4 * place + 1 < last:
        first = 4 * place + 1
        least, least_key = first, keys[first]
        for child in range(first + 1, min(first + 4, last)):
            if keys[child] < least_key:
                least, least_key = child, keys[child]
        if least_key >= key:
            break
        keys[place], items[place] = least_key, items[least]
        place_of[items[place]] = place
        place = least
    keys[place], items[place], place_of[item] = key, item, place
    place_of[top] = NONE
    return top


@helper
def find(leader: Ints, item: int) -> int:
    """The item that stands for a set. Sets start out as `nones`."""
    while leader[item] != NONE:
        if leader[leader[item]] != NONE:
            leader[item] = leader[leader[item]]
        item = leader[item]
    return item


@helper
def unite(leader: Ints, a: int, b: int) -> bool:
    """Whether they were apart."""
    a, b = find(leader, a), find(leader, b)
    if a != b:
        leader[max(a, b)] = min(a, b)
    return a != b
