"""Compares policies on runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from flowhelm.learning.sweeps import sweep
from switch_models.cache.policies import BELADY
from switch_models.cache.simulate import Run, gap_closed, simulate_case


class Score(NamedTuple):
    policy: str
    size: int
    requests: int
    misses: int
    miss_ratio: float
    gap_closed: float | None  # If `lru` and `belady` ran too, and differ.
    evictions: int
    fallbacks: int
    trace: str
    view: str


def compare(
    runs: Sequence[Run], policies: Sequence[str], jobs: int | None = None, scheduler: str | None = None
) -> list[Score]:
    cases = [(run, policy) for run in runs for policy in policies]
    results, scores = iter(sweep(simulate_case, cases, "Simulating", jobs, scheduler)), []
    for run in runs:
        found = list(zip(policies, results, strict=False))
        misses = {policy.strip().lower(): result.misses for policy, result in found}
        for policy, result in found:
            gap = gap_closed(result.misses, misses["lru"], misses[BELADY]) if misses.keys() >= {"lru", BELADY} else None
            counts = result.requests, result.misses, result.misses / result.requests
            where = Path(run.name).name, "agent" if run.is_polled else "packets"
            scores.append(Score(policy, run.size, *counts, gap, result.evictions, result.fallbacks, *where))
    return scores
