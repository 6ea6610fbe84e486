"""A hash table from keys to a fixed number of places."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import as_int, inlined, new_records, prefetch

NOWHERE = -1


class Directory(NamedTuple):
    buckets: NDArray[np.int32]  # The first place of each chain.
    places: Any  # And a spare one, at NOWHERE, so that the end of a chain needs no branch.


def new_directory(places: int) -> Directory:
    # Empty buckets spare the processor wrong guesses, for as long as they fit its cache.
    buckets = np.full((8 if places < 2**14 else 2) << places.bit_length(), NOWHERE, np.int32)
    return Directory(buckets, new_records(places + 1, key="i8", next="i4", previous="i4"))


@inlined
def scramble(number: int) -> int:
    """32 bits that look random, even for numbers in a row."""
    mixed = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    return as_int((mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(32))


@inlined
def draw(dice: NDArray[np.int64], sides: int) -> int:
    """A random number below `sides`. The dice are one counter, which starts at a seed."""
    dice[0] += 1
    return scramble(dice[0]) * sides >> 32


def new_dice(seed: int) -> NDArray[np.int64]:
    return np.array([seed << 32])


@inlined
def _bucket(directory: Directory, key: int) -> int:
    return scramble(key) & len(directory.buckets) - 1


@inlined
def find(directory: Directory, key: int) -> int:
    place = as_int(directory.buckets[_bucket(directory, key)])
    while place != NOWHERE and directory.places[place].key != key:
        place = directory.places[place].next
    return place


@inlined
def expect(directory: Directory, soon: int, later: int) -> int:
    """Fetches ahead what `find` will read for two keys, and gives the place that it will try first for the sooner."""
    prefetch(directory.buckets, _bucket(directory, later))
    place = as_int(directory.buckets[_bucket(directory, soon)])
    prefetch(directory.places, place)
    return place


@inlined
def put(directory: Directory, place: int, key: int) -> None:
    bucket, link = _bucket(directory, key), directory.places[place]
    link.key, link.next, link.previous = key, directory.buckets[bucket], NOWHERE
    directory.buckets[bucket] = directory.places[link.next].previous = place


@inlined
def clear(directory: Directory, place: int) -> None:
    link = directory.places[place]
    directory.places[link.next].previous = link.previous
    if link.previous == NOWHERE:
        directory.buckets[_bucket(directory, link.key)] = link.next
    else:
        directory.places[link.previous].next = link.next
