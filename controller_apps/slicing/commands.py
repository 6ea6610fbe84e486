"""`flowhelm slices`."""

from pathlib import Path
from typing import Annotated

import typer

from controller_apps.slicing.live_commands import live
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson
from flowhelm.learning.options import Jobs, Out, Plot, RivalSeeds, Scheduler, Seed, Seeds
from flowhelm.learning.training import Training

Scenario = Annotated[str, typer.Option(help="paper, market or waxman.")]
Nodes = Annotated[int | None, typer.Option(help="The size of the scenario's network. Default: 16, or 100 for waxman.")]
Topology = Annotated[str | None, typer.Option(help="Use this network in place of the scenario's.")]
Requests = Annotated[Path | None, typer.Option(help="Use this CSV file in place of the scenario's requests.")]
Window = Annotated[str | None, typer.Option(help="How long a window is, for --requests. Default: 1s.")]
Quotas = Annotated[bool, typer.Option(help="Whether an agent's weights also cap each type, or only set the order.")]

slices = typer.Typer(
    help="Ask for 5G slices, and simulate and train their admission.", no_args_is_help=True, add_completion=False
)
slices.add_typer(live)


@slices.command()
def simulate(
    scenario: Scenario = "paper",
    policy: Annotated[
        list[str] | None,
        typer.Option(help="aar, nr, sara, dsara, compact, default, MODEL.onnx or FILE.py:CLASS. Repeat it."),
    ] = None,
    rate: Annotated[
        list[float] | None, typer.Option(help="Requests a window. Repeat it. Default: 20, or 0.04 for waxman.")
    ] = None,
    nodes: Nodes = None,
    topology: Topology = None,
    requests: Requests = None,
    window: Window = None,
    windows: Annotated[int | None, typer.Option(min=1, max=10**9, help="To measure, after the warm-up.")] = None,
    floor: Annotated[
        list[str] | None, typer.Option(metavar="TYPE=SHARE", help="Admit at least this share, as in mmtc=30%.")
    ] = None,
    quotas: Quotas = True,
    seed: Seed = 0,
    seeds: Seeds = 1,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Compare admission policies with each other, and with the most that hindsight could earn."""
    from controller_apps.slicing import evaluate, reports
    from controller_apps.slicing.setups import Setup

    if requests and (seeds > 1 or plot):
        raise InputError("--requests gives one run at one load, so it goes with neither --seeds nor --plot")
    setup = Setup.of(scenario, nodes, topology, requests, window, windows, rate or [])
    trial = evaluate.Trial.of(setup, policy or ["aar", "nr", "sara", "dsara", "default"], floor or [], quotas)
    results = evaluate.compare(trial, rate or setup.usual_rates(bool(plot)), range(seed, seed + seeds), jobs, scheduler)
    reports.print_results(results, as_json)
    if plot:
        reports.plot_results(results, plot)


@slices.command()
def train(
    context: typer.Context,
    out: Out = Path("slices.onnx"),
    agent: Annotated[str, typer.Option("--agent", "--policy", help="dsara or sara.")] = "dsara",
    scenario: Scenario = "paper",
    rate: Annotated[float | None, typer.Option(help="Requests a window. Default: 20, or 0.04 for waxman.")] = None,
    nodes: Nodes = None,
    topology: Topology = None,
    requests: Requests = None,
    window: Window = None,
    quotas: Quotas = True,
    steps: Annotated[int, typer.Option(min=100, help="Windows to learn from.")] = 30_000,
    seed: Seed = 0,
    seeds: RivalSeeds = 1,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train the paper's agent in the simulator, and write a model to use as a policy. `default` needs no training."""
    training = Training(context, out, seed, seeds, jobs, scheduler)
    from controller_apps.slicing.setups import Setup

    setup = Setup.of(scenario, nodes, topology, requests, window, None, [] if rate is None else [rate])
    from controller_apps.slicing.train import Course

    course = Course(agent.strip().lower(), setup, rate, quotas, steps)
    training.run(course.fit, course.judge, "Profit")
