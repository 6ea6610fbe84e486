"""`flowhelm cache`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson
from flowhelm.learning.options import Credit, Jobs, Out, Plot, RivalSeeds, Scheduler, Seed, parse_share
from flowhelm.learning.reports import print_rows
from flowhelm.learning.training import Training, require_train_extra

USUAL_POLICIES = "lru", "arc", "s3fifo", "rlr", "default", "belady"
PLOTTED_SIZES = "0.25%", "0.5%", "1%", "2%", "5%", "10%", "20%"


class View(StrEnum):
    PACKETS = "packets"
    AGENT = "agent"


class Learned(StrEnum):
    DEFAULT = "default"
    AGENT = "agent"


_TRACE = "A capture, a list of keys, a CSV file or an LLC trace, plain or compressed."
_VIEW = "`agent` inserts a flow at its fifth packet, and sees hits only every 100 ms."
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--size", help="Entries, a share of the keys, or for memory 2MB. Repeat it. Default: 1% and 10%, or 2MB."
    ),
]
Ways = Annotated[int | None, typer.Option(min=0, help="Entries in a set. Default: 16 for memory, else 0: one set.")]
Key = Annotated[list[str] | None, typer.Option(help="The key's column, by name or number. Repeat it to join several.")]
Holdout = Annotated[str, typer.Option(help="The end of each trace that is kept from training, to judge the result.")]

cache = typer.Typer(help="Simulate, train and explain cache replacement.", no_args_is_help=True, add_completion=False)


@cache.command()
def simulate(
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE...", help=_TRACE)],
    sizes: Sizes = None,
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            help="lru, fifo, random, arc, s3fifo, srrip, ship, rlr, agent, belady, default, MODEL.onnx or "
            "FILE.py:NAME. Repeat it.",
        ),
    ] = None,
    view: Annotated[View, typer.Option(case_sensitive=False, help=_VIEW)] = View.PACKETS,
    ways: Ways = None,
    warm_up: Annotated[
        str | None, typer.Option(help="What is played first and not counted: another trace, or a share such as 50%.")
    ] = None,
    key: Key = None,
    seed: Seed = 0,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Count each policy's misses on each trace. The plot is of miss ratio against size."""
    from switch_models.cache import reports
    from switch_models.cache.evaluate import compare
    from switch_models.cache.policies import POLICIES
    from switch_models.cache.simulate import parse_sizes, plan
    from switch_models.cache.traces import Kind, join, read_trace

    names = [POLICIES.checked(name) for name in policies or USUAL_POLICIES]
    printed, plotted = [], {}
    for trace in traces:  # One at a time, since each may fill the memory.
        whole, uncounted = read_trace(trace, key or ()), 0
        asked = parse_sizes(sizes or (PLOTTED_SIZES if plot and whole.kind != Kind.MEMORY else ()), whole, ways)
        if warm_up and warm_up.endswith("%"):
            uncounted = int(len(whole.requests) * parse_share("--warm-up", warm_up))
        elif warm_up:
            first = read_trace(Path(warm_up), key or ())
            whole, uncounted = join(first, whole), len(first.requests)
        more = [asked[0] * 2**power for power in (1, 2, 3)] if plot and len(asked) == 1 else []  # To make a curve.
        runs = plan(whole, asked + more, ways, view == View.AGENT, uncounted, seed)
        plotted[trace] = compare(runs, names, jobs, scheduler)
        printed += [score for score in plotted[trace] if score.size in asked]
    reports.print_results(printed, as_json)
    if plot:
        reports.plot_results(plotted, plot)


