"""Runs one function on many cases: on this machine's cores, or on a Dask cluster, with the same results."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, as_completed
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from flowhelm.core.errors import SetupError
from flowhelm.core.output import note
from flowhelm.core.progress import progress

Case = TypeVar("Case")
Result = TypeVar("Result")

_SECONDS_ALONE = 0.5
_SECONDS_TO_CONNECT = 5
_one_case_at_a_time = threading.Lock()


def sweep(
    function: Callable[[Case], Result],
    cases: Sequence[Case],
    what: str,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Result]:
    """Results in the order of the cases. The function must be importable, and draw all chance from its case."""
    with progress(what, len(cases), "runs", is_shown=len(cases) > 1) as bar:
        if scheduler:
            return _on_cluster(function, cases, scheduler, bar.update)
        return _on_this_machine(function, cases, jobs, bar.update)


def _on_this_machine(
    function: Callable[[Case], Result], cases: Sequence[Case], jobs: int | None, count: Callable[[], object]
) -> list[Result]:
    """With no `jobs`, this process begins alone and others join it, so that a short sweep waits for none to start."""
    processes = min(jobs or len(os.sched_getaffinity(0)), len(cases))
    results = [Future[Result]() for _ in cases]
    waiting = zip(cases, results, strict=True)

    def work(run: Callable[[Case], Result]) -> None:
        for case, result in waiting:
            try:
                result.set_result(run(case))
                count()
            except Exception as error:
                deque(waiting, maxlen=0)  # No further case begins.
                result.set_exception(error)

    works_here = not jobs or processes == 1
    with _helpers(processes - works_here, _SECONDS_ALONE * works_here, function, work):
        if works_here:
            work(function)
        for result in as_completed(results):
            result.result()
    return [result.result() for result in results]


@contextmanager
def _helpers(count: int, delay: float, function: Callable[[Any], Any], work: Callable[[Any], None]) -> Iterator[None]:
    """Processes that start after the delay. For each, a thread gives `work` the way to call the function there."""
    if count < 1:
        yield
        return
    # A fork would copy locks that torch's or onnxruntime's threads hold. Ctrl-C is for the parent to act on.
    context, before = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    is_over, starting = threading.Event(), threading.Lock()

    def call(called: Callable[[Any], Any], argument: object) -> Any:
        try:
            with starting:
                if is_over.is_set():
                    raise CancelledError
                answer = pool.submit(called, argument)
            return answer.result()
        except BrokenExecutor:
            raise SetupError("a worker process was killed, perhaps for want of memory: try --jobs 1") from None

    def assist() -> None:
        if not is_over.wait(delay):
            with suppress(Exception):  # The first case will meet the same error, and report it.
                call(callable, function)  # It takes no case until its imports are done.
            work(partial(call, function))

    for _ in range(count):
        threading.Thread(target=assist, daemon=True).start()
    try:
        yield
    finally:
        with starting:
            is_over.set()
        # A pool would finish its running cases first, which may take minutes.
        for worker in set(multiprocessing.active_children()) - before:
            worker.terminate()
        pool.shutdown()


def _on_cluster(
    function: Callable[[Case], Result], cases: Sequence[Case], address: str, count: Callable[[], object]
) -> list[Result]:
    try:
        import distributed
    except ImportError:
        raise SetupError("--scheduler needs Dask: in Flowhelm's folder, run `pip install '.[cluster]'`") from None
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError):
        raise SetupError(f"no Dask scheduler answers at {address}") from None
    with client:
        if not client.nthreads():
            note(f"Waiting for a worker to join {address}")
        results = [client.submit(_as_if_here, Path.cwd(), partial(function, case), pure=False) for case in cases]
        try:
            for result in distributed.as_completed(results, loop=client.loop):
                if result.status != "finished":
                    result.result()
                count()
            return [result.result() for result in results]
        except distributed.KilledWorker:
            raise SetupError("one case killed several Dask workers in turn, perhaps for want of memory") from None
        except CancelledError:
            raise SetupError(f"the Dask scheduler at {address} dropped the work") from None


def _as_if_here(folder: Path, run: Callable[[], Result]) -> Result:
    """A worker's threads share torch's random numbers, and the folder from which users' files are found."""
    with _one_case_at_a_time, chdir(folder if folder.is_dir() else "."):
        return run()
