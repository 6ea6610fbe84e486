"""`flowhelm rate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from controller_apps.rate_control.live_commands import live
from controller_apps.rate_control.options import POLICY_HELP, link_rates, loss_share, time_between
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, print_json, print_table
from flowhelm.learning.options import Jobs, Out, Plot, Scheduler, Seed
from flowhelm.learning.training import prepare_to_train, require_train_extra

_COMPARED = "default", "aurora", "vivace", "cubic"
_MOST_SENDERS, _MOST_PACKETS = 64, 10**10

Policies = Annotated[list[str] | None, typer.Option("--policy", help=POLICY_HELP + " Repeatable. Default: those four.")]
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
    trace: Annotated[Path | None, typer.Option(help="A Mahimahi trace, in place of --capacity.")] = None,
    capacity: Annotated[str | None, typer.Option(help="Default: 20Mbit. 20Mbit,40Mbit,0 takes turns.")] = None,
    step: Annotated[str, typer.Option(help="How long each of several capacities lasts.")] = "5s",
    rtt: Annotated[str, typer.Option(help="With an empty queue.")] = "30ms",
    queue: Annotated[int, typer.Option(min=1, max=10**6, help="In packets of 1,500 bytes.")] = 200,
    loss: Annotated[str, typer.Option(help="Random loss, such as 1%.")] = "0",
    jitter: Annotated[str, typer.Option(help="Each ACK is late by up to this long.")] = "0",
    duration: Annotated[str | None, typer.Option(help="Default: 30s, or the trace once.")] = None,
    flows: Annotated[int, typer.Option(min=1, help="Senders that run the policy.")] = 1,
    beside: Annotated[list[str] | None, typer.Option(help="The policy of one more sender. Repeatable.")] = None,
    stagger: Annotated[str, typer.Option(help="From one sender's start to the next one's.")] = "2s",
    controller: Annotated[bool, typer.Option("--controller", help="Give hints, from the mean capacity.")] = False,
    seed: Seed = 0,
    plot: Plot = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies, each in turn on the same simulated link."""
    if trace and capacity:
        raise InputError("give --trace or --capacity, not both")
    if flows + len(beside or ()) > _MOST_SENDERS:
        raise InputError(f"the simulator takes at most {_MOST_SENDERS} senders")
    rates, step_seconds = link_rates(capacity or "20Mbit"), time_between("--step", step, 0.001)
    path = time_between("--rtt", rtt, 1e-6, 10), queue, loss_share(loss), time_between("--jitter", jitter, 0, 10)
    gap, seconds = time_between("--stagger", stagger, 0), duration and time_between("--duration", duration, 0.001)

    from controller_apps.rate_control import simulate as simulator
    from controller_apps.rate_control.links import Capacity, Link
    from controller_apps.rate_control.monitor import PACKET_BITS
    from controller_apps.rate_control.traces import read_trace

    names = policies or _COMPARED
    simulator.check_policies([*names, *(beside or ())])
    link = Link(
        read_trace(trace) if trace else Capacity.in_steps([r / PACKET_BITS for r in rates], step_seconds), *path
    )
    seconds = seconds or (link.capacity.period if trace else 30)
    if link.capacity.mean * seconds > _MOST_PACKETS:
        raise InputError(f"that is more than the limit of {_MOST_PACKETS:,} packets: shorten --duration")
    if gap * (flows + len(beside or ()) - 1) >= seconds:
        raise InputError("the last sender would start after the end: shorten --stagger, or lengthen --duration")
    lineups = [[name] * flows + (beside or []) for name in names]
    cases = [
        simulator.Case(link, seconds, [simulator.Sender(n, i * gap) for i, n in enumerate(lineup)], seed, controller)
        for lineup in lineups
    ]
    outcomes = simulator.simulate_all(cases, jobs, scheduler)
    rows = [
        {"policy": name, **outcome.figures(case)} for name, case, outcome in zip(names, cases, outcomes, strict=True)
    ]
    _print(rows, as_json)
    if plot:
        simulator.plot(cases, outcomes, plot)


@train.command("aurora")
def train_aurora(
    out: Out = Path("aurora.onnx"),
    steps: Steps = 4_000_000,
    history: Annotated[int, typer.Option(min=1, max=100, help="Intervals that the network sees.")] = 10,
    discount: Annotated[float, typer.Option(min=0, max=0.9999)] = 0.99,
    seed: Seed = 1,
) -> None:
    """Train the paper's network with PPO, on the paper's links."""
    prepare_to_train(out)
    from controller_apps.rate_control import train as training

    training.train_aurora(out, steps, history, discount, seed)
    print(f"wrote {out}")


@train.command("default")
def train_default(
    out: Out = Path("default.onnx"),
    generations: Annotated[int, typer.Option(min=1, help="Each plays 512 episodes.")] = 200,
    traces: Annotated[list[Path] | None, typer.Option("--trace", help="Also train on this one. Repeatable.")] = None,
    seed: Seed = 1,
) -> None:
    """Train the default's network by evolution strategies, on wired and radio links with rivals."""
    prepare_to_train(out)
    from controller_apps.rate_control import train as training

    training.train_default(out, generations, traces or (), seed)
    print(f"wrote {out}")


@evaluate.command()
def reward(
    model: Annotated[Path | None, typer.Option(help="From `train aurora`. Default: the shipped one.")] = None,
    episodes: Episodes = 2000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Score Aurora in its authors' setting, beside a constant rate, a heuristic and one that knows the capacity."""
    from controller_apps.rate_control import evaluate as evaluation
    from flowhelm.core.progress import progress

    network, history = evaluation.load_actor(model)
    actors, rows = {str(model or "aurora"): network, **evaluation.BASELINES}, []
    with progress("scoring", len(actors), "policies") as bar:
        for name, actor in actors.items():
            mean, margin = evaluation.mean_reward(actor, history, episodes, seed)
            rows.append({"policy": name, "reward": mean, "reward_margin": margin})
            bar.update()
    _print(rows, as_json)


@evaluate.command()
def sweeps(
    policies: Policies = None,
    duration: Annotated[str, typer.Option(help="Of each run.")] = "2min",
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs for each point.")] = 1,
    seed: Seed = 0,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Vary bandwidth, latency, queue and loss in turn, around 30Mbit, 30ms each way and 1,000 packets."""
    seconds, names = time_between("--duration", duration, 0.1, 3600), list(dict.fromkeys(policies or _COMPARED))
    from controller_apps.rate_control import evaluate as evaluation
    from controller_apps.rate_control.simulate import check_policies

    check_policies(names)
    _print(rows := list(evaluation.sweep_links(names, seconds, range(seed, seed + seeds), jobs, scheduler)), as_json)
    if plot:
        evaluation.plot_sweeps(rows, plot)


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
    from controller_apps.rate_control import evaluate as evaluation

    _print(rows := list(evaluation.ablate(steps, episodes, seed, jobs, scheduler)), as_json)
    if plot:
        evaluation.plot_ablations(rows, plot)


def _print(rows: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(*rows)
        return
    from flowhelm.learning.intervals import Interval

    def cell(row: Mapping[str, Any], key: str) -> str:
        if isinstance(row[key], list):
            return " ".join(f"{share:.1%}" for share in row[key])
        spec = {"utilisation": ".1%", "loss": ".2%", "p95_queue_ms": ".1f", "jain": ".3f", "reward": ".0f"}.get(key)
        return format(Interval(row[key], row.get(f"{key}_margin")), spec) if spec else str(row[key])

    keys = [key for key in rows[0] if not key.endswith("_margin")]
    print_table(keys, ([cell(row, key) for key in keys] for row in rows))
