"""`flowhelm slices`."""

from pathlib import Path
from typing import Annotated

import typer

from controller_apps.slicing.live_commands import live
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, print_json
from flowhelm.learning.options import Jobs, Out, Plot, Scheduler, Seed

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
        typer.Option(help="aar, nr, sara, dsara, compact, default, MODEL.onnx or FILE.py:CLASS. Can be repeated."),
    ] = None,
    rate: Annotated[
        list[float] | None, typer.Option(help="Requests a window; can be repeated. Default: 20, or 0.04 for waxman.")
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
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs from --seed on, for confidence intervals.")] = 1,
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
    if as_json:
        print_json(*map(reports.as_record, results))
    else:
        reports.print_results(results)
    if plot:
        reports.plot_results(results, plot)


@slices.command()
def train(
    out: Out,
    agent: Annotated[str, typer.Option(help="dsara or sara.")] = "dsara",
    scenario: Scenario = "paper",
    rate: Annotated[float | None, typer.Option(help="Requests a window. Default: 20, or 0.04 for waxman.")] = None,
    nodes: Nodes = None,
    topology: Topology = None,
    requests: Requests = None,
    window: Window = None,
    quotas: Quotas = True,
    steps: Annotated[int, typer.Option(min=100, help="Windows to learn from.")] = 30_000,
    seed: Seed = 0,
) -> None:
    """Train the paper's agent in the simulator, and write a model to use as a policy. `default` needs no training."""
    from flowhelm.learning.training import prepare_to_train

    prepare_to_train(out)
    from controller_apps.slicing.setups import Setup

    setup = Setup.of(scenario, nodes, topology, requests, window, None, [] if rate is None else [rate])
    from controller_apps.slicing.train import Course, train_agent

    gain = train_agent(Course(agent.lower(), setup, rate, quotas, steps, seed), out)
    print(f"wrote {out}, which earns {gain:+.1%} over nr on the requests that it was chosen by")
