"""Runs solvers in a process of its own, where compiling, a crash or an endless loop cannot hold up the controller."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from flowhelm.core.plugins import explain
from flowhelm.core.snapshots import Files, pin

_NICENESS = 10
_LOADING_SECONDS = 600  # The first use of a solver compiles it.
_GRACE_SECONDS = 30


class Task(NamedTuple):
    root: int
    terminals: list[int]
    max_delay: float | None


class Job(NamedTuple):
    """Several trees on one graph, whose nodes and edges are numbered from 0. `files` are the solver's snapshot."""

    solver: str
    seconds: float
    nodes: int
    ends: list[tuple[int, int]]
    costs: list[float]
    delays: list[float]
    tasks: list[Task]
    files: Files = {}  # noqa: RUF012 (never changed)


class Solution(NamedTuple):
    edges: list[int]
    is_optimal: bool = False
    failure: str = ""


def solutions(job: Job) -> Iterator[Solution]:
    """Each tree has been verified. Terminals that no path serves within the delay bound are left out."""
    from controller_apps.multicast.policies import load, solve, unreachable
    from controller_apps.multicast.steiner.problem import Problem

    solver = None
    for root, terminals, max_delay in job.tasks:
        try:
            solver = solver or load(job.solver)
            problem = Problem.of(job.nodes, job.ends, job.costs, root, terminals, job.delays, max_delay)
            tree = solve(problem.without(unreachable(problem)), solver, job.seconds)
            yield Solution(tree.edges, tree.is_optimal)
        except Exception as error:
            yield Solution([], failure=explain(error))


class Worker:
    """The process starts with the first job, and again after one that ended it or when the solver's files change."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "multicast")
        self._running: tuple[BaseProcess, Connection] | None = None
        self._files: Files = {}

    def submit(self, job: Job) -> Future[list[Solution]]:
        return self._thread.submit(self._run, job)

    def _run(self, job: Job) -> list[Solution]:
        found: list[Solution] = []
        if job.files != self._files:
            self._stop()
            self._files = job.files
        try:
            _, pipe = self._running = self._running or _start(job.files)
        except OSError as error:
            return [Solution([], failure=f"its process did not start: {error}")] * len(job.tasks)
        failure = "its process ended"
        with suppress(EOFError, OSError):
            pipe.send(job._replace(files={}))  # The process has them already.
            while len(found) < len(job.tasks) and pipe.poll(
                job.seconds + (_GRACE_SECONDS if found else _LOADING_SECONDS)
            ):
                found.append(pipe.recv())
            failure = "it ran far past its time limit"
        if len(found) < len(job.tasks):
            self._stop()
        return found + [Solution([], failure=failure)] * (len(job.tasks) - len(found))

    def _stop(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            process.kill()
            process.join()
            pipe.close()


def _start(files: Files) -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(target=_serve, args=[theirs, files], daemon=True)
        process.start()
    return process, ours


def _serve(pipe: Connection, files: Files) -> None:
    pin(files)
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_controller, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            for solution in solutions(pipe.recv()):
                pipe.send(solution)


def _end_with_controller() -> None:
    if controller := multiprocessing.parent_process():
        controller.join()
        os._exit(0)
