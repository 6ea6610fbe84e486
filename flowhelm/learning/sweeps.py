"""Runs one function on many cases: here, in local processes, or on a Dask cluster, with the same results."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import TypeVar

from flowhelm.core.errors import SetupError
from flowhelm.core.progress import progress

Case = TypeVar("Case")
Result = TypeVar("Result")

_SECONDS_TO_CONNECT = 5


def sweep(
    function: Callable[[Case], Result],
    cases: Sequence[Case],
    what: str,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Result]:
    """Results in the order of the cases. The function must be importable, and draw all chance from its case."""
    jobs = min(jobs or len(os.sched_getaffinity(0)), len(cases))
    if scheduler:
        finished = _on_cluster(function, cases, scheduler)
    else:
        finished = _in_processes(function, cases, jobs) if jobs > 1 else enumerate(map(function, cases))
    results = {}
    with progress(what, len(cases), "runs") as bar:
        for index, result in finished:
            results[index] = result
            bar.update()
    return [results[index] for index in range(len(cases))]


def _in_processes(function: Callable[[Case], Result], cases: Sequence[Case], jobs: int) -> Iterator[tuple[int, Result]]:
    # A fork would copy locks that torch's or onnxruntime's threads hold. Ctrl-C is for the parent to act on.
    before = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        futures = {pool.submit(function, case): index for index, case in enumerate(cases)}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenExecutor:
        raise SetupError("a worker process was killed, perhaps for want of memory: try --jobs 1") from None
    finally:
        # A pool would finish its running cases first, which may take minutes.
        for worker in set(multiprocessing.active_children()) - before:
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _on_cluster(
    function: Callable[[Case], Result], cases: Sequence[Case], address: str
) -> Iterator[tuple[int, Result]]:
    try:
        import distributed
    except ImportError:
        raise SetupError("--scheduler needs Dask: in Flowhelm's folder, run `pip install '.[cluster]'`") from None
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError):
        raise SetupError(f"no Dask scheduler answers at {address}") from None
    with client:
        futures = {client.submit(function, case, pure=False): index for index, case in enumerate(cases)}
        for future, result in distributed.as_completed(futures, loop=client.loop, with_results=True):
            yield futures[future], result