@cache.command()
def train(
    context: typer.Context,
    traces: Annotated[list[Path] | None, typer.Argument(help=_TRACE)] = None,
    out: Out = Path("cache.onnx"),
    sizes: Sizes = None,
    policy: Annotated[Learned, typer.Option(case_sensitive=False, help="`agent` is the paper's.")] = Learned.DEFAULT,
    views: Annotated[
        list[View] | None, typer.Option("--view", case_sensitive=False, help=_VIEW + " Repeat it.")
    ] = None,
    ways: Ways = None,
    key: Key = None,
    holdout: Holdout = "25%",
    steps: Annotated[int, typer.Option(min=1, help="Steps of gradient descent.")] = 6000,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Do not start from the shipped model.")] = False,
    made_up: Annotated[int, typer.Option(min=0, max=2000, help="Train on so many made-up traces of keys.")] = 0,
    seed: Seed = 0,
    seeds: RivalSeeds = 1,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    credit: Credit = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model to traces, and compare it with the shipped one on the part that it has not seen."""
    training = Training(context, out, seed, seeds, jobs, scheduler)
    share, views, traces = parse_share("--holdout", holdout), views or [View.PACKETS], traces or []
    if not (traces or made_up):
        raise InputError("give a trace to train on, or a number of --made-up ones")
    if policy == Learned.AGENT and (View.AGENT in views or made_up):
        raise InputError("the paper's agent trains on every request of real traces: leave out --view and --made-up")
    if seeds > 1 and not (share or made_up):
        raise InputError("--seeds needs a --holdout above 0% to compare its models on")
    from switch_models.cache import reports
    from switch_models.cache.evaluate import compare
    from switch_models.cache.traces import read_trace

    read = [read_trace(path, key or ()) for path in traces]
    from switch_models.cache.train import Course

    credit = credit or ", ".join([path.name for path in traces] + ["made-up traces"] * bool(made_up))
    polled = [view == View.AGENT for view in views]
    course = Course(read, sizes or (), ways, polled, share, steps, made_up, from_scratch, credit)
    training.run(course.fit_agent if policy == Learned.AGENT else course.fit_default, course.judge, "Hit ratio")
    if share and traces:
        exams = course.runs(share / 2 if seeds > 1 else share, seed)
        reports.print_results(compare(exams, ["lru", policy, str(out), "belady"], jobs), as_json)


@cache.command()
def explain(
    traces: Annotated[
        list[Path] | None, typer.Argument(help="With none, it shows the shipped agent's weights.")
    ] = None,
    size: Annotated[str | None, typer.Option(help="As for `simulate`. Default: 1% and 10%, or 2MB.")] = None,
    ways: Ways = None,
    key: Key = None,
    holdout: Holdout = "25%",
    steps: Annotated[int, typer.Option(min=1, help="Steps of gradient descent for each trace's agent.")] = 2000,
    features: Annotated[int, typer.Option(min=0, max=15, help="The most that hill climbing may choose.")] = 5,
    seed: Seed = 0,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Show which features the paper's agent leans on: by its weights, and by hill climbing. The plot is a heat map."""
    from switch_models.cache.paper.explain import Explanation, draw_heat_map, mean_weights

    if traces:
        from flowhelm.learning.sweeps import sweep
        from switch_models.cache.traces import read_trace

        require_train_extra()
        if not (share := parse_share("--holdout", holdout)):
            raise InputError("hill climbing needs a --holdout above 0% to compare its agents on")
        read = [read_trace(path, key or ()) for path in traces]
        from switch_models.cache.train import Course, explain_agent

        courses = [Course([one], [size] if size else (), ways, [False], share, steps) for one in read]
        found = sweep(partial(explain_agent, features, seed), courses, "Explaining", jobs, scheduler)
    else:
        from flowhelm.learning.models import Model
        from switch_models.cache.policies import MODEL_KIND, SHIPPED_AGENT

        found = [
            Explanation("shipped agent", mean_weights(Model(SHIPPED_AGENT, MODEL_KIND, features=None).weights), [])
        ]
    rows = [row for explanation in found for row in explanation.rows()]
    print_rows(rows, {"trace": "", "feature": "", "weight": ".4f", "step": "", "misses": ""}, as_json)
    if plot:
        draw_heat_map(found, plot)
