"""Made-up traces: random blends of the ways in which programs and people reuse keys."""

from collections.abc import Callable
from typing import Any

import numpy as np

Keys = Any  # An array of int64.
Pattern = Callable[[np.random.Generator, int, int], Keys]  # Of a length, for a cache of a size.


def make_up(rng: np.random.Generator, length: int, size: int) -> Keys:
    patterns = rng.choice(len(_PATTERNS), rng.integers(1, 6))
    keys, times = [], []
    for number, (pattern, share) in enumerate(zip(patterns, rng.dirichlet(np.ones(len(patterns))), strict=True)):
        part = _PATTERNS[pattern](rng, int(length * share) + 1, size)
        if rng.random() < 0.25:
            part = part.repeat(rng.geometric(rng.uniform(0.4, 0.9), len(part)))[: len(part)]
        keys.append(_relabel(rng, part) + (number << 40))
        times.append(_timing(rng, len(part)))
    blend = np.concatenate(keys)[np.concatenate(times).argsort(kind="stable")]
    return _by_first_use(blend) if rng.random() < 0.3 else blend


def _about(rng: np.random.Generator, low: float, high: float) -> int:
    return max(int(np.exp(rng.uniform(np.log(low), np.log(high)))), 1)


def _timing(rng: np.random.Generator, length: int) -> Any:
    """From 0 to 1: evenly or in spurts, and throughout or for a phase."""
    steps = rng.exponential(size=length) * (rng.random(length) < 1 / _about(rng, 0.2, 2000))
    times = steps.cumsum() / (steps.sum() + 1)
    start, stop = np.sort(rng.random(2)) if rng.random() < 0.3 else (0, 1)
    return start + times * (stop - start)


def _relabel(rng: np.random.Generator, keys: Keys) -> Keys:
    """Keys that are near each other may or may not be alike."""
    return keys * rng.choice([1, 1, 8, 32, 2654435761]) % 2**39


def _by_first_use(keys: Keys) -> Keys:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


def _zipf(rng: np.random.Generator, length: int, keys: int) -> Keys:
    weights = (np.arange(1, keys + 1) ** -rng.uniform(0.3, 1.3)).cumsum()
    return weights.searchsorted(rng.random(length) * weights[-1])


def _popular(rng: np.random.Generator, length: int, size: int) -> Keys:
    """Independent draws, from a ranking that may drift."""
    drift = np.arange(length) // _about(rng, 2, 2000) * (rng.random() < 0.5)
    return _zipf(rng, length, _about(rng, size, 300 * size)) - drift + length


def _loop(rng: np.random.Generator, length: int, size: int) -> Keys:
    period = _about(rng, size / 3, 40 * size)
    steps = np.arange(2 * length)
    return (steps % period)[rng.random(len(steps)) < rng.choice([1, 1, 0.9, 0.6])][:length]


def _scan(rng: np.random.Generator, length: int, size: int) -> Keys:
    """Each key is used a fixed number of times, as in a pipeline, and then never again."""
    lags = [0] + [_about(rng, size / 8, 30 * size) for _ in range(rng.integers(3))]
    times = np.arange(length // len(lags) + 1)[:, None] + np.array(lags)
    return (times + rng.normal(0, rng.choice([0, 0.05, 0.3]), times.shape) * lags).ravel().argsort() // len(lags)


def _fading(rng: np.random.Generator, length: int, size: int) -> Keys:
    """Keys come, are used for a while at a pace of their own, and go."""
    uses = np.minimum(rng.zipf(rng.uniform(1.5, 2.5), length), _about(rng, 20, 2000))
    keys = np.arange(length).repeat(uses)[:length]
    pace = rng.lognormal(np.log(_about(rng, size / 4, 30 * size)), rng.uniform(0.2, 1.5), length)
    pace /= uses ** rng.uniform(0, 0.7)
    elapsed = (pace[keys] * rng.lognormal(0, rng.uniform(0.3, 2.5), length)).cumsum()
    first = keys.searchsorted(keys)
    born = rng.random(length)[keys] * length
    return keys[((born + elapsed - elapsed[first]) % length).argsort()]


def _files(rng: np.random.Generator, length: int, size: int) -> Keys:
    """Runs of keys, each read from its start, some more often than others."""
    usual = _about(rng, 2, max(size, 4))
    reads, count = length // usual + 2, _about(rng, 2 * size, 100 * size) // usual + 2
    extents = rng.geometric(1 / usual, count)
    chosen = _zipf(rng, reads, count) + np.arange(reads) // _about(rng, 2, 2000)
    starts, lengths = (extents.cumsum() - extents)[chosen % count], extents[chosen % count]
    return (np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths))[:length]


_PATTERNS: tuple[Pattern, ...] = (_popular, _popular, _fading, _fading, _files, _files, _loop, _scan)
