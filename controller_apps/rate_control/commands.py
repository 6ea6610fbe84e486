"""`flowhelm rate`."""

from pathlib import Path
from typing import Annotated

import typer

from controller_apps.rate_control.live_commands import live
from controller_apps.rate_control.options import POLICY_HELP, link_rates, time_between
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson
from flowhelm.learning.options import Jobs, Out, Plot, RivalSeeds, Scheduler, Seed, Seeds, parse_share
from flowhelm.learning.training import Training, require_train_extra

_COMPARED = "default", "aurora", "vivace", "cubic"
_MOST_SENDERS, _MOST_PACKETS = 64, 10**10

Policies = Annotated[list[str] | None, typer.Option("--policy", help=POLICY_HELP + " Repeat it. Default: those four.")]
Steps = Annotated[int, typer.Option(min=1, help="Monitor intervals to learn from.")]
Episodes = Annotated[int, typer.Option(min=1, max=10**6, help="Links to score on.")]

train = typer.Typer(help="Train a rate policy in the simulator.", no_args_is_help=True)
evaluate = typer.Typer(help="Repeat the experiments of Aurora's paper.", no_args_is_help=True)
rate = typer.Typer(
    help="Pace transfers, and simulate and train rate policies.", no_args_is_help=True, add_completion=False
)
rate.add_typer(live)
rate.add_typer(train, name="train")
rate.add_typer(evaluate, name="evaluate")


