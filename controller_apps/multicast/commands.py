"""`flowhelm multicast`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from controller_apps.multicast.live_commands import groups
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, print_json, print_table
from flowhelm.core.units import parse_time
from flowhelm.learning.options import Jobs, Out, Plot, Scheduler, Seed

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
    solver: Annotated[str, typer.Option(help=_SOLVERS)] = "default",
    time_limit: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="For each file. Default: 1, or 60 for exact.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="A node, switch or host. Default: the first terminal.")] = None,
    member: Annotated[
        list[str] | None, typer.Option(help="Repeat it for each. Default: the file's terminals, or all hosts.")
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
    from controller_apps.multicast.trees import solve_files

    wishes = Wishes(source, member or (), bound, cost is Cost.delay)
    raise typer.Exit(solve_files(files, solver, seconds, wishes, plot, as_json))


@multicast.command()
def train(
    out: Out = Path("pearl.onnx"),
    form: Annotated[
        Form, typer.Option(case_sensitive=False, help="A graph network for any size, or the paper's 10-node matrix.")
    ] = Form.graph,
    iterations: Annotated[
        int | None, typer.Option(min=1, help="Each has 32 new tasks and 12 updates. Default: 200, or 600 for paper.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Meta-train PEARL on random networks. Use the model with --solver MODEL.onnx."""
    from flowhelm.learning.training import prepare_to_train

    prepare_to_train(out)
    from controller_apps.multicast import train as training
    from controller_apps.multicast.pearl.forms import FORMS

    training.train(FORMS[form], iterations or _ITERATIONS[form], seed, out)
    print(f"wrote {out}")


@multicast.command()
def evaluate(
    solver: Annotated[
        list[str] | None, typer.Option(help=f"Repeat it for each. Default: all built in. One of {_SOLVERS}")
    ] = None,
    topology: Annotated[
        list[str] | None, typer.Option(help="Draw groups on this network instead of the paper's. Repeat it for each.")
    ] = None,
    graphs: Annotated[int, typer.Option(min=1, max=100_000, help="Problems in each setting.")] = 200,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Compare solvers with the optimum in the paper's four settings, and show what PEARL's context is worth."""
    from controller_apps.multicast import evaluate as evaluation
    from controller_apps.multicast.pearl.tasks import DENSITIES

    solvers = list(dict.fromkeys(solver or ["spt", "fast", "pearl-paper", "pearl", "default"]))
    records = evaluation.evaluate(list(dict.fromkeys(topology or DENSITIES)), solvers, graphs, seed, jobs, scheduler)
    if as_json:
        print_json(*records)
    else:
        _print_evaluation(records)
    if plot:
        evaluation.draw(records, plot)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = parse_time(text)
    if not 0 < seconds <= _LONGEST_TIME_LIMIT:
        raise InputError(f"--time-limit {text}: expected over 0 seconds, and at most {_LONGEST_TIME_LIMIT}")
    return seconds


def _print_evaluation(records: list[dict[str, Any]]) -> None:
    def share(record: dict[str, Any], key: str) -> str:
        margin = record.get(f"{key}_margin")
        return f"{record[key]:.2%}" + (f" ± {margin:.2%}" if margin else "") if key in record else ""

    print_table(
        ["setting", "solver", "links/receiver", "optimum", "gap", "optimal", "median ms"],
        (
            [r["setting"], r["solver"], f"{r['links_per_receiver']:.3f}", f"{r['optimum_per_receiver']:.3f}",
             share(r, "gap"), share(r, "optimal"), f"{r['ms']:.2f}"]
            for r in records
        ),
    )  # fmt: skip
    if learned := [record for record in records if "context_gain" in record]:
        print("\nGaps of one unpruned episode before and after adapting, and of the best of all with and without:")
        keys = ["gap_before_context", "gap_after_context", "context_gain", "gap", "gap_never_adapting"]
        print_table(
            ["setting", "solver", "before", "after", "gain", "with", "without", "first row, unlearned"],
            ([r["setting"], r["solver"], *(share(r, key) for key in [*keys, "gap_of_first_row"])] for r in learned),
        )
