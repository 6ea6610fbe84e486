"""`flowhelm multicast`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from controller_apps.multicast.live_commands import groups
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson
from flowhelm.core.units import parse_time
from flowhelm.learning.options import Jobs, Out, Plot, RivalSeeds, Scheduler, Seed
from flowhelm.learning.training import Training

_SOLVERS = "default, fast, exact, spt, pearl, pearl-paper, MODEL.onnx or FILE.py:NAME."
_LONGEST_TIME_LIMIT = 86400
_ITERATIONS = {"paper": 600, "graph": 200}


class Cost(StrEnum):
    hops = "hops"
    delay = "delay"


class Form(StrEnum):
    graph = "graph"
    paper = "paper"


multicast = typer.Typer(help="Show groups, and build multicast trees.", no_args_is_help=True, add_completion=False)
multicast.add_typer(groups, name="groups")


@multicast.command()
def tree(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="STP or PACE files, topology files, or names such as sndlib/geant."),
    ],
    solver: Annotated[str, typer.Option("--solver", "--policy", help=_SOLVERS)] = "default",
    time_limit: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="For each file. Default: 1, or 60 for exact.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="A node, switch or host. Default: the first terminal.")] = None,
    member: Annotated[
        list[str] | None, typer.Option(help="Repeat it. Default: the file's terminals, or all hosts.")
    ] = None,
    cost: Annotated[Cost, typer.Option(case_sensitive=False, help="What a topology's link costs.")] = Cost.hops,
    max_delay: Annotated[str | None, typer.Option(help="From the source to each member, such as 20ms.")] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Build the cheapest tree from a source to its members. Exits 1 if there is none, or exact finds no proof."""
    seconds = _seconds(time_limit or ("60" if solver.strip().lower() == "exact" else "1"))
    bound = None if max_delay is None else parse_time(max_delay)
    from controller_apps.multicast.steiner.instances import Wishes
    from controller_apps.multicast.tree_command import solve_files

    wishes = Wishes(source, member or (), bound, cost is Cost.delay)
    raise typer.Exit(solve_files(files, solver, seconds, wishes, plot, as_json))


@multicast.command()
def train(
    context: typer.Context,
    out: Out = Path("pearl.onnx"),
    form: Annotated[
        Form, typer.Option(case_sensitive=False, help="A graph network for any size, or the paper's 10-node matrix.")
    ] = Form.graph,
    iterations: Annotated[
        int | None, typer.Option(min=1, help="Each has 32 new tasks and 12 updates. Default: 200, or 600 for paper.")
    ] = None,
    seed: Seed = 0,
    seeds: RivalSeeds = 1,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Meta-train PEARL on random networks. Use the model with --solver MODEL.onnx."""
    training = Training(context, out, seed, seeds, jobs, scheduler)
    from controller_apps.multicast.pearl.forms import FORMS
    from controller_apps.multicast.train import Course

    course = Course(FORMS[form], iterations or _ITERATIONS[form])
    training.run(course.fit, course.judge, "Saving over `fast`")


@multicast.command()
def evaluate(
    solver: Annotated[
        list[str] | None, typer.Option("--solver", "--policy", help=f"{_SOLVERS} Repeat it. Default: all but exact.")
    ] = None,
    topology: Annotated[
        list[str] | None, typer.Option(help="Draw groups on this network instead of the paper's. Repeat it.")
    ] = None,
    graphs: Annotated[int, typer.Option(min=1, max=100_000, help="Problems in each setting.")] = 200,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Compare solvers with the optimum in the paper's four settings, and show what PEARL's context is worth."""
    from controller_apps.multicast import reports
    from controller_apps.multicast.evaluate import compare
    from controller_apps.multicast.pearl.tasks import DENSITIES

    solvers = list(dict.fromkeys(solver or ["spt", "fast", "pearl-paper", "pearl", "default"]))
    rows = compare(list(dict.fromkeys(topology or DENSITIES)), solvers, graphs, seed, jobs, scheduler)
    reports.print_results(rows, as_json)
    if plot:
        reports.plot_results(rows, plot)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = parse_time(text)
    if not 0 < seconds <= _LONGEST_TIME_LIMIT:
        raise InputError(f"--time-limit {text}: expected over 0 seconds, and at most {_LONGEST_TIME_LIMIT}")
    return seconds