@rate.command()
def simulate(
    policies: Policies = None,
    traces: Annotated[
        list[Path] | None, typer.Option("--trace", help="A Mahimahi trace, in place of --capacity. Repeat it.")
    ] = None,
    capacity: Annotated[str | None, typer.Option(help="Default: 20Mbit. 20Mbit,40Mbit,0 takes turns.")] = None,
    step: Annotated[str, typer.Option(help="How long each of several capacities lasts.")] = "5s",
    rtt: Annotated[str, typer.Option(help="With an empty queue.")] = "30ms",
    queue: Annotated[int, typer.Option(min=1, max=10**6, help="In packets of 1,500 bytes.")] = 200,
    loss: Annotated[str, typer.Option(help="Random loss, such as 1%.")] = "0",
    jitter: Annotated[str, typer.Option(help="Each ACK is late by up to this long.")] = "0",
    duration: Annotated[str | None, typer.Option(help="Default: 30s, or the trace once.")] = None,
    flows: Annotated[int, typer.Option(min=1, help="Senders that run the policy.")] = 1,
    beside: Annotated[list[str] | None, typer.Option(help="The policy of one more sender. Repeat it.")] = None,
    stagger: Annotated[str, typer.Option(help="From one sender's start to the next one's.")] = "2s",
    controller: Annotated[bool, typer.Option("--controller", help="Give hints, from the mean capacity.")] = False,
    seed: Seed = 0,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies, each in turn on the same simulated link."""
    if traces and capacity:
        raise InputError("give --trace or --capacity, not both")
    if flows + len(beside or ()) > _MOST_SENDERS:
        raise InputError(f"the simulator takes at most {_MOST_SENDERS} senders")
    rates, step_seconds = link_rates(capacity or "20Mbit"), time_between("--step", step, 0.001)
    path = (
        time_between("--rtt", rtt, 1e-6, 10),
        queue,
        parse_share("--loss", loss),
        time_between("--jitter", jitter, 0, 10),
    )
    gap, seconds = time_between("--stagger", stagger, 0), duration and time_between("--duration", duration, 0.001)

    from controller_apps.rate_control import reports
    from controller_apps.rate_control.links import Capacity, Link
    from controller_apps.rate_control.monitor import PACKET_BITS
    from controller_apps.rate_control.simulate import Case, Sender, check_policies, simulate
    from controller_apps.rate_control.traces import read_trace
    from flowhelm.learning.sweeps import sweep

    names = policies or _COMPARED
    check_policies([*names, *(beside or ())])
    capacities = list(map(read_trace, traces or ())) or [
        Capacity.in_steps([r / PACKET_BITS for r in rates], step_seconds)
    ]
    cases, labels = [], []
    for number, carried in enumerate(capacities):
        length = seconds or (carried.period if traces else 30)
        if carried.mean * length > _MOST_PACKETS:
            raise InputError(f"that is more than the limit of {_MOST_PACKETS:,} packets: shorten --duration")
        if gap * (flows + len(beside or ()) - 1) >= length:
            raise InputError("the last sender would start after the end: shorten --stagger, or lengthen --duration")
        for name in names:
            senders = [Sender(one, place * gap) for place, one in enumerate([name] * flows + (beside or []))]
            cases.append(Case(Link(carried, *path), length, senders, seed, controller))
            labels.append({"policy": name} | ({"trace": str(traces[number])} if traces and traces[1:] else {}))
    outcomes = sweep(simulate, cases, "Simulating", jobs, scheduler)
    rows = [{**label, **outcome.figures(case)} for label, case, outcome in zip(labels, cases, outcomes, strict=True)]
    reports.print_results(rows, as_json)
    if plot:
        reports.plot_runs(cases, outcomes, plot)


@train.command("aurora")
def train_aurora(
    context: typer.Context,
    out: Out = Path("aurora.onnx"),
    steps: Steps = 4_000_000,
    history: Annotated[int, typer.Option(min=1, max=100, help="Intervals that the network sees.")] = 10,
    discount: Annotated[float, typer.Option(min=0, max=0.9999, help="Of each later reward.")] = 0.99,
    seed: Seed = 1,
    seeds: RivalSeeds = 1,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train the paper's network with PPO, on the paper's links."""
    training = Training(context, out, seed, seeds, jobs, scheduler)
    from controller_apps.rate_control.train import AuroraCourse

    course = AuroraCourse(steps, history, discount)
    training.run(course.fit, course.judge, "Mean reward")


@train.command("default")
def train_default(
    context: typer.Context,
    out: Out = Path("default.onnx"),
    generations: Annotated[int, typer.Option(min=1, help="Each plays 512 episodes.")] = 200,
    traces: Annotated[list[Path] | None, typer.Option("--trace", help="Also train on this one. Repeat it.")] = None,
    seed: Seed = 1,
    seeds: RivalSeeds = 1,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train the default's network by evolution strategies, on wired and radio links with rivals."""
    training = Training(context, out, seed, seeds, jobs, scheduler)
    from controller_apps.rate_control.traces import read_trace
    from controller_apps.rate_control.train import DefaultCourse

    course = DefaultCourse(generations, list(map(read_trace, traces or ())))
    training.run(course.fit, course.judge, "Mean score")


@evaluate.command()
def reward(
    model: Annotated[
        Path | None, typer.Option("--model", "--policy", help="From `train aurora`. Default: the shipped one.")
    ] = None,
    episodes: Episodes = 2000,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Score Aurora in its authors' setting, beside a constant rate, a heuristic and one that knows the capacity."""
    from controller_apps.rate_control import reports
    from controller_apps.rate_control.evaluate import compare_rewards

    reports.print_results(compare_rewards(model, episodes, seed, jobs, scheduler), as_json)


@evaluate.command()
def sweeps(
    policies: Policies = None,
    duration: Annotated[str, typer.Option(help="Of each run.")] = "2min",
    seeds: Seeds = 1,
    seed: Seed = 0,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Vary bandwidth, latency, queue and loss in turn, around 30Mbit, 30ms each way and 1,000 packets."""
    seconds, names = time_between("--duration", duration, 0.1, 3600), list(dict.fromkeys(policies or _COMPARED))
    from controller_apps.rate_control import reports
    from controller_apps.rate_control.evaluate import sweep_links

    reports.print_results(rows := sweep_links(names, seconds, range(seed, seed + seeds), jobs, scheduler), as_json)
    if plot:
        reports.plot_sweeps(rows, plot)


@evaluate.command()
def ablations(
    steps: Steps = 1_000_000,
    episodes: Episodes = 1000,
    seed: Seed = 1,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Train Aurora with histories from 1 to 10 and discounts from 0 to 0.99, and score each."""
    require_train_extra()
    from controller_apps.rate_control import reports
    from controller_apps.rate_control.evaluate import ablate

    reports.print_results(rows := ablate(steps, episodes, seed, jobs, scheduler), as_json)
    if plot:
        reports.plot_ablations(rows, plot)
