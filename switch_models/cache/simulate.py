"""Plays a trace through a table, and counts the misses."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.core.progress import progress
from flowhelm.learning.decisions import OfflineDecisions
from switch_models.cache.classical.belady import new_belady
from switch_models.cache.compiling import kernel
from switch_models.cache.policies import BELADY, Maker
from switch_models.cache.polling import as_the_agent_acts, serve_polled
from switch_models.cache.requests import Action, Records
from switch_models.cache.serving import NO_KEY
from switch_models.cache.slots import Shape
from switch_models.cache.table import Table
from switch_models.cache.traces import LINE_BYTES, Kind, Trace

USUAL_SIZES = "1%", "10%"
LLC_SIZES, LLC_WAYS = ("2MB",), 16
_SIZE = re.compile(r"(\d{1,18})|(\d{1,3}(?:\.\d+)?) ?%|(\d{1,9}) ?([kmg])i?b", re.IGNORECASE)
_BATCH = 2**13  # Few enough to stay in the processor's cache until they are tallied.


class Run(NamedTuple):
    """A trace on one cache, ready for any policy."""

    name: str
    requests: Records
    size: int  # As asked for. The shape is smaller if the trace could never fill that.
    shape: Shape
    is_polled: bool
    counted_from: int  # The requests before it only warm the cache up.


class Result(NamedTuple):
    requests: int
    misses: int
    evictions: int
    fallbacks: int  # Evictions that LRU chose, because the policy gave way.


def parse_sizes(texts: Sequence[str], trace: Trace, ways: int | None) -> list[int]:
    """Entries, a share of the keys such as `1%`, or for memory accesses bytes such as `2MB`."""
    sizes, keys, ways = [], 0, _ways(trace, ways)
    for text in texts or (LLC_SIZES if trace.kind == Kind.MEMORY else USUAL_SIZES):
        found = _SIZE.fullmatch(text.strip())
        if not found or (found[3] and trace.kind != Kind.MEMORY):
            also = ", or bytes such as 2MB" if trace.kind == Kind.MEMORY else ""
            raise InputError(f"--size {text[:40]}: give a number of entries, or a share of the keys such as 1%{also}")
        if found[2]:
            keys = keys or 1 + int(np.count_nonzero(np.diff(np.sort(trace.requests["key"]))))
            size = max(int(keys * float(found[2]) / 100), int(float(found[2]) > 0))
            sizes.append(size - size % ways if ways and size > ways else size)
        else:
            sizes.append(int(found[1] or int(found[3]) * 1024 ** (1 + "kmg".index(found[4].lower())) // LINE_BYTES))
        if not sizes[-1]:
            raise InputError(f"--size {text}: a cache holds at least one entry")
    return list(dict.fromkeys(sizes))


def _ways(trace: Trace, ways: int | None) -> int:
    return LLC_WAYS * (trace.kind == Kind.MEMORY) if ways is None else ways


def plan(
    trace: Trace,
    sizes: Sequence[int],
    ways: int | None = None,
    is_polled: bool = False,
    warm_up: int = 0,
    seed: int = 0,
) -> list[Run]:
    """With 0 ways the cache is one set. None gives memory accesses 16 ways, and the rest 0."""
    requests = trace.requests
    if is_polled:
        if not trace.has_times:
            raise InputError(f"{trace.name}: --view agent needs times: give a capture, or a CSV with `time` in seconds")
        requests = as_the_agent_acts(requests)
        warm_up = int(np.append(np.flatnonzero(requests["action"] != Action.REMOVE), len(requests))[warm_up])
    runs = []
    for size in sizes:
        per_set = min(_ways(trace, ways) or size, size)
        if size % per_set:
            raise InputError(f"{size} entries do not make sets of {per_set}: change --size or --ways")
        shape = Shape(size // per_set, min(per_set, len(requests)), seed, of_packets=trace.kind == Kind.PACKETS)
        runs.append(Run(trace.name, requests, size, shape, is_polled, warm_up))
    return runs


def play(run: Run, policy: str | Maker) -> tuple[Table, Iterator[Records]]:
    """The table, and the outcomes, which it makes as they are asked for."""
    is_belady = isinstance(policy, str) and policy.strip().lower() == BELADY
    table = Table(run.shape, partial(new_belady, run.requests) if is_belady else policy, OfflineDecisions())
    if run.is_polled and not is_belady:
        return table, serve_polled(table, run.requests)
    return table, (table.serve(run.requests[at : at + _BATCH]) for at in range(0, len(run.requests), _BATCH))


def simulate(run: Run, policy: str | Maker) -> Result:
    table, batches = play(run, policy)
    counts, done = np.zeros(3, np.int64), 0
    with progress(policy if isinstance(policy, str) else "Simulating", len(run.requests), "requests") as bar:
        for outcomes in batches:
            skipped = max(run.counted_from - done, 0)
            _tally(run.requests[done + skipped :], outcomes[skipped:], counts)
            done += len(outcomes)
            bar.update(len(outcomes))
    requests, misses, evictions = counts.tolist()
    return Result(requests, misses, evictions, table.fallbacks)


@kernel
def _tally(requests: Records, outcomes: Records, counts: Records) -> None:
    counted = missed = evicted = 0
    for index in range(len(outcomes)):
        is_counted = requests[index].action != Action.REMOVE
        counted += is_counted
        missed += is_counted & (not outcomes[index].held)
        evicted += outcomes[index].victim != NO_KEY
    counts[0], counts[1], counts[2] = counts[0] + counted, counts[1] + missed, counts[2] + evicted


def simulate_case(case: tuple[Run, str]) -> Result:
    return simulate(*case)


def gap_closed(misses: int, lru: int, belady: int) -> float | None:
    """Of the misses that Belady saves over LRU, the share that a policy saves."""
    return (lru - misses) / (lru - belady) if lru > belady else None
