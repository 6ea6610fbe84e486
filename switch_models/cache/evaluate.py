"""Compares policies on runs, as a table, as JSON Lines or as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from flowhelm.core.output import note, print_json, print_table
from flowhelm.learning.intervals import Interval
from flowhelm.learning.sweeps import sweep
from switch_models.cache.policies import BELADY
from switch_models.cache.simulate import Run, gap_closed, simulate_case

_WORTH_PROCESSES = 200_000_000  # Requests in all. Fewer are done before workers would have started and got them.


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
    if jobs is None and sum(len(run.requests) for run, _ in cases) < _WORTH_PROCESSES:
        jobs = 1
    results, scores = iter(sweep(simulate_case, cases, "Simulating", jobs, scheduler)), []
    for run in runs:
        found = list(zip(policies, results, strict=False))
        misses = {policy.strip().lower(): result.misses for policy, result in found}
        for policy, result in found:
            if result.failure:
                note(f"{policy} failed {result.fallbacks:,} times at size {run.size}, last with: {result.failure}")
            gap = gap_closed(result.misses, misses["lru"], misses[BELADY]) if misses.keys() >= {"lru", BELADY} else None
            counts = result.requests, result.misses, result.misses / result.requests
            where = Path(run.name).name, "agent" if run.is_polled else "packets"
            scores.append(Score(policy, run.size, *counts, gap, result.evictions, result.fallbacks, *where))
    return scores


def print_scores(scores: Sequence[Score], as_json: bool) -> None:
    if as_json:
        print_json(*(score._asdict() for score in scores))
        return
    columns: dict[str, list[object]] = {
        name: [getattr(score, name) for score in scores]
        for name in ("trace", "view", "size", "policy", "requests", "misses")
    }
    columns["miss ratio"] = [f"{score.miss_ratio:.2%}" for score in scores]
    if any(score.gap_closed is not None for score in scores):
        columns["gap closed"] = ["" if score.gap_closed is None else f"{score.gap_closed:.1%}" for score in scores]
    shown = [name for name, cells in columns.items() if name not in ("trace", "view") or len({*cells}) > 1]
    print_table(shown, zip(*(columns[name] for name in shown), strict=True))


def plot_scores(scores: Sequence[Score], path: Path, title: str) -> None:
    from flowhelm.learning.plots import draw_curves, panels  # matplotlib is slow to import.

    ratios = {(score.policy, score.size): Interval(score.miss_ratio, None) for score in scores}
    sizes = sorted({score.size for score in scores})
    curves = {score.policy: [ratios[score.policy, size] for size in sizes] for score in scores}
    with panels(path) as (axes,):
        draw_curves(axes, sizes, curves, "entries", "miss ratio", log_x=True)
        axes.set_title(title)
