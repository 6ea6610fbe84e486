"""`flowhelm multicast tree`: solves files, and reports each."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeVar

from controller_apps.multicast import policies
from controller_apps.multicast.steiner.instances import Instance, Wishes, load_instance
from controller_apps.multicast.steiner.problem import BadTreeError, Solver, Tree
from flowhelm.core.errors import FlowhelmError, InputError, RefusedError
from flowhelm.core.output import note, print_json
from flowhelm.core.progress import progress
from flowhelm.core.units import format_time

T = TypeVar("T")
MOST_DRAWN = 12
_MOST_EDGES_PRINTED = 200


def solve_files(
    files: Sequence[str], name: str, seconds: float, wishes: Wishes, plot: Path | None, as_json: bool
) -> int:
    """The exit status. A file that fails does not hold up the others."""
    if plot and len(files) > MOST_DRAWN:
        raise InputError(f"--plot draws at most {MOST_DRAWN} trees, not {len(files)}")
    policies.SOLVERS.checked(name)
    solver, status, drawn = None, 0, []
    for number, file in enumerate(files, 1):
        try:
            instance = _with_clock(f"reading {file}", partial(load_instance, file, wishes))
            solver = solver or _with_clock("compiling the solver, this once", partial(policies.load, name))
            what = f"solving {file}, {number} of {len(files)}"
            tree, taken = _with_clock(what, partial(_solve, file, instance, solver, seconds))
            (_print_record if as_json else _print_text)(file, instance, tree, taken)
            drawn += [(instance, tree, f"{Path(file).name}: cost {tree.cost:.10g}")] if plot else []
            if name.strip().lower() == "exact" and not tree.is_optimal:
                raise RefusedError(f"{file}: no proof within {format_time(seconds)}: give a longer --time-limit")
        except FlowhelmError as error:
            note(f"flowhelm: {error}")
            status = max(status, error.exit_status)
    if plot and drawn:
        _draw(drawn, plot)
    return status


def _solve(file: str, instance: Instance, solver: Solver, seconds: float) -> tuple[Tree, float]:
    problem, start = instance.problem, time.perf_counter()
    try:
        return policies.solve(problem, solver, seconds), time.perf_counter() - start
    except policies.UnreachableError:
        first, *others = policies.unreachable(problem)
        within = "" if problem.max_delay is None else f" within {format_time(problem.max_delay)}"
        more = f" (or {len(others)} more)" if others else ""
        source, terminal = instance.labels[problem.source], instance.labels[first]
        raise RefusedError(f"{file}: no path joins {source} to terminal {terminal}{more}{within}") from None
    except BadTreeError as error:
        raise RefusedError(f"{file}: the solver's answer is refused: {error}") from None
    except RefusedError as error:
        raise RefusedError(f"{file}: {error}") from None


def _with_clock(what: str, work: Callable[[], T]) -> T:
    """Works on another thread, so that this one can show the time and take Ctrl-C during compiled code."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    if not wait([outcome], 1).done:
        with progress(what, unit="s") as bar:
            while not wait([outcome], 1).done:
                bar.update()
    return outcome.result()


def _print_record(file: str, instance: Instance, tree: Tree, seconds: float) -> None:
    cost, labels = instance.cost_of(tree), instance.labels
    record = {
        "file": file,
        "cost": cost,
        "edges": [[labels[parent], labels[child]] for parent, _, child in tree.hops],
        "seconds": seconds,
        "optimal": tree.is_optimal,
        "lower_bound": cost if tree.is_optimal else tree.lower_bound,
    }
    print_json(record | ({"delay": tree.delay} if instance.problem.delays.any() else {}))


def _print_text(file: str, instance: Instance, tree: Tree, seconds: float) -> None:
    cost = instance.cost_of(tree)
    facts = [f"cost {cost if isinstance(cost, int) else format(cost, '.10g')}"]
    if tree.is_optimal:
        facts.append("optimal")
    elif tree.lower_bound:
        facts.append(f"at most {math.ceil(1e4 * (tree.cost / tree.lower_bound - 1)) / 100:g}% over the optimum")
    facts.append(f"{len(tree.hops)} edge{'s' * (len(tree.hops) != 1)}")
    if instance.problem.delays.any():
        facts.append(f"delay {format_time(tree.delay)}")
    print(f"{file}: {', '.join(facts)}, solved in {format_time(seconds)}", flush=True)
    pairs = [f"{instance.labels[parent]}>{instance.labels[child]}" for parent, _, child in tree.hops]
    if pairs:
        rest = ["... (--json lists all)"] if len(pairs) > _MOST_EDGES_PRINTED else []
        separator = ", " if any(" " in pair for pair in pairs) else " "
        print(" ", separator.join(pairs[:_MOST_EDGES_PRINTED]), *rest, flush=True)


def _draw(trees: Sequence[tuple[Instance, Tree, str]], path: Path) -> None:
    from controller_apps.multicast.steiner.drawing import draw_tree
    from flowhelm.learning.plots import panels

    columns = math.ceil(math.sqrt(len(trees)))
    with panels(path, math.ceil(len(trees) / columns), columns) as all_axes:
        for axes in all_axes:
            axes.set_axis_off()
        for axes, drawn in zip(all_axes, trees, strict=False):
            _with_clock("drawing", partial(draw_tree, axes, *drawn))
