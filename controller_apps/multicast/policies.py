"""The solvers by name, and the one way to call them. Importing this loads no compiled code."""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from controller_apps.multicast.steiner.problem import Answer, Problem, Solver, Tree, orient, verify
from flowhelm.core.errors import RefusedError
from flowhelm.learning.policies import Catalogue

_SAMPLE = Problem.of(4, [(0, 1), (1, 2), (1, 3)], [1, 1, 1], 0, [2, 3])


class UnreachableError(RefusedError):
    def __init__(self, terminals: list[int]) -> None:
        super().__init__(f"no path from the source serves terminal {terminals[0]}")
        self.terminals = terminals


def _on_first_use(name: str) -> Solver:
    """Importing a solver may compile it, which the check of a config must not wait for."""
    return lambda problem, seconds: pkgutil.resolve_name(f"controller_apps.multicast.{name}")(problem, seconds)


def _from_model(path: Path) -> Any:
    raise NotImplementedError


SOLVERS: Catalogue[Solver] = Catalogue(
    "solver",
    {
        "default": _on_first_use("steiner.construction:fast"),
        "fast": _on_first_use("steiner.construction:fast"),
        "spt": _on_first_use("steiner.construction:shortest_paths"),
    },
    _from_model,
)


def unreachable(problem: Problem) -> list[int]:
    """The terminals beyond a partition or the delay bound. `problem.without` them has a tree."""
    from controller_apps.multicast.steiner.delays import out_of_reach

    return list(out_of_reach(problem).tolist())


def solve(problem: Problem, solver: Solver, seconds: float) -> Tree:
    """A verified tree. A solver need not heed the delay bound: terminals that it leaves late get quicker paths."""
    from controller_apps.multicast.steiner.delays import meet_bound

    if missed := unreachable(problem):
        raise UnreachableError(missed)
    answer = (solver() if isinstance(solver, type) else solver)(problem, seconds)
    edges, lower_bound = answer if isinstance(answer, Answer) else (answer, 0.0)
    tree = orient(problem, edges)
    if tree.delay > problem.delay_limit:
        tree = verify(problem, meet_bound(problem, np.array(tree.edges, np.int32)))
    return tree._replace(lower_bound=min(lower_bound, tree.cost))


def load(name: str) -> Solver:
    """The solver, with its code compiled or read from the cache."""
    solver = SOLVERS.find(name)
    solve(_SAMPLE, solver if name.strip().lower() in SOLVERS.built_in else SOLVERS.find("fast"), 1.0)
    return solver


def warm_up(name: str) -> Solver:
    """`load`, for a thread of the controller. A compile would hold the GIL, so another process fills the cache."""
    code = f"import os, sys; os.nice(10); from {__name__} import load; load(sys.argv[1])"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-P", "-c", code, name], env=environment, capture_output=True, check=False)
    return load(name)
