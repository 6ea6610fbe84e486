"""The solvers by name, and the one way to call them. Importing this loads no compiled code."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from controller_apps.multicast.pearl.forms import GRAPH, PAPER, open_model
from controller_apps.multicast.steiner.problem import Answer, Problem, Reply, Solver, Tree, orient, verify
from flowhelm.core.errors import FlowhelmError, RefusedError
from flowhelm.core.plugins import explain
from flowhelm.learning.policies import Catalogue

_SAMPLE = Problem.of(4, [(0, 1), (1, 2), (1, 3)], [1, 1, 1], 0, [2, 3])


class UnreachableError(RefusedError):
    def __init__(self, terminal: int) -> None:
        super().__init__(f"no path from the source serves terminal {terminal}")


class _Deferred:
    """Importing a solver may compile it, which the check of a config must not wait for."""

    def __init__(self, make: Callable[[], Solver]) -> None:
        self.load = cache(make)

    def __call__(self, problem: Problem, seconds: float) -> Reply:
        return self.load()(problem, seconds)


def _steiner(name: str) -> Solver:
    return _Deferred(lambda: pkgutil.resolve_name(f"controller_apps.multicast.steiner.{name}"))


def _pearl(path: Path) -> Solver:
    return _Deferred(lambda: pkgutil.resolve_name("controller_apps.multicast.pearl.solver:Pearl")(path))


def _from_model(path: Path) -> Solver:
    open_model(path)
    return _pearl(path)


SOLVERS: Catalogue[Solver] = Catalogue(
    "solver",
    {
        "default": _steiner("anytime:default"),
        "fast": _steiner("construction:fast"),
        "exact": _steiner("exact:exact"),
        "spt": _steiner("construction:shortest_paths"),
        "pearl": _pearl(GRAPH.shipped_model),
        "pearl-paper": _pearl(PAPER.shipped_model),
    },
    _from_model,
)


@contextmanager
def _explained() -> Iterator[None]:
    """A user's solver may raise anything."""
    try:
        yield
    except FlowhelmError:
        raise
    except (Exception, SystemExit) as error:
        raise RefusedError(f"the solver failed: {explain(error)}") from error


def load(name: str) -> Solver:
    """The solver, ready to keep a time limit: its code is compiled, or read from the cache."""
    solver = SOLVERS.find(name)
    if isinstance(solver, _Deferred):
        solve(_SAMPLE, ready := solver.load(), 1.0)
        return ready
    solve(_SAMPLE, SOLVERS.find("fast"), 1.0)
    with _explained():
        return cast(Solver, solver()) if isinstance(solver, type) else solver


def warm_up() -> None:
    """Compiles every solver's kernels. Those of `exact` and `fast` are among the default's."""
    load("default")
    load("pearl")


def unreachable(problem: Problem) -> list[int]:
    """The terminals beyond a partition or the delay bound. `problem.without` them has a tree."""
    from controller_apps.multicast.steiner.delays import out_of_reach

    return list(out_of_reach(problem).tolist())


def solve(problem: Problem, solver: Solver, seconds: float) -> Tree:
    """A verified tree. A solver need not heed the delay bound: terminals that it leaves late get quicker paths."""
    from controller_apps.multicast.steiner.delays import meet_bound

    if missed := unreachable(problem):
        raise UnreachableError(missed[0])
    with _explained():
        reply = solver(problem, seconds)
        edges, lower_bound = reply if isinstance(reply, Answer) else (reply, 0.0)
        tree = orient(problem, edges)
    lower_bound = min(float(lower_bound), tree.cost)
    if tree.delay > problem.delay_limit:
        tree = verify(problem, meet_bound(problem, np.array(tree.edges, np.int32)))
    return tree._replace(lower_bound=lower_bound)
