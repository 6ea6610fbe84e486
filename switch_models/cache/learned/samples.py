"""Candidates that the forecaster has ranked, and what became of them. The network trains on these, live and offline."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from switch_models.cache.compiling import inlined, kernel, new_records
from switch_models.cache.directory import NOWHERE, draw, new_dice
from switch_models.cache.learned.lanes import Lanes, new_rows, store
from switch_models.cache.learned.spans import SPANS, span_of


class Samples(NamedTuple):
    inputs: NDArray[np.float32]
    fates: Any
    kept: NDArray[np.int64]  # How many there are.
    dice: NDArray[np.int64]


def new_samples(capacity: int, seed: int) -> Samples:
    # A sample was watched from its `first` span up to its `last`, in which the key came back if `returned`.
    fates = new_records(capacity, used_at="f8", set="i4", place="i4", first="i2", last="i2", returned="?")
    return Samples(new_rows(capacity), fates, np.zeros(1, np.int64), new_dice(seed))


@inlined
def keep(samples: Samples, inputs: Lanes, place: int, set_: int, used_at: float, now: float) -> int:
    """When full it drops one at random, so that some grow old enough to tell of long gaps."""
    sample: int = samples.kept[0]
    if sample < len(samples.fates):
        samples.kept[0] += 1
    else:
        sample = draw(samples.dice, sample)
    store(samples.inputs[sample], inputs)
    fate = samples.fates[sample]
    fate.used_at, fate.set, fate.place = used_at, set_, place
    fate.first, fate.last, fate.returned = span_of(now - used_at), SPANS, False
    return sample


@inlined
def close(samples: Samples, sample: int, place: int, clocks: NDArray[np.float64], returned: bool) -> None:
    """Its key came back, or can be watched no longer."""
    fate = samples.fates[sample]
    if fate.place == place:
        fate.place, fate.last, fate.returned = NOWHERE, span_of(clocks[fate.set] - fate.used_at), returned


@inlined
def known_until(fate: Any, clocks: NDArray[np.float64]) -> int:
    """The first span of which it says nothing. One still running counts for no sample, or returns would seem early."""
    return min(span_of(clocks[fate.set] - fate.used_at), fate.last + fate.returned)


def spans_known(fates: Any, clocks: NDArray[np.float64]) -> NDArray[np.int64]:
    until = np.empty(len(fates), np.int64)
    _fill_known(fates, clocks, until)
    return until


@kernel
def _fill_known(fates: Any, clocks: NDArray[np.float64], until: NDArray[np.int64]) -> None:
    for sample in range(len(fates)):
        until[sample] = known_until(fates[sample], clocks)
